"""hf://, read through the hub's download addresses."""

from collections.abc import Sequence
from functools import partial

from huggingface_hub import HfFileSystem, hf_hub_url
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from shardwriter.storage.failures import storage_errors
from shardwriter.storage.remote import ByteRange, Remote
from shardwriter.storage.retries import Patience
from shardwriter.storage.urls import StorageOptions
from shardwriter.storage.web import Web


class Hub(Remote):
    """HfFileSystem would ask the hub's API about each file, and that has the tightest rate limit."""

    def __init__(self, options: StorageOptions, patience: Patience) -> None:
        options = dict(options)
        if options.pop("anon", None):
            options["token"] = False
        if isinstance(token := options.get("token"), str):
            options["token"] = token.strip()  # httpx would refuse a file's line end, and quote the token.
        super().__init__(HfFileSystem(**options), patience)
        self._web = Web({"headers": build_hf_headers(token=self.client.token)}, patience)

    def read(self, parts: Sequence[ByteRange]) -> list[bytes]:
        addresses = {url: self._address(url) for url in {part.url for part in parts}}
        return self._web.read([part._replace(url=addresses[part.url]) for part in parts])

    def size(self, url: str) -> int:
        return self._web.size(self._address(url))

    def version(self, url: str) -> str:
        return self._web.version(self._address(url))

    def _address(self, url: str) -> str:
        with storage_errors("read", url):
            place = self.patience.call(partial(self.client.resolve_path, url), url)
            if not hasattr(place, "repo_id"):  # A bucket.
                return str(self.request("url", url))
        where = {"repo_type": place.repo_type, "revision": place.revision, "endpoint": self.client.endpoint}
        return hf_hub_url(place.repo_id, place.path_in_repo, **where)
