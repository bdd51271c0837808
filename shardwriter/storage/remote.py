"""Any fsspec store, with retries. Subclasses know more of their protocol."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from shardwriter.storage.abandon import RequestPool
from shardwriter.storage.failures import storage_errors
from shardwriter.storage.retries import Patience

CONCURRENT_REQUESTS = 32


class Part(NamedTuple):
    """Bytes of the file at a URL. With no `size`, all from `offset` on."""

    url: str
    offset: int = 0
    size: int | None = None


class Remote:
    def __init__(self, client: Any, patience: Patience) -> None:
        self.client, self.patience = client, patience

    def read(self, parts: Sequence[Part]) -> list[bytes]:
        """A part that reaches past its file's end comes back short."""
        with RequestPool(CONCURRENT_REQUESTS if self.client.async_impl else 1) as pool:
            return list(pool.map(self._read_one, parts))

    def size(self, url: str) -> int:
        info = self.request("info", url)
        if info["type"] != "file":
            raise FileNotFoundError(url)
        return int(info["size"])

    def write(self, url: str, data: bytes) -> None:
        self.request("pipe_file", url, data)

    def upload(self, local: Path, url: str) -> None:
        self.patience.call(partial(self.client.put_file, str(local), url), url)

    def create(self, url: str, data: bytes) -> bool:
        """Exclusive only as far as the store's library makes it so."""
        if self.request("exists", url):
            return False
        try:
            self.request("pipe_file", url, data, mode="create")
        except FileExistsError:
            return False
        return True

    def request(self, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        """Call a method of the fsspec client."""
        return self.patience.call(partial(getattr(self.client, method), url, *arguments, **options), url)

    def _read_one(self, part: Part) -> bytes:
        url, offset, size = part
        with storage_errors("read", url):
            end = None if size is None else offset + size
            return b"" if size == 0 else bytes(self.request("cat_file", url, start=offset, end=end))
