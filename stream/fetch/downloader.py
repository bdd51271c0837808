"""Filling a rank's cache ahead of its steps. A span that is absent is read from the store by the step itself."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from threading import Lock
from typing import NamedTuple

from shardwriter.errors import SpeechShardsError
from shardwriter.format.spans import Span
from shardwriter.storage.abandon import RequestPool
from shardwriter.storage.disk import replacing
from shardwriter.storage.store import Range, Store, is_remote
from stream.fetch import sparse_copy
from stream.fetch.quota import Room
from stream.fetch.spans import own_name

_log = logging.getLogger("speechshards")


class _Download(NamedTuple):
    done: Future[None]
    borrowed: int


class Downloader:
    """Fills the room's folder in the order asked. Any thread may close it."""

    def __init__(self, stores: Sequence[Store], room: Room) -> None:
        self._stores, self._room, self._folder = stores, room, room.folder
        self._pool = RequestPool(room.threads_each, "speechshards-download")
        self._downloads: dict[Span, _Download] = {}
        self._claims: Counter[Span] = Counter()
        self._borrowed, self._closed = 0, False
        self._lock, self._disk_fails, self._warned = Lock(), False, False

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
            for download in coming.values():
                with suppress(CancelledError):  # `futures.wait` would never hear of a closed pool's cancellations.
                    download.exception()

    def close(self) -> None:
        with self._lock:
            self._pool.abandon()
            self._claims.clear()
            for span in list(self._downloads):
                self._drop(span)
            self._closed = True

    def _start_what_fits(self) -> None:
        room, most = self._room, self._room.bytes_each
        for span in () if self._closed else self._claims:
            if span in self._downloads:
                continue
            offset, size = sparse_copy.lacking(self._folder, span) if room.keeps else (0, 0)
            if room.keeps and room.keep(size):
                self._downloads[span] = _Download(self._pool.submit(self._download, span, offset, size, True), 0)
            elif self._borrowed + span.size <= most and room.borrow(span.size):
                self._borrowed += span.size
                download = self._pool.submit(self._download, span, span.offset, span.size, False)
                self._downloads[span] = _Download(download, span.size)

    def _drop(self, span: Span) -> None:
        download, borrowed = self._downloads.pop(span)
        download.cancel()
        download.add_done_callback(lambda _: (self._folder / own_name(span)).unlink(missing_ok=True))
        self._borrowed -= borrowed
        self._room.give_back(borrowed)

    def _download(self, span: Span, offset: int, size: int, keep: bool) -> None:
        if not size or self._disk_fails:
            return
        try:
            (data,) = self._stores[span.source].read_ranges([Range(span.path, offset, size)])
        except (FileNotFoundError, SpeechShardsError):
            return  # The step then reads its own ranges, and that read reports what is wrong.
        try:
            if keep:
                sparse_copy.keep(self._folder, span, offset, data)
            else:
                with replacing(f"{self._folder}/{own_name(span)}", durable=False) as partial:
                    partial.write_bytes(data)
        except OSError as error:
            self._disk_fails, first, self._warned = True, not self._warned, True
            if first:
                _log.warning("Can't cache in %s: %s. Steps read from the store instead.", self._folder, error.strerror)
