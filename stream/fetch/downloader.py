"""Filling a rank's cache ahead of its steps. A span that is absent is read from the store by the step itself."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from threading import Lock

from shardwriter.errors import SpeechShardsError
from shardwriter.format.spans import Span
from shardwriter.storage.abandon import RequestPool
from shardwriter.storage.disk import replacing
from shardwriter.storage.store import Range, Store
from shardwriter.storage.urls import is_remote
from stream.fetch import copies
from stream.fetch.quota import Room

_log = logging.getLogger("speechshards")


class Downloader:
    """Fills the room's folder in the order asked. Any thread may close it."""

    def __init__(self, stores: Sequence[Store], room: Room) -> None:
        self._stores, self._room, self._folder = stores, room, room.folder
        self._pool = RequestPool(room.threads_each, "speechshards-download")
        self._downloads: dict[Span, tuple[Future[None], int]] = {}  # Each with the bytes that it has borrowed.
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
            started = {span: self._downloads[span][0] for span in spans if span in self._downloads}
        if sum(span.size for span, download in started.items() if not download.done()) <= unless_over:
            for download in started.values():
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
        room = self._room
        for span in () if self._closed else self._claims:
            if span in self._downloads:
                continue
            offset, size = copies.lacking(self._folder, span) if room.keeps else (0, 0)
            if room.keeps and room.keep(size):
                self._downloads[span] = self._pool.submit(self._download, span, offset, size, True), 0
            elif room.borrow(span.size, self._borrowed):
                self._borrowed += span.size
                download = self._pool.submit(self._download, span, span.offset, span.size, False)
                self._downloads[span] = download, span.size

    def _drop(self, span: Span) -> None:
        download, borrowed = self._downloads.pop(span)
        download.cancel()
        download.add_done_callback(lambda _: (self._folder / copies.own_name(span)).unlink(missing_ok=True))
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
                copies.keep(self._folder, span, offset, data)
            else:
                with replacing(f"{self._folder}/{copies.own_name(span)}", durable=False) as partial:
                    partial.write_bytes(data)
        except OSError as error:
            has_warned, self._disk_fails, self._warned = self._warned, True, True
            if not has_warned:
                _log.warning("Can't cache in %s: %s. Steps read from the store instead.", self._folder, error.strerror)
