"""What stores' libraries raise, sorted into what is worth another try and what the user must hear."""

import errno
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from shardwriter.errors import SpeechShardsError, StorageError, first_line
from shardwriter.storage.scopes import how_to_scope, protocol_of
from shardwriter.storage.urls import is_remote, is_web, redact, redact_text

GIVEN_UP = "tried {} times"

# 520 to 524 are Cloudflare's, for a server behind it that fails or is slow.
_PASSING_STATUSES = {408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524}
# S3 answers these with 400 or 409, though the request may well succeed when it is sent again.
_PASSING_CODES = {"RequestTimeout", "IncompleteBody", "BadDigest", "ConditionalRequestConflict", "OperationAborted"}
# By name, so that no store's library need be imported: aiohttp's, botocore's, httpx's, requests' and Azure's.
_PASSING_CLASSES = {
    *("ConnectionError", "TimeoutError", "EOFError"),
    *("ClientConnectionError", "ClientPayloadError", "HttpProcessingError"),
    *("HTTPClientError", "IncompleteReadError", "ResponseParserError", "CredentialRetrievalError"),
    *("TransportError", "Timeout", "ChunkedEncodingError"),
    *("ServiceRequestError", "ServiceResponseError"),
}
_S3_READ = "s3:GetObject, and s3:ListBucket, without which S3 also denies asking for a file that isn't there"
# By operation. Any other writes.
_S3_RIGHTS = {
    **dict.fromkeys(("ListObjectsV2", "ListObjectVersions", "HeadBucket"), "s3:ListBucket on the bucket"),
    **dict.fromkeys(("GetObject", "HeadObject"), _S3_READ),
    **dict.fromkeys(("DeleteObject", "DeleteObjects"), "s3:DeleteObject"),
}


class Refused(Exception):
    """An HTTP error status. `retry_after` is how long the server asked to be left alone."""

    def __init__(self, status: int, reason: str | None, retry_after: float = 0) -> None:
        super().__init__(f"the server answered {status} {reason or ''}".rstrip())
        self.status, self.retry_after = status, retry_after


class StaleCredentials(Exception):
    """They have run out, and whatever renews them may only be late."""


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
        # httpx's, requests' and Azure's; ours and aiohttp's; gcsfs's. aiohttp's `code` is 400 for a body that is cut.
        own = getattr(cause, "code" if type(cause).__name__ == "HttpError" else "status", None)
        for status in (getattr(response, "status_code", None), own):
            if isinstance(status, int) and 400 <= status < 600:
                return status, None
    return None, None


def is_passing(error: BaseException) -> bool:
    # One request of an operation may have had all of its attempts already.
    if isinstance(error, SpeechShardsError) or _tries(error):
        return False
    if isinstance(error, StaleCredentials):
        return True
    status, code = answer_of(error)
    if status is not None:
        # S3 can fail a copy or a multipart upload after it has sent 200.
        return status in _PASSING_STATUSES or code in {*_PASSING_CODES, "InternalError", "SlowDown"}
    names = _class_names(error)
    return "SSLCertVerificationError" not in names and bool(names & _PASSING_CLASSES)


def may_be_a_mistake(error: BaseException) -> bool:
    """Whether nothing listens at the address, it has no such name, or the credentials are old."""
    kinds = ConnectionRefusedError | socket.gaierror | StaleCredentials
    return any(isinstance(cause, kinds) for cause in _causes(error))


def _class_names(error: BaseException) -> set[str]:
    return {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}


def _tries(error: BaseException) -> str | None:
    notes = (note for cause in _causes(error) for note in getattr(cause, "__notes__", ()))
    return next((note for note in notes if re.fullmatch(GIVEN_UP.format(r"\d+"), note)), None)


def _advice(error: BaseException, url: str) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "Free some space"
    if not is_remote(url):
        return "Check the path, its rights and space"
    status, code = answer_of(error)
    if any(isinstance(cause, StaleCredentials) for cause in _causes(error)) or code == "ExpiredToken":
        return "Renew the credentials"
    if "NoCredentialsError" in _class_names(error):
        return f"Give it credentials or, if it is public, {how_to_scope(url, 'anon', 'true')}"
    if code in ("AccessDenied", "403"):
        operation = next(filter(None, (getattr(cause, "operation_name", "") for cause in _causes(error))), "")
        return f"Check the endpoint, bucket and credentials. They need {_S3_RIGHTS.get(operation, 's3:PutObject')}"
    if status in (401, 403) and protocol_of(url) != "s3":
        how = how_to_scope(url, "KEY" if is_web(url) or protocol_of(url) == "az" else "token")
        return f"Check the credentials. They go only to hosts that you named, so if a file named this one, give {how}"
    return "Check the endpoint, bucket and credentials"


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
        tries = f" ({_tries(error)})" if _tries(error) else ""
        raise StorageError(f"Can't {action} {redact(url)}: {explain(error)}{tries}. {_advice(error, url)}.") from cause
