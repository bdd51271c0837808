"""S3, through s3fs, with its retries and botocore's replaced by ours."""

import asyncio
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import fsspec
from s3fs import S3FileSystem

from shardwriter.storage.download import Answer, Downloading
from shardwriter.storage.failures import answer_of
from shardwriter.storage.retries import Patience
from shardwriter.storage.urls import StorageOptions

# The libraries' time-out starts only once a body is sent, so an upload gets a deadline of its own.
_SLOWEST_UPLOAD_BYTES_A_SECOND = 100_000


class _Client(S3FileSystem):  # type: ignore[misc]
    """Retries each request and not each operation, so that a fault costs one page of a listing or one part."""

    cachable = False
    retries = 1
    patience: Patience

    async def _call_s3(self, method: str, *arguments: Any, **options: Any) -> Any:
        url = f"s3://{options.get('Bucket', '')}/{options.get('Key', '')}"
        return await self.patience.call_async(partial(self.call_once, method, *arguments, **options), url)

    async def call_once(self, method: str, *arguments: Any, **options: Any) -> Any:
        sending = len(options["Body"]) / _SLOWEST_UPLOAD_BYTES_A_SECOND if "Body" in options else None
        async with asyncio.timeout(None if sending is None else 2 * self.patience.stall_seconds + sending):
            return await super()._call_s3(method, *arguments, **options)


class S3(Downloading):
    def __init__(self, options: StorageOptions, patience: Patience) -> None:
        config = {
            "max_pool_connections": 128,
            "retries": {"total_max_attempts": 1},
            "connect_timeout": patience.stall_seconds,
            "read_timeout": patience.stall_seconds,
            **fsspec.config.conf.get("s3", {}).get("config_kwargs", {}),
            **(options.get("config_kwargs") or {}),
        }
        client = _Client(**{"use_listings_cache": False, **options, "config_kwargs": config})
        client.patience = patience
        super().__init__(client, patience)

    async def get(self, url: str, byte_range: str | None) -> Answer:
        options = self._object(url) | ({"Range": byte_range} if byte_range else {})
        response = await self.client.call_once("get_object", **options)
        body = response["Body"]
        content_range, length, version = map(response.get, ("ContentRange", "ContentLength", "ETag"))
        return Answer(content_range, length, version, body.read, body.close)

    def size(self, url: str) -> int:
        return int(self._call("head_object", url)["ContentLength"])

    def upload(self, local: Path, url: str) -> None:
        for tries_left in (2, 1, 0):
            try:
                self.client.put_file(str(local), url)
            except FileNotFoundError as error:
                # The answer to its completion was lost, so nothing says whose file is there now.
                if answer_of(error)[1] != "NoSuchUpload" or not tries_left:
                    raise
            else:
                return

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
        return getattr(self.client, method)(url, *arguments, **options)

    def _call(self, method: str, url: str, **options: Any) -> Any:
        return self.wait(self.client._call_s3(method, **self._object(url), **options))

    def _object(self, url: str) -> dict[str, str]:
        bucket, key, version = self.client.split_path(url)
        return {"Bucket": bucket, "Key": key, **self.client.req_kw} | ({"VersionId": version} if version else {})
