"""Ranged GETs that skip most of botocore's work for a call, which costs more than receiving a block of samples.

Once botocore has read from a bucket, later ranges copy that request. They are signed by its signer and sent over its
connections, so keys, regions, addressing, proxies and certificates stay botocore's business. So does every answer
but a plain range: it is handed to an ordinary call, as if that had just received it.
"""

import copy
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from aiobotocore.httpsession import AIOHTTPSession
from aiobotocore.response import StreamingBody
from botocore import UNSIGNED
from botocore.awsrequest import AWSRequest

# Other kinds of signature cover more of a request than its URL and headers.
_COPIED_SIGNATURES = (UNSIGNED, "v4", "s3v4")
_HEADERS_OF_ONE_CALL = ("range", "amz-sdk-invocation-id", "amz-sdk-request")
# A signature needn't cover the range, so one serves for a file's other ranges too. S3 would take it for 15 minutes.
_SIGNATURE_SECONDS = 30
_FIELDS = {"ContentRange": "content-range", "ETag": "etag"}


@dataclass
class _Pattern:
    """An unsigned GET as botocore made it, without its key and range."""

    url: str
    headers: dict[str, Any]
    context: dict[str, Any]
    signer: Any


@dataclass
class _Call:
    """An ordinary call: the `answer` that it is to find without asking, and what it turns out to use."""

    key: str
    answer: Any = None
    pattern: _Pattern | None = None
    connections: Any = None


_call: ContextVar[_Call | None] = ContextVar("call", default=None)


class Connections(AIOHTTPSession):  # type: ignore[misc]
    """The `http_session_cls` of a client whose requests are to be copied."""

    async def send(self, request: Any) -> Any:
        if request.method == "GET" and (call := _call.get()):  # A HEAD may first ask for the bucket's region.
            call.connections, answer, call.answer = self, call.answer, None
            if answer is not None:
                return answer
        return await super().send(request)


class RangeGetter:
    """For one client of aiobotocore's, all of whose GETs have the same arguments but for bucket, key and range."""

    def __init__(self, client: Any) -> None:
        self._known: dict[str, tuple[_Pattern, Connections]] = {}
        self._signed: dict[tuple[str, str], Any] = {}
        self._period = 0.0
        client.meta.events.register("before-sign.s3.GetObject", _note_pattern, unique_id=__name__)

    async def get(self, bucket: str, key: str, byte_range: str | None, ordinary: Callable[[], Awaitable[Any]]) -> Any:
        """What `ordinary`, the client's own `get_object`, would give, as far as a download needs it."""
        call = _Call(quote(key, safe="/~"))
        if byte_range and bucket in self._known:
            call.answer = answer = await self._send_copy(bucket, call.key, byte_range)
            if _is_plain_range(answer):
                length = int(answer.headers["content-length"])
                fields = {field: answer.headers.get(header) for field, header in _FIELDS.items()}
                return fields | {"ContentLength": length, "Body": StreamingBody(answer.raw, length)}
            self._signed.clear()  # The keys may have run out.
        token = _call.set(call)
        try:
            response = await ordinary()
        finally:
            _call.reset(token)
            if call.answer is not None:
                call.answer.raw.close()
        if call.pattern and call.connections:
            self._known[bucket] = call.pattern, call.connections
        return response

    async def _send_copy(self, bucket: str, key: str, byte_range: str) -> Any:
        pattern, connections = self._known[bucket]
        if (period := time.time() // _SIGNATURE_SECONDS) != self._period:
            self._period, self._signed = period, {}
        if (signed := self._signed.get((bucket, key))) is None:
            request = AWSRequest("GET", pattern.url + key, pattern.headers, stream_output=True)
            request.context = dict(pattern.context)
            await pattern.signer.sign("GetObject", request)
            signed = self._signed[bucket, key] = request.prepare()
            signed.headers = dict(signed.headers)
        ranged = copy.copy(signed)
        ranged.headers = signed.headers | {"Range": byte_range}
        return await connections.send(ranged)


def _note_pattern(request: Any, request_signer: Any, signature_version: Any, **_: Any) -> None:
    """Called again after a redirect to the bucket's region."""
    if (call := _call.get()) and signature_version in _COPIED_SIGNATURES and request.url.endswith(f"/{call.key}"):
        headers = {name: value for name, value in request.headers.items() if name.lower() not in _HEADERS_OF_ONE_CALL}
        call.pattern = _Pattern(request.url.removesuffix(call.key), headers, dict(request.context), request_signer)


def _is_plain_range(answer: Any) -> bool:
    """One that has a checksum is for botocore to check."""
    has_checksum = any(name.startswith("x-amz-checksum-") and name != "x-amz-checksum-type" for name in answer.headers)
    return answer.status_code == 206 and "content-length" in answer.headers and not has_checksum
