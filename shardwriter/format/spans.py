"""Joining neighbouring byte ranges, so that a block costs one request and unwanted samples cost none."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

# Wide enough to bridge tar headers and small members, and too narrow to bridge another sample's audio.
MAX_GAP = 32 * 1024
# Only the headers and the JSON between two neighbours' audio, for clips that may be smaller than MAX_GAP themselves.
NEIGHBOURS_GAP = 3 * 1024
_MAX_SPAN = 8 * 1024 * 1024


class Span(NamedTuple):
    """Bytes of a tar. `source` is its dataset's place among a reader's stores.

    `cached` is for a cache of remote tars: the name of its file for these bytes, and where in the tar that would start.
    """

    source: int
    path: str
    offset: int
    size: int
    cached: tuple[str, int] | None = None


def join_ranges(files: Ints, offsets: Ints, sizes: Ints, gaps: Ints | None = None) -> tuple[Ints, Ints]:
    """For ranges that are equal or apart: each one's span, and the spans as rows of [file, offset, size].

    `gaps` has the widest gap to bridge before each range, if that isn't MAX_GAP.
    """
    order = np.lexsort((offsets, files))
    files, offsets, ends = files[order], offsets[order], (offsets + sizes)[order]
    opens = np.ones(len(order), bool)
    opens[1:] = (files[1:] != files[:-1]) | (offsets[1:] - ends[:-1] > (MAX_GAP if gaps is None else gaps[order[1:]]))
    laps = (offsets - offsets[opens][np.cumsum(opens) - 1]) // _MAX_SPAN
    opens[1:] |= laps[1:] != laps[:-1]
    firsts = np.flatnonzero(opens)
    spans = np.empty(len(order), np.int64)
    spans[order] = np.cumsum(opens) - 1
    return spans, np.stack([files[firsts], offsets[firsts], np.maximum.reduceat(ends, firsts) - offsets[firsts]], 1)


def spans_in_tars(
    tars: Mapping[int, tuple[int, str]], extents: Ints, gaps: Ints | None = None
) -> tuple[Ints, list[Span]]:
    """`join_ranges` for rows that begin with [tar, offset, size]. `tars` has each tar's source and path."""
    numbers, joined = join_ranges(extents[:, 0], extents[:, 1], extents[:, 2], gaps)
    return numbers, [Span(*tars[tar], offset, size) for tar, offset, size in joined.tolist()]
