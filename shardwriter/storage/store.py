"""A dataset's folder, on disk or on any fsspec store."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import fsspec

from shardwriter.errors import SpeechShardsError, StorageError, UsageError, first_line

Url = str | os.PathLike[str]
StorageOptions = Mapping[str, Any]

_CONCURRENT_REQUESTS = 32

# A client inherited through a fork must be neither used nor collected: closing it would close the parent's
# connections. So clients are kept for good, under the process that made them.
_clients: dict[tuple[int, int], Any] = {}


class Range(NamedTuple):
    path: str
    offset: int
    size: int


def is_remote(url: str) -> bool:
    return "://" in url and not url.startswith(("file://", "local://"))


def is_outside(path: str) -> bool:
    """Whether a path names its file in full, as an adopted tar's does."""
    return path.startswith("/") or "://" in path


def redact(url: str) -> str:
    """The URL without its password and query, which may hold a signature."""
    return re.sub(r"://[^/]*@", "://", url).partition("?")[0] if is_remote(url) else url


def local_path(url: str) -> Path:
    return Path(os.path.expanduser(url.removeprefix("file://").removeprefix("local://")))


def absolute(url: Url) -> str:
    text = os.fspath(url)
    return text.rstrip("/") if is_remote(text) else os.path.abspath(local_path(text))


def filesystem(url: str, options: StorageOptions | None) -> Any:
    """This process's fsspec client for a URL."""
    protocol = url.partition("://")[0]
    try:
        kind = fsspec.get_filesystem_class(protocol)
    except (ValueError, ImportError) as error:
        raise UsageError(
            f"Can't open {redact(url)}: {first_line(error)}. Use a local path, s3:// or another fsspec URL."
        ) from error
    settings = kind._get_kwargs_from_urls(url)
    if protocol in ("s3", "s3a"):
        settings |= {"use_listings_cache": False, "config_kwargs": {"max_pool_connections": 64}}
    client = kind(**(settings | dict(options or {})))
    return _clients.setdefault((os.getpid(), id(client)), client)


@contextmanager
def storage_errors(action: str, url: str) -> Iterator[None]:
    """Turn whatever a store's library raises into a StorageError. A missing file stays FileNotFoundError."""
    try:
        yield
    except (SpeechShardsError, FileNotFoundError):
        raise
    except Exception as error:
        advice = "the endpoint, bucket and credentials" if is_remote(url) else "the path, its rights and space"
        raise StorageError(f"Can't {action} {redact(url)}: {first_line(error)}. Check {advice}.") from error


