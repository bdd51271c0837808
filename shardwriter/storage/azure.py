"""Azure Blob Storage, through adlfs, with its SDK's retries replaced by ours."""

import asyncio
from contextlib import suppress
from typing import Any

from adlfs import AzureBlobFileSystem
from azure.core.exceptions import ResourceNotFoundError

from shardwriter.storage.remote import Remote
from shardwriter.storage.retries import Patience
from shardwriter.storage.urls import StorageOptions

_SECONDS_BETWEEN_LOOKS = 0.5


class _Client(AzureBlobFileSystem):  # type: ignore[misc]
    cachable = False

    async def _rm_file(self, path: str, **options: Any) -> None:
        """adlfs lacked this until after 2025.8."""
        async with self.service_client.get_blob_client(*self.split_path(path)[:2]) as blob:
            with suppress(ResourceNotFoundError):
                await blob.delete_blob()

    async def _cp_file(self, source: str, target: str, **options: Any) -> None:
        """adlfs only starts a copy, and a rename then deletes its source."""
        await super()._cp_file(source, target, **options)
        async with self.service_client.get_blob_client(*self.split_path(target)[:2]) as blob:
            while (copy := (await blob.get_blob_properties()).copy).status == "pending":
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        if copy.status in ("aborted", "failed"):
            raise ConnectionError(f"the copy ended as {copy.status}")


class Azure(Remote):
    def __init__(self, options: StorageOptions, patience: Patience) -> None:
        waits = dict.fromkeys(("connection_timeout", "read_timeout"), patience.stall_seconds)
        client = _Client(**{"use_listings_cache": False, **waits, **options})
        # The SDK would pause for a minute within each of our attempts, and adlfs has no setting for that.
        client.service_client._config.retry_policy.total_retries = 0
        super().__init__(client, patience)
