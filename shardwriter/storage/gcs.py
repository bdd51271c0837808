"""Google Cloud Storage, through gcsfs, with its retries replaced by ours."""

from functools import partial
from typing import Any

import aiohttp
from gcsfs.core import GCSFileSystem
from gcsfs.retry import HttpError

from shardwriter.storage.failures import StaleCredentials
from shardwriter.storage.remote import Remote
from shardwriter.storage.retries import Patience
from shardwriter.storage.urls import StorageOptions


class _Client(GCSFileSystem):  # type: ignore[misc]
    """On the JSON API alone. gcsfs's default class also speaks gRPC, which doesn't survive a loader's forks."""

    cachable = False
    patience: Patience

    async def _request(self, method: str, path: str, *arguments: Any, **options: Any) -> Any:
        """Retries each request, so that a fault costs one page of a listing or one piece of an upload."""
        request = partial(self._request_once, method, path, *arguments, **options)
        return await self.patience.call_async(request, f"gs://{'/'.join(map(str, arguments))}" if arguments else path)

    async def _request_once(self, *arguments: Any, **options: Any) -> Any:
        try:
            return await GCSFileSystem._request.__wrapped__(self, *arguments, **options)
        except HttpError as error:
            if error.code == 401 and "Invalid Credentials" in str(error.message):
                raise StaleCredentials("its credentials are invalid or couldn't be refreshed") from error
            raise


class Gcs(Remote):
    def __init__(self, options: StorageOptions, patience: Patience) -> None:
        stall = patience.stall_seconds
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=stall, sock_read=stall)
        settings = {"use_listings_cache": False, "requests_timeout": timeout, **options}
        if settings.pop("anon", None):
            settings["token"] = "anon"
        client = _Client(**settings)
        client.patience = patience
        super().__init__(client, patience)

    def request(self, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        """The client retries by itself, on a loop where only `wait` can stop it."""
        return self.wait(self.twin(method)(url, *arguments, **options))
