"""What stores' libraries raise, sorted into what is worth another try and what the user must hear."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from shardwriter.errors import SpeechShardsError, StorageError, first_line
from shardwriter.storage.urls import is_remote, redact, redact_text

_PASSING_STATUSES = {408, 425, 429, 500, 502, 503, 504}
# S3 answers these with 400 or 409, though the request may well succeed when it is sent again.
_PASSING_CODES = {"RequestTimeout", "IncompleteBody", "BadDigest", "ConditionalRequestConflict", "OperationAborted"}
# By name, so that no store's library need be imported: aiohttp's, botocore's, httpx's and requests'.
_PASSING_CLASSES = {
    *("ConnectionError", "TimeoutError", "EOFError"),
    *("ClientConnectionError", "ClientPayloadError", "HttpProcessingError"),
    *("HTTPClientError", "IncompleteReadError", "ResponseParserError", "CredentialRetrievalError"),
    *("TransportError", "Timeout", "ChunkedEncodingError"),
}


class Refused(Exception):
    """An HTTP error status. `retry_after` is how long the server asked to be left alone."""

    def __init__(self, status: int, reason: str | None, retry_after: float = 0) -> None:
        super().__init__(f"the server answered {status} {reason or ''}".rstrip())
        self.status, self.retry_after = status, retry_after


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def answer_of(error: BaseException) -> tuple[int | None, str | None]:
    """The HTTP status behind an error, and S3's code for it."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode"), response.get("Error", {}).get("Code")
        if isinstance(cause, Refused):
            return cause.status, None
        if isinstance(status := getattr(response, "status_code", None), int):
            return status, None
    return None, None


def is_passing(error: BaseException) -> bool:
    if isinstance(error, SpeechShardsError):
        return False
    status, code = answer_of(error)
    if status is not None:
        # S3 can fail a copy or a multipart upload after it has sent 200.
        return status in _PASSING_STATUSES or code in {*_PASSING_CODES, "InternalError", "SlowDown"}
    names = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    return "SSLCertVerificationError" not in names and bool(names & _PASSING_CLASSES)


def is_unreachable(error: BaseException) -> bool:
    """Whether nothing listens at the address, or it has no such name."""
    return any(isinstance(cause, ConnectionRefusedError | socket.gaierror) for cause in _causes(error))


def explain(error: BaseException) -> str:
    return "it stalled" if isinstance(error, TimeoutError) else redact_text(first_line(error))


@contextmanager
def storage_errors(action: str, url: str) -> Iterator[None]:
    """Turn whatever a store's library raises into a StorageError. A missing file stays FileNotFoundError."""
    try:
        yield
    except SpeechShardsError:
        raise
    except Exception as error:
        # The library's own message would show the URL's secrets in a traceback.
        messages = " ".join(map(str, _causes(error)))
        cause = error if redact(url) == url and redact_text(messages) == messages else None
        if isinstance(error, FileNotFoundError):
            if not is_remote(url):
                raise
            raise FileNotFoundError(errno.ENOENT, redact_text(first_line(error)), redact(url)) from cause
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            advice = "Free some space"
        else:
            advice = (
                f"Check the {'endpoint, bucket and credentials' if is_remote(url) else 'path, its rights and space'}"
            )
        tries = "".join(f" ({note})" for note in getattr(error, "__notes__", ())[-1:])
        raise StorageError(f"Can't {action} {redact(url)}: {explain(error)}{tries}. {advice}.") from cause
