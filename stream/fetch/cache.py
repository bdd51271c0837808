"""A rank's downloads, in a folder that its workers share. A span that is absent is read from the store."""

import fcntl
import os
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from threading import Lock

from shardwriter.errors import SpeechShardsError
from shardwriter.storage.store import Range, Store, is_remote
from stream.fetch.spans import Span

_CONCURRENT_DOWNLOADS = 16


class CacheFolder:
    """Locked while its process lives, so that what a killed one leaves can be told apart and deleted."""

    def __init__(self, root: Path) -> None:
        parent = root / "blocks"
        parent.mkdir(exist_ok=True)
        # Held meanwhile, or another process could take this folder for a leftover before it is locked.
        guard = _lock(parent, fcntl.LOCK_EX)
        try:
            for other in parent.iterdir():
                with suppress(OSError):
                    os.close(_lock(other, fcntl.LOCK_EX | fcntl.LOCK_NB))
                    shutil.rmtree(other)
            self.path = Path(tempfile.mkdtemp(dir=parent))
            weakref.finalize(self, _remove, self.path, _lock(self.path, fcntl.LOCK_EX), os.getpid())
        finally:
            fcntl.flock(guard, fcntl.LOCK_UN)
            os.close(guard)


def _lock(folder: Path, mode: int) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove(folder: Path, descriptor: int, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
    os.close(descriptor)


class Downloader:
    """Fills the folder in the order asked, up to `capacity` bytes and half of the disk's free space."""

    def __init__(self, stores: Sequence[Store], folder: Path, capacity: int) -> None:
        self._stores, self._folder = stores, folder
        self._room = min(capacity, shutil.disk_usage(folder).free // 2)
        self._pool = ThreadPoolExecutor(_CONCURRENT_DOWNLOADS, "speechshards-download")
        self._downloads: dict[Span, Future[None]] = {}
        self._claims: Counter[Span] = Counter()
        self._lock = Lock()

    def claim(self, spans: Iterable[Span]) -> None:
        with self._lock:
            self._claims.update(span for span in spans if is_remote(self._stores[span.source].locate(span.path)))
            self._start_what_fits()

    def release(self, spans: Iterable[Span]) -> None:
        with self._lock:
            self._claims -= Counter(spans)
            for span in self._downloads.keys() - self._claims.keys():
                self._drop(span)
            self._start_what_fits()

    def wait_for(self, spans: Iterable[Span], unless_over: float) -> None:
        """Wait for the spans that are on their way, unless that is more than `unless_over` bytes."""
        with self._lock:
            coming = {span: self._downloads[span] for span in spans if span in self._downloads}
        if sum(span.size for span, download in coming.items() if not download.done()) <= unless_over:
            wait(coming.values())

    def close(self) -> None:
        with self._lock:
            self._pool.shutdown(wait=False, cancel_futures=True)
            self._claims.clear()
            for span in list(self._downloads):
                self._drop(span)
            self._room = 0

    def _start_what_fits(self) -> None:
        for span in self._claims:
            if span.size <= self._room and span not in self._downloads:
                self._room -= span.size
                self._downloads[span] = self._pool.submit(self._download, span)

    def _drop(self, span: Span) -> None:
        download = self._downloads.pop(span)
        download.cancel()
        download.add_done_callback(lambda _: (self._folder / span.name).unlink(missing_ok=True))
        self._room += span.size

    def _download(self, span: Span) -> None:
        # After any failure the step reads its own ranges, and that read reports what is wrong.
        with suppress(OSError, SpeechShardsError):
            (data,) = self._stores[span.source].read_ranges([Range(span.path, span.offset, span.size)])
            Store(self._folder).write(span.name, data)