class Store:
    """Reads and writes files by their path relative to a URL. It can be pickled and forked."""

    def __init__(self, url: Url, options: StorageOptions | None = None) -> None:
        if not isinstance(url, str | os.PathLike) or not isinstance(options, Mapping | None):
            raise UsageError(f"A store is named by a path or a URL, with a mapping of storage_options, not {url!r}.")
        text = os.fspath(url)
        if not text:
            raise UsageError("The dataset's URL is empty. Give a folder or a URL such as s3://bucket/name.")
        self.remote = is_remote(text)
        self.url = absolute(text)
        self.options = dict(options or {})

    def __str__(self) -> str:
        return redact(self.url)

    def locate(self, path: str) -> str:
        return path if is_outside(path) else f"{self.url}/{path}"

    def describe(self, path: str) -> str:
        return redact(self.locate(path))

    def resolve(self, path: str) -> tuple["Store", str]:
        """The store that holds a path, which may lie outside this one, and its name there."""
        if not is_outside(path):
            return self, path
        folder, _, name = path.rpartition("/")
        # Options are for one kind of store, and a local dataset's are for its adopted tars.
        same_kind = not self.remote or path.partition("://")[0] == self.url.partition("://")[0]
        return Store(folder or "/", self.options if same_kind else None), name

    def size(self, path: str) -> int:
        store, name = self.resolve(path)
        with storage_errors("read", store.locate(name)):
            return int(store._client.size(store.locate(name)) if store.remote else os.path.getsize(store.locate(name)))

    @property
    def _client(self) -> Any:
        return filesystem(self.url, self.options)

    def exists(self, path: str) -> bool:
        try:
            self.read_ranges([Range(path, 0, 1)])
        except FileNotFoundError:
            return False
        return True

    def read(self, path: str) -> bytes:
        url = self.locate(path)
        with storage_errors("read", url):
            return bytes(self._client.cat_file(url)) if self.remote else Path(url).read_bytes()

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        """Read ranges, concurrently if the store is remote. A range past the file's end comes back short."""
        if not ranges:
            return []
        if any(is_outside(wanted.path) for wanted in ranges):
            return self._read_from_several(ranges)
        if not self.remote:
            with storage_errors("read", self.url):
                return read_local_ranges(self.url, ranges)
        client = self._client
        with storage_errors("read", self.url):
            results = client.cat_ranges(
                [self.locate(path) for path, _, _ in ranges],
                [offset for _, offset, _ in ranges],
                [offset + size for _, offset, size in ranges],
                **({"batch_size": _CONCURRENT_REQUESTS} if client.async_impl else {}),
            )
        for wanted, result in zip(ranges, results, strict=True):
            if isinstance(result, FileNotFoundError):
                raise FileNotFoundError(2, "No such file", self.describe(wanted.path)) from result
            if isinstance(result, BaseException):
                with storage_errors("read", self.locate(wanted.path)):
                    raise result
        return list(results)

    def write(self, path: str, data: bytes) -> None:
        """Write a file so that it appears whole or not at all."""
        with self._writing(path) as target:
            if self.remote:
                self._client.pipe_file(target, data)
            else:
                Path(target).write_bytes(data)

    def create(self, path: str, data: bytes) -> bool:
        """Like `write`, unless the file exists. Of several callers at once, exactly one gets True."""
        url = self.locate(path)
        with storage_errors("write", url):
            try:
                if self.remote:
                    self._client.pipe_file(url, data, mode="create")
                    return True
                os.makedirs(os.path.dirname(url), exist_ok=True)
                partial = Path(f"{url}.{uuid.uuid4().hex}.partial")
                try:
                    partial.write_bytes(data)
                    os.link(partial, url)
                finally:
                    partial.unlink(missing_ok=True)
            except FileExistsError:
                return False
        return True

    def files(self, folder: str = "") -> dict[str, int]:
        """The size of each file below a folder, by its path in this store. A missing folder has none."""
        client = filesystem(self.url if self.remote else "file://", self.options if self.remote else None)
        root = client._strip_protocol(self.url)
        with storage_errors("list", self.url), suppress(FileNotFoundError):
            found = client.find(f"{root}/{folder}".rstrip("/"), detail=True)
            return {name[len(root) + 1 :]: int(info["size"]) for name, info in sorted(found.items())}
        return {}

    def chunks(self, path: str, size: int = 8 << 20) -> Iterator[bytes]:
        """A whole file, in bounded memory."""
        total = self.size(path)
        for offset in range(0, total, size):
            yield self.read_ranges([Range(path, offset, min(size, total - offset))])[0]

    def move_in(self, local: Path, path: str) -> None:
        """Like `write`, from a local file, which is then gone."""
        with self._writing(path) as target:
            if self.remote:
                self._client.put_file(str(local), target)
                local.unlink()
            else:
                shutil.move(local, target)

    def remove(self, path: str) -> None:
        url = self.locate(path)
        with storage_errors("delete", url), suppress(FileNotFoundError):
            if self.remote:
                self._client.rm_file(url)
            else:
                Path(url).unlink(missing_ok=True)
                for folder in Path(path).parents[:-1]:
                    with suppress(OSError):  # It isn't empty.
                        Path(self.url, folder).rmdir()

    def rename(self, source: str, path: str) -> None:
        with self._writing(path) as target:
            if self.remote:
                self._client.cp_file(self.locate(source), target)
            else:
                os.replace(self.locate(source), target)
        self.remove(source)

    def _read_from_several(self, ranges: Sequence[Range]) -> list[bytes]:
        groups: dict[str, tuple[Store, dict[int, Range]]] = {}
        for place, wanted in enumerate(ranges):
            store, name = self.resolve(wanted.path)
            groups.setdefault(store.url, (store, {}))[1][place] = wanted._replace(path=name)
        found: dict[int, bytes] = {}
        for store, own in groups.values():
            found.update(zip(own, store.read_ranges(list(own.values())), strict=True))
        return [found[place] for place in range(len(ranges))]

    @contextmanager
    def _writing(self, path: str) -> Iterator[str]:
        url = self.locate(path)
        try:
            with storage_errors("write", url):
                if self.remote:
                    yield url
                    return
                os.makedirs(os.path.dirname(url), exist_ok=True)
                partial = Path(f"{url}.{uuid.uuid4().hex}.partial")
                try:
                    yield str(partial)
                    partial.replace(url)
                finally:
                    partial.unlink(missing_ok=True)
        except FileNotFoundError as error:
            raise StorageError(
                f"Can't write {redact(url)}: {first_line(error)}. Create the bucket or folder first."
            ) from error


def read_local_ranges(folder: str, ranges: Sequence[Range]) -> list[bytes]:
    results = [b""] * len(ranges)
    by_file: dict[str, list[int]] = {}
    for place, wanted in enumerate(ranges):
        by_file.setdefault(wanted.path, []).append(place)
    for path, places in by_file.items():
        descriptor = os.open(f"{folder}/{path}", os.O_RDONLY)
        try:
            for place in places:
                _, offset, size = ranges[place]
                results[place] = os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)
    return results
