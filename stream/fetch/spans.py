"""Joining neighbouring byte ranges, so that a block costs one request and unwanted samples cost none."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream.plan.arrays import Ints

# Wide enough to bridge tar headers and small members, and too narrow to bridge another sample's audio.
_MAX_GAP = 32 * 1024
_MAX_SPAN = 8 * 1024 * 1024


@dataclass(frozen=True)
class Span:
    source: int
    path: str
    offset: int
    size: int

    @cached_property
    def name(self) -> str:
        """Its file in the cache. A manifest's path is a stranger's text, so it is hashed."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:32]

    @cached_property
    def kept_name(self) -> str:
        """The cache's sparse copy of its tar."""
        return hashlib.sha256(repr((self.source, self.path)).encode()).hexdigest()[:32] + ".kept"


def join_ranges(files: Ints, offsets: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """For ranges that are equal or apart: each one's span, and the spans as rows of [file, offset, size]."""
    order = np.lexsort((offsets, files))
    files, offsets, ends = files[order], offsets[order], (offsets + sizes)[order]
    opens = np.ones(len(order), bool)
    opens[1:] = (files[1:] != files[:-1]) | (offsets[1:] - ends[:-1] > _MAX_GAP)
    laps = (offsets - offsets[opens][np.cumsum(opens) - 1]) // _MAX_SPAN
    opens[1:] |= laps[1:] != laps[:-1]
    firsts = np.flatnonzero(opens)
    spans = np.empty(len(order), np.int64)
    spans[order] = np.cumsum(opens) - 1
    return spans, np.stack([files[firsts], offsets[firsts], np.maximum.reduceat(ends, firsts) - offsets[firsts]], 1)
