"""What a client is told when something fails. A store's own words stay in the log, since they may quote its keys."""

import logging

from starlette.exceptions import HTTPException

from shardwriter.errors import SpeechShardsError, StorageError
from shardwriter.storage.urls import redact_text

log = logging.getLogger("speechshards.server")


class Busy(HTTPException):
    def __init__(self, detail: str) -> None:
        super().__init__(503, detail, {"Retry-After": "2"})


def report(error: BaseException, doing: str) -> str:
    """Log a failure, and give the words for the client."""
    if isinstance(error, Busy):
        return error.detail
    ours = isinstance(error, SpeechShardsError)
    log.error("Failed %s: %s", doing, error, exc_info=None if ours else error)
    if isinstance(error, StorageError):
        return "The server can't read its store. Its log has the reason."
    return redact_text(str(error)) if ours else "The server failed. Its log has the reason."


class Slots:
    """A count of things in progress, with a limit. It is for the event loop's thread alone."""

    def __init__(self, most: int, refusal: str) -> None:
        self.taken, self._most, self._refusal = 0, most, refusal

    def __enter__(self) -> None:
        if self.taken >= self._most:
            raise Busy(self._refusal)
        self.taken += 1

    def __exit__(self, *_: object) -> None:
        self.taken -= 1
