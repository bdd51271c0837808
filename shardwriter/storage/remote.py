"""Any fsspec store, with retries. Subclasses know more of their protocol."""

import asyncio
import difflib
from collections.abc import Collection, Coroutine, Mapping, Sequence
from concurrent.futures import wait
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

from fsspec.asyn import get_loop
from fsspec.spec import AbstractBufferedFile

from shardwriter.errors import UsageError
from shardwriter.storage.abandon import RequestPool, stop_if_abandoned
from shardwriter.storage.failures import answer_of, storage_errors
from shardwriter.storage.retries import Patience, Result
from shardwriter.storage.scopes import PATIENCE, how_to_scope, protocol_of, scope_of
from shardwriter.storage.urls import StorageOptions, redact

CONCURRENT_REQUESTS = 32

_HEEDS_EVERY_SECONDS = 0.2
_VERSION_KEYS = ("size", "ETag", "etag", "md5Hash", "blob_id", "LastModified", "last_modified", "mtime")
_FSSPEC_OPTIONS = ("use_listings_cache", "listings_expiry_time", "max_paths", "skip_instance_cache", "batch_size")


class ByteRange(NamedTuple):
    """Bytes of the file at a URL. With no `size`, all from `offset` on."""

    url: str
    offset: int = 0
    size: int | None = None


def version_of(info: Mapping[str, Any]) -> str:
    """From what fsspec knows of a file."""
    return " ".join(str(info[key]) for key in _VERSION_KEYS if key in info)


class Remote:
    # The options that its library takes. Empty if it takes any.
    OPTIONS: Collection[str] = ()
    # Where the options belong that people most often give loose.
    OPTIONS_HINT = ""

    def __init__(self, client: Any, patience: Patience) -> None:
        self.client, self.patience = client, patience

    @classmethod
    def check_options(cls, url: str, options: StorageOptions) -> None:
        known = ["anon", *PATIENCE, *_FSSPEC_OPTIONS, *cls.OPTIONS]
        for name in options if cls.OPTIONS else ():
            if name not in known:
                close = difflib.get_close_matches(str(name), known, 1, 0.8)
                other = how_to_scope("gs://bucket" if protocol_of(url) == "s3" else "s3://bucket", name)
                elsewhere = f"{cls.OPTIONS_HINT} If it is for another store, name that one, as in {other}."
                way_out = f"Did you mean {close[0]}?" if close else elsewhere
                raise UsageError(f"{scope_of(redact(url))} takes no storage option {name!r}. {way_out}")

    def read(self, parts: Sequence[ByteRange]) -> list[bytes]:
        """A part that reaches past its file's end comes back short."""
        with RequestPool(CONCURRENT_REQUESTS if self.client.async_impl else 1) as pool:
            return list(pool.map(self._read_one, parts))

    def open(self, url: str, read_ahead: int) -> IO[bytes]:
        """fsspec's file, over our reads. It logs its name, so that is one without secrets."""
        reads = SimpleNamespace(cat_file=lambda _, start, end: self.read([ByteRange(url, start, end - start)])[0])
        with storage_errors("read", url):
            file: IO[bytes] = AbstractBufferedFile(reads, redact(url), block_size=read_ahead, size=self.size(url))
        return file

    def size(self, url: str) -> int:
        info = self.request("info", url)
        if info["type"] != "file":
            raise FileNotFoundError(url)
        return int(info["size"])

    def version(self, url: str) -> str:
        """It changes when the file does."""
        return version_of(self.request("info", url))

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
            # An earlier try may have got through, with only its answer lost. A rival with equal bytes is no rival.
            return self.read([ByteRange(url)]) == [data]
        return True

    def request(self, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        """Call a method of the fsspec client."""
        return self.patience.call(partial(getattr(self.client, method), url, *arguments, **options), url)

    def twin(self, method: str) -> Any:
        """A method of the client as a coroutine. fsspec's rule is that its name starts with an underscore."""
        return getattr(self.client, f"_{method}")

    def wait(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Run a coroutine on fsspec's loop, which is made anew after a fork."""
        future = asyncio.run_coroutine_threadsafe(work, get_loop())
        try:
            while not wait([future], _HEEDS_EVERY_SECONDS).done:
                stop_if_abandoned()
            return future.result()
        finally:
            future.cancel()  # If it was abandoned, or after Ctrl-C.

    def _read_one(self, part: ByteRange) -> bytes:
        url, offset, size = part
        with storage_errors("read", url):
            end = None if size is None else offset + size
            try:
                return b"" if size == 0 else bytes(self.request("cat_file", url, start=offset, end=end))
            except Exception as error:
                if answer_of(error)[0] != 416:
                    raise
                return b""  # The range starts at or past the file's end, as any does in an empty file.
