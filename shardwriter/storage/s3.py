"""S3, through s3fs, with its retries and botocore's replaced by ours."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import botocore
import fsspec
from aiobotocore.session import AioSession
from botocore.session import Session
from s3fs import S3FileSystem

from shardwriter.errors import UsageError, first_line
from shardwriter.storage.download import Answer, Downloading
from shardwriter.storage.failures import StaleCredentials, answer_of
from shardwriter.storage.retries import Patience
from shardwriter.storage.s3_ranges import Connections, RangeGetter
from shardwriter.storage.urls import StorageOptions

# The libraries' time-out starts only once a body is sent, so an upload gets a deadline of its own.
_SLOWEST_UPLOAD_BYTES_A_SECOND = 100_000
_EXPIRED = ("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired")
_REVOKED = ("InvalidAccessKeyId", "InvalidToken", "InvalidTokenId", "InvalidClientTokenId", "SignatureDoesNotMatch")
# The answer to a HEAD has no body to give a reason in.
_UNEXPLAINED = ("400", "403")


class _Client(S3FileSystem):  # type: ignore[misc]
    """Retries each request and not each operation, so that a fault costs one page of a listing or one part."""

    cachable = False
    retries = 1

    def __init__(self, patience: Patience, **options: Any) -> None:
        super().__init__(**options)
        self.patience = patience
        self._finds_keys = not (self.anon or self.key or self.session or "aws_access_key_id" in self.client_kwargs)
        self._looking, self._looked_at = asyncio.Lock(), 0.0
        self._getters: dict[Any, RangeGetter] = {}

    async def _call_s3(self, method: str, *arguments: Any, **options: Any) -> Any:
        url = f"s3://{options.get('Bucket', '')}/{options.get('Key', '')}"
        return await self.patience.call_async(partial(self.call_once, method, *arguments, **options), url)

    async def call_once(self, method: str, *arguments: Any, **options: Any) -> Any:
        return await self.with_fresh_keys(partial(self._send, method, *arguments, **options))

    async def get_once(self, options: dict[str, str]) -> Any:
        ordinary = partial(self._send, "get_object", **options)

        async def get() -> Any:
            client = await self.get_s3(options["Bucket"])
            if client not in self._getters:
                self._getters[client] = RangeGetter(client)
            return await self._getters[client].get(options["Bucket"], options["Key"], options.get("Range"), ordinary)

        return await self.with_fresh_keys(ordinary if "VersionId" in options else get)

    async def _send(self, method: str, *arguments: Any, **options: Any) -> Any:
        if "IfNoneMatch" in options:
            _require_conditional_writes((await self.set_session()).meta.service_model)
        sending = len(options["Body"]) / _SLOWEST_UPLOAD_BYTES_A_SECOND if "Body" in options else None
        async with asyncio.timeout(None if sending is None else 2 * self.patience.stall_seconds + sending):
            try:
                return await super()._call_s3(method, *arguments, **options)
            except OSError as error:
                if method == "head_object" and answer_of(error)[1] in _UNEXPLAINED:
                    await self._ask_why(options)
                raise

    async def _ask_why(self, options: dict[str, Any]) -> None:
        """Raises what a GET of the file is refused with, if the keys are at fault."""
        try:
            (await super()._call_s3("get_object", **options, Range="bytes=0-0"))["Body"].close()
        except OSError as error:
            if answer_of(error)[1] in (*_EXPIRED, *_REVOKED):
                raise

    async def with_fresh_keys(self, request: Callable[[], Awaitable[Any]]) -> Any:
        """botocore reads a file of keys once. When S3 no longer takes them, they are looked for again."""
        began, used = time.monotonic(), await self.set_session()
        try:
            return await request()
        except Exception as error:
            code = answer_of(error)[1]
            if not self._finds_keys or code not in (*_EXPIRED, *_REVOKED) or isinstance(error, StaleCredentials):
                raise
            async with self._looking:
                if self._looked_at <= began:  # Of many requests that fail together, one looks.
                    await self._take_new_keys()
                    self._looked_at = time.monotonic()
            # Keys that worked before are being rotated. Those that never did are wrong.
            if code in _EXPIRED or self.patience.answered or await self.set_session() is not used:
                raise StaleCredentials(first_line(error)) from error
            raise

    async def _take_new_keys(self) -> None:
        found = await _keys_of(AioSession(**self.kwargs))
        if found and found != await _keys_of(self.session):
            await self.set_session(refresh=True)


def _require_conditional_writes(model: Any) -> None:
    """s3fs drops every argument that botocore doesn't know."""
    if "IfNoneMatch" not in model.operation_model("PutObject").input_shape.members:
        raise UsageError(
            f"botocore {botocore.__version__} can't send the conditional write that keeps two writers apart. "
            "Run `pip install --upgrade s3fs aiobotocore`."
        )


