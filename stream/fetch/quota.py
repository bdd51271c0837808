"""The bytes that a cache folder may still take."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock

from stream.fetch.copies import kept_bytes

# The rest of the cache is for what is not kept. Nothing is evicted: in a shuffled order, no block is likelier to
# be wanted soon than another.
_KEPT_SHARE = 0.75
_CONCURRENT_DOWNLOADS, _FEWEST_THREADS = 32, 4


class Room:
    """Up to `capacity` bytes and half of the disk's free space, for one downloader or for a server's `streams`."""

    def __init__(self, folder: Path, capacity: int, keeps: bool, streams: Callable[[], int]) -> None:
        self.folder, self.keeps, self._streams = folder, keeps, streams
        held, free = 0, 0
        with suppress(OSError):  # A sweeper of temporary files may have taken the folder.
            folder.mkdir(parents=True, exist_ok=True)
            os.utime(folder)  # Other nodes see by its time that it is in use, even if nothing more is downloaded.
            held, free = kept_bytes(folder), shutil.disk_usage(folder).free
        self._capacity = min(capacity, (held + free) // 2)
        self._free, self._free_to_keep = self._capacity - held, int(self._capacity * _KEPT_SHARE) - held
        self._lock = Lock()

    @property
    def threads_each(self) -> int:
        return max(_CONCURRENT_DOWNLOADS // max(self._streams(), 1), _FEWEST_THREADS)

    def keep(self, size: int) -> bool:
        """Take `size` bytes for good, if they are free."""
        with self._lock:
            if fits := size <= max(min(self._free_to_keep, self._free), 0):
                self._free, self._free_to_keep = self._free - size, self._free_to_keep - size
        return fits

    def borrow(self, size: int, borrowed: int) -> bool:
        """On top of `borrowed`. One share is left over, or a stream that stalled while it was alone would keep all."""
        with self._lock:
            if fits := size <= min(self._free, self._capacity // (self._streams() + 1) - borrowed):
                self._free -= size
        return fits

    def give_back(self, size: int) -> None:
        with self._lock:
            self._free += size
