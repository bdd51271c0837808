"""Filling a rank's cache ahead of its steps. A span that is absent is read from the store by the step itself."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from shardwriter.errors import SpeechShardsError
from shardwriter.storage.abandon import RequestPool
from shardwriter.storage.disk import replacing
from shardwriter.storage.store import Range, Store, is_remote
from stream.fetch import kept
from stream.fetch.spans import Span

_CONCURRENT_DOWNLOADS = 32
# The rest of the cache is for what is not kept. Nothing is evicted: in a shuffled order, no block is likelier to
# be wanted soon than another.
_KEPT_SHARE = 0.75
_log = logging.getLogger("speechshards")


class _Download(NamedTuple):
    done: Future[None]
    borrowed: int


class Downloader:
    """Fills the folder in the order asked, up to `capacity` bytes and half of the disk's free space."""

    def __init__(self, stores: Sequence[Store], folder: Path, capacity: int, keeps: bool = False) -> None:
        self._stores, self._folder = stores, folder
        held, free = 0, 0
        with suppress(OSError):  # A sweeper of temporary files may have taken the folder.
            folder.mkdir(parents=True, exist_ok=True)
            held, free = kept.kept_bytes(folder), shutil.disk_usage(folder).free
        capacity = min(capacity, (held + free) // 2)
        self._room = capacity - held
        self._room_to_keep = int(capacity * _KEPT_SHARE) - held if keeps else -1
        self._pool = RequestPool(_CONCURRENT_DOWNLOADS, "speechshards-download")
        self._downloads: dict[Span, _Download] = {}
        self._claims: Counter[Span] = Counter()
        self._lock, self._disk_fails, self._warned = Lock(), False, False
        self._keeps = keeps

    def claim(self, spans: Iterable[Span]) -> None:
        with self._lock:
            self._claims.update(span for span in spans if is_remote(self._stores[span.source].locate(span.path)))
            self._start_what_fits()

    def release(self, spans: Iterable[Span]) -> None:
        with self._lock:
            self._claims -= Counter(spans)
            for span in self._downloads.keys() - self._claims.keys():
                self._drop(span)
            self._disk_fails = False
            self._start_what_fits()

    def wait_for(self, spans: Iterable[Span], unless_over: float) -> None:
        """Wait for the spans that are on their way, unless that is more than `unless_over` bytes."""
        with self._lock:
            coming = {span: self._downloads[span].done for span in spans if span in self._downloads}
        coming = {span: download for span, download in coming.items() if not download.done()}
        if coming and sum(span.size for span in coming) <= unless_over:
            wait(coming.values())

    def close(self) -> None:
        with self._lock:
            self._pool.abandon()
            self._claims.clear()
            for span in list(self._downloads):
                self._drop(span)
            self._room, self._keeps = 0, False

    def _start_what_fits(self) -> None:
        for span in self._claims:
            if span in self._downloads:
                continue
            offset, size = kept.lacking(self._folder, span) if self._keeps else (0, 0)
            if self._keeps and size <= max(min(self._room_to_keep, self._room), 0):
                self._room, self._room_to_keep = self._room - size, self._room_to_keep - size
                self._downloads[span] = _Download(self._pool.submit(self._download, span, offset, size, True), 0)
            elif span.size <= self._room:
                self._room -= span.size
                download = self._pool.submit(self._download, span, span.offset, span.size, False)
                self._downloads[span] = _Download(download, span.size)

    def _drop(self, span: Span) -> None:
        download, borrowed = self._downloads.pop(span)
        download.cancel()
        download.add_done_callback(lambda _: (self._folder / span.name).unlink(missing_ok=True))
        self._room += borrowed

    def _download(self, span: Span, offset: int, size: int, keep: bool) -> None:
        if not size or self._disk_fails:
            return
        try:
            (data,) = self._stores[span.source].read_ranges([Range(span.path, offset, size)])
        except (FileNotFoundError, SpeechShardsError):
            return  # The step then reads its own ranges, and that read reports what is wrong.
        try:
            if keep:
                kept.keep(self._folder, span, offset, data)
            else:
                with replacing(f"{self._folder}/{span.name}", durable=False) as partial:
                    partial.write_bytes(data)
        except OSError as error:
            self._disk_fails, first, self._warned = True, not self._warned, True
            if first:
                _log.warning("Can't cache in %s: %s. Steps read from the store instead.", self._folder, error.strerror)
