"""Going through all of a mapped file. Each page that is touched counts as the process's memory until it is let go."""

import mmap
import re
from collections.abc import Iterator

from shardwriter.audio.containers.findings import Data

_WINDOW_BYTES = 1 << 22
_LONGEST_MATCH_BYTES = 16


def let_go(data: Data, start: int, stop: int) -> None:
    """For each step of a walk from the front."""
    if start // _WINDOW_BYTES != stop // _WINDOW_BYTES and isinstance(data, mmap.mmap):
        data.madvise(mmap.MADV_DONTNEED)


def places_of(pattern: re.Pattern[bytes], data: Data, start: int) -> Iterator[int]:
    """Where a short pattern is found."""
    for first in range(start, len(data), _WINDOW_BYTES):
        stop = first + _WINDOW_BYTES
        places = [found.start() for found in pattern.finditer(data, first, stop + _LONGEST_MATCH_BYTES)]
        yield from (place for place in places if place < stop)
        let_go(data, first, stop)
