"""Array types, and ranges as arrays."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


def expand_ranges(starts: Ints, counts: Ints) -> Ints:
    """range(start, start + count) for each pair, joined."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


def slices(count: int, size: int = 1 << 18) -> list[slice]:
    """Pieces of a long array, small enough that the temporaries of each stay cheap."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
