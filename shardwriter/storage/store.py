"""A dataset's folder, on disk or on any fsspec store."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from fsspec.core import strip_protocol

from shardwriter.errors import StorageError, UsageError
from shardwriter.storage import disk
from shardwriter.storage.clients import remote_for
from shardwriter.storage.failures import storage_errors
from shardwriter.storage.remote import ByteRange, Remote
from shardwriter.storage.scopes import scoped
from shardwriter.storage.urls import (
    StorageOptions,
    Url,
    absolute,
    below,
    folder_and_name,
    is_outside,
    is_remote,
    is_web,
    redact,
    split_generation,
)


class Range(NamedTuple):
    path: str
    offset: int
    size: int


class Store:
    """Reads and writes files by their path relative to a URL. It can be pickled and forked.

    `named` are the URLs that the user gave the options for, if that is not the store's own.
    A URL that ends in #generation=N names that `generation` of the dataset there, which can only be read.
    """

    def __init__(self, url: Url, options: StorageOptions | None = None, named: Iterable[Url] | None = None) -> None:
        if not isinstance(url, str | os.PathLike):
            raise UsageError(f"A store is named by a path or a URL, not by {url!r}.")
        text, self.generation = split_generation(os.fspath(url))
        if not text:
            raise UsageError("The dataset's URL is empty. Give a folder or a URL such as s3://bucket/name.")
        self.remote = is_remote(text)
        self.url = absolute(text)
        self.options = scoped(options, [self.url] if named is None else named)

    def __str__(self) -> str:
        return redact(self.url) + ("" if self.generation is None else f"#generation={self.generation}")

    def locate(self, path: str) -> str:
        return path if is_outside(path) else below(self.url, path)

    def describe(self, path: str) -> str:
        return redact(self.locate(path))

    def resolve(self, path: str) -> tuple["Store", str]:
        """The store that holds a path, which may lie outside this one, and its name there."""
        if not is_outside(path):
            return self, path
        folder, name = folder_and_name(path)
        return Store(folder, self.options, named=()), name

    def size(self, path: str) -> int:
        store, name = self.resolve(path)
        url = store.locate(name)
        with storage_errors("read", url):
            return store._remote.size(url) if store.remote else os.path.getsize(url)

    def exists(self, path: str) -> bool:
        try:
            self.read_ranges([Range(path, 0, 1)])
        except FileNotFoundError:
            return False
        return True

    def read(self, path: str) -> bytes:
        store, name = self.resolve(path)
        url = store.locate(name)
        if store.remote:
            return store._remote.read([ByteRange(url)])[0]
        with storage_errors("read", url):
            return Path(url).read_bytes()

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        """Read ranges, concurrently if the store is remote. A range past the file's end comes back short."""
        if not ranges:
            return []
        if any(is_outside(wanted.path) for wanted in ranges):
            stores, names = zip(*(self.resolve(wanted.path) for wanted in ranges), strict=True)
            by_url = {store.url: store for store in stores}
            inside = [wanted._replace(path=name) for wanted, name in zip(ranges, names, strict=True)]
            return _in_groups([store.url for store in stores], inside, lambda url, own: by_url[url].read_ranges(own))
        if self.remote:
            return self._remote.read([ByteRange(self.locate(path), offset, size) for path, offset, size in ranges])
        return _in_groups([wanted.path for wanted in ranges], ranges, self._read_local)

    def chunks(self, path: str, size: int = 8 << 20) -> Iterator[bytes]:
        """A whole file, in bounded memory."""
        total = self.size(path)
        for offset in range(0, total, size):
            yield self.read_ranges([Range(path, offset, min(size, total - offset))])[0]

    def lines(self, path: str) -> Iterator[bytes]:
        rest = b""
        for chunk in self.chunks(path):
            *lines, rest = (rest + chunk).split(b"\n")
            yield from lines

    def files(self, folder: str = "") -> dict[str, int]:
        """The size of each file below a folder, by its path in this store. A missing folder has none."""
        url = f"{self.url}/{folder}".rstrip("/")
        with storage_errors("list", url), suppress(FileNotFoundError):
            if not self.remote:
                return {os.path.relpath(path, self.url): size for path, size in sorted(disk.sizes_below(url))}
            root = strip_protocol(self.url)
            found = self._remote.request("find", url, detail=True)
            return {name[len(root) + 1 :]: int(info["size"]) for name, info in sorted(found.items())}
        return {}

    def require_writable(self) -> None:
        if self.generation is not None:
            raise UsageError(f"Can't write {self}: a generation is only read. Use `shardwriter restore` first.")
        if is_web(self.url):
            raise UsageError(f"Can't write {self}: a web address is only read. Write to a folder or to s3://.")
        if self.url.startswith("hf://"):
            raise UsageError(
                f"Won't write {self}: the hub makes a commit of each file, and stops a job at its limit on commits. "
                "Write to a folder, then run `hf upload USER/NAME FOLDER . --repo-type dataset`."
            )

    def write(self, path: str, data: bytes) -> None:
        """Write a file so that it appears whole or not at all."""
        with self._writing(path) as url:
            if self.remote:
                self._remote.write(url, data)
            else:
                with disk.replacing(url) as partial:
                    partial.write_bytes(data)

    def create(self, path: str, data: bytes) -> bool:
        """Like `write`, unless the file exists. Of several callers with different data, exactly one gets True."""
        with self._writing(path) as url:
            return self._remote.create(url, data) if self.remote else disk.create(url, data)

    def move_in(self, local: Path, path: str) -> None:
        """Like `write`, from a local file, which is then gone."""
        with self._writing(path) as url:
            if self.remote:
                self._remote.upload(local, url)
                local.unlink()
            else:
                with disk.replacing(url) as partial:
                    shutil.move(local, partial)

    def remove(self, path: str) -> None:
        self._require_inside("delete", path)
        with storage_errors("delete", self.locate(path)), suppress(FileNotFoundError):
            if self.remote:
                self._remote.request("rm_file", self.locate(path))
            else:
                disk.remove(self.url, path)

    def rename(self, source: str, path: str) -> None:
        with self._writing(path) as url:
            if self.remote:
                self._remote.request("cp_file", self.locate(source), url)
            else:
                os.makedirs(os.path.dirname(url), exist_ok=True)
                os.replace(self.locate(source), url)
        self.remove(source)

    @property
    def _remote(self) -> Remote:
        return remote_for(self.url, self.options)

    def _read_local(self, path: str, ranges: list[Range]) -> list[bytes]:
        with storage_errors("read", f"{self.url}/{path}"):
            return disk.read_extents(f"{self.url}/{path}", [wanted[1:] for wanted in ranges])

    def _require_inside(self, action: str, path: str) -> None:
        self.require_writable()
        if is_outside(path) or ".." in path.split("/"):
            raise StorageError(
                f"Won't {action} {redact(path)}, which lies outside {self}. Check where the name is from."
            )

    @contextmanager
    def _writing(self, path: str) -> Iterator[str]:
        self._require_inside("write", path)
        url = self.locate(path)
        try:
            with storage_errors("write", url):
                yield url
        except FileNotFoundError as error:
            raise StorageError(
                f"Can't write {redact(url)}: {error.strerror}. Create the bucket or folder first."
            ) from error


def _in_groups(
    keys: list[str], ranges: Sequence[Range], read: Callable[[str, list[Range]], list[bytes]]
) -> list[bytes]:
    """The ranges of one key are read together."""
    groups: dict[str, list[Range]] = {}
    for key, wanted in zip(keys, ranges, strict=True):
        groups.setdefault(key, []).append(wanted)
    found = {key: iter(read(key, own)) for key, own in groups.items()}
    return [next(found[key]) for key in keys]