async def _keys_of(session: AioSession) -> Any:
    """None while they can't be had, as when their file is half written."""
    with suppress(Exception):
        return await (await session.get_credentials()).get_frozen_credentials()
    return None


class S3(Downloading):
    OPTIONS = tuple(name for one in (S3FileSystem, AioSession, Session) for name in signature(one.__init__).parameters)
    OPTIONS_HINT = "Keys are key, secret and token, and a region is region_name within client_kwargs."

    def __init__(self, options: StorageOptions, patience: Patience) -> None:
        config = {
            "max_pool_connections": 128,
            "retries": {"total_max_attempts": 1},
            "connect_timeout": patience.stall_seconds,
            "read_timeout": patience.stall_seconds,
            # A session of the user's may have hooks, which copied requests would pass by.
            **({} if options.get("session") else {"http_session_cls": Connections}),
            **fsspec.config.conf.get("s3", {}).get("config_kwargs", {}),
            **(options.get("config_kwargs") or {}),
        }
        client = _Client(patience, **{"use_listings_cache": False, **options, "config_kwargs": config})
        super().__init__(client, patience)

    async def get(self, url: str, byte_range: str | None) -> Answer:
        options = self._object(url) | ({"Range": byte_range} if byte_range else {})
        response = await self.client.get_once(options)
        body = response["Body"]
        content_range, length, version = map(response.get, ("ContentRange", "ContentLength", "ETag"))
        return Answer(content_range, length, version, body.read, body.close)

    def size(self, url: str) -> int:
        return int(self._call("head_object", url)["ContentLength"])

    def upload(self, local: Path, url: str) -> None:
        for tries_left in (2, 1, 0):
            try:
                self.client.put_file(str(local), url)
                return
            except FileNotFoundError as error:
                # The answer to its completion was lost, so nothing says whose file is there now.
                if answer_of(error)[1] != "NoSuchUpload" or not tries_left:
                    raise

    def create(self, url: str, data: bytes) -> bool:
        mark = {"creator": uuid.uuid4().hex}
        try:
            self._call("put_object", url, Body=data, IfNoneMatch="*", Metadata=mark)
        except OSError as error:
            status = answer_of(error)[0]
            if status == 501:  # A store without conditional writes.
                if self.client.exists(url):
                    return False
                self.write(url, data)
            elif status == 412:
                # An earlier try may have got through, with only its answer lost.
                with suppress(FileNotFoundError):
                    return mark["creator"] in self._call("head_object", url)["Metadata"].values()
                return False
            else:
                raise
        return True

    def request(self, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        """Older releases of s3fs list through a paginator, which goes past `_call_s3`."""
        operation = partial(self.twin(method), url, *arguments, **options)
        return self.wait(self.patience.call_async(partial(self.client.with_fresh_keys, operation), url))

    def _call(self, method: str, url: str, **options: Any) -> Any:
        return self.wait(self.twin("call_s3")(method, **self._object(url), **options))

    def _object(self, url: str) -> dict[str, str]:
        bucket, key, version = self.client.split_path(url)
        return {"Bucket": bucket, "Key": key, **self.client.req_kw} | ({"VersionId": version} if version else {})
