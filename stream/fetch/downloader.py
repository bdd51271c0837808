"""Filling a rank's cache ahead of its steps. A span that is absent is read from the store by the step itself."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Lock

from shardwriter.errors import SpeechShardsError
from shardwriter.format.spans import Span
from shardwriter.storage.abandon import RequestPool
from shardwriter.storage.store import Range, Store
from shardwriter.storage.urls import is_remote
from stream.fetch import copies
from stream.fetch.copies import WindowFile
from stream.fetch.quota import Room

_log = logging.getLogger("speechshards")


def window_file(stores: Sequence[Store], spans: Iterable[Span]) -> WindowFile:
    """For those of a window's spans that are remote, in this order."""
    return WindowFile([span for span in spans if is_remote(stores[span.source].locate(span.path))])


@dataclass
class _Claim:
    """A window's spans: those that still wait for room, and those that have it. Equal windows are its `users`."""

    waiting: deque[Span]
    downloads: dict[Span, Future[None]] = field(default_factory=dict)
    borrowed: int = 0
    users: int = 0


class Downloader:
    """Fills the room's folder in the order asked. Any thread may close it."""

    def __init__(self, stores: Sequence[Store], room: Room) -> None:
        self._stores, self._room, self._folder = stores, room, room.folder
        self._pool = RequestPool(room.threads_each, "speechshards-download")
        self._claims: dict[str, _Claim] = {}
        self._borrowed, self._closed = 0, False
        self._lock, self._disk_fails, self._warned = Lock(), False, False

    def claim(self, file: WindowFile) -> None:
        with self._lock:
            if not self._closed:
                self._claims.setdefault(file.name, _Claim(deque(file.cached.values()))).users += 1
                self._start_what_fits()

    def release(self, file: WindowFile) -> None:
        with self._lock:
            if claim := self._claims.get(file.name):
                claim.users -= 1
                if not claim.users:
                    self._drop(file.name)
            self._disk_fails = False
            self._start_what_fits()

    def wait_for(self, file: WindowFile, spans: Iterable[Span], unless_over: float) -> None:
        """Wait for those of the file's spans that are on their way, unless that is more than `unless_over` bytes."""
        with self._lock:
            downloads = claim.downloads if (claim := self._claims.get(file.name)) else {}
            started = {span: downloads[span] for span in spans if span in downloads}
            for span in [span for span, download in started.items() if download.done()]:
                del started[span], downloads[span]
        if sum(span.size for span in started) <= unless_over:
            for download in started.values():
                with suppress(CancelledError):  # `futures.wait` would never hear of a closed pool's cancellations.
                    download.exception()

    def close(self) -> None:
        with self._lock:
            self._pool.abandon()
            for name in list(self._claims):
                self._drop(name)
            self._closed = True

    def _start_what_fits(self) -> None:
        for claim in self._claims.values():
            while claim.waiting and self._start(claim, claim.waiting[0]):
                claim.waiting.popleft()

    def _start(self, claim: _Claim, span: Span) -> bool:
        room = self._room
        offset, size = copies.lacking(self._folder, span) if room.keeps else (0, 0)
        if room.keeps and room.keep(size):
            name, base, is_new = copies.kept_name(span), 0, size > 0
        elif span.cached and room.borrow(span.size, self._borrowed):
            (name, base), offset, size, is_new = span.cached, span.offset, span.size, not claim.borrowed
            self._borrowed, claim.borrowed = self._borrowed + size, claim.borrowed + size
        else:
            return False
        if is_new:  # Not by the download, which may end after its file was deleted.
            with self._on_disk():
                self._folder.mkdir(parents=True, exist_ok=True)
                (self._folder / name).touch(0o600)
        if size:
            wanted = Range(span.path, offset, size)
            claim.downloads[span] = self._pool.submit(self._download, span.source, wanted, name, offset - base)
        return True

    def _drop(self, name: str) -> None:
        claim = self._claims.pop(name)
        for download in claim.downloads.values():
            download.cancel()
        if claim.borrowed:
            with suppress(OSError):
                (self._folder / name).unlink()
        self._borrowed -= claim.borrowed
        self._room.give_back(claim.borrowed)

    def _download(self, source: int, wanted: Range, name: str, offset: int) -> None:
        if self._disk_fails:
            return
        # The step then reads its own ranges, and that read reports what is wrong with the store.
        with self._on_disk(), suppress(FileNotFoundError, SpeechShardsError):
            (data,) = self._stores[source].read_ranges([wanted])
            copies.write(self._folder / name, offset, data)

    @contextmanager
    def _on_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            has_warned, self._disk_fails, self._warned = self._warned, True, True
            if not has_warned:
                _log.warning("Can't cache in %s: %s. Steps read from the store instead.", self._folder, error.strerror)
