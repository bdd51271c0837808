"""What the recipes' kernels share: finding a member's codes, and copying ids."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.simd.vectors import compiled

Array = NDArray[Any]


@compiled
def find_array(buffer: NDArray[np.uint8], start: int, stop: int, rows: int, itemsize: int) -> tuple[int, int]:
    """As `decode_codes` reads a member: its first value's place, and its rows' length or -1 if it is malformed."""
    if start == stop:
        return 0, 0
    head = buffer[start:stop]
    if len(head) < 24 or head[21] != ord("<") or head[22] != ord("i") or head[23] != ord("0") + itemsize:
        return 0, -1
    first = start + 10 + int(head[8]) + 256 * int(head[9])
    if first > stop or first % itemsize or (stop - first) % (rows * itemsize):
        return 0, -1
    return first // itemsize, (stop - first) // (rows * itemsize)


@compiled
def put(row: Array, start: int, values: Array) -> int:
    """Gives the place after them."""
    rest = row[start:]
    for n in range(len(values)):
        rest[n] = values[n]
    return start + len(values)
