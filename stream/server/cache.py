"""One cache of downloaded blocks for all streams, under one `cache_size`."""

import weakref
from pathlib import Path

from shardwriter.common.units import parse_size
from stream.fetch.quota import Room
from stream.pipeline.local_source import cache_for
from stream.run.run import Run
from stream.server.refusals import Slots

_FEWEST_THREADS = 4


class _SharedRoom(Room):
    def __init__(self, folder: Path, capacity: int, keeps: bool, streams: Slots) -> None:
        super().__init__(folder, capacity, keeps)
        self._streams = streams

    @property
    def bytes_each(self) -> int:
        """One share is left over, or a client that stalled while it was alone would keep the cache from all others."""
        return super().bytes_each // (self._streams.taken + 1)

    @property
    def threads_each(self) -> int:
        return max(super().threads_each // max(self._streams.taken, 1), _FEWEST_THREADS)


class SharedCache:
    """`path` is None if all data is local."""

    def __init__(self, run: Run, streams: Slots) -> None:
        self._folder, self._options, self._streams = cache_for(run), run.options, streams
        self.path = self._folder.path if self._folder else None
        self._room: weakref.ref[Room] | None = None

    def room(self) -> Room | None:
        """The disk is measured anew whenever no stream is left to hold the room."""
        room = self._room() if self._room else None
        if room is None and self.path:
            capacity = parse_size("cache_size", self._options.cache_size)
            room = _SharedRoom(self.path, capacity, self._options.keep_cache, self._streams)
            self._room = weakref.ref(room)
        return room
