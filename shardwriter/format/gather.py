"""Reading a batch's members into one buffer, in such a way that one checksum of the buffer checks them all.

Each member lies between two seals of four bytes, with zeros around them. The first takes CRC-32's register from 0 to
its starting value. The second is the register that the member should leave, and so takes it back to 0 only if the
member is sound. Zeros keep it there. So one call of zlib-ng checks a batch as surely as it would one member.

The files are read and not mapped. That costs a little more, but a file that is cut under us can't crash the process.
"""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from shardwriter.format.spans import Ints
from shardwriter.simd.vectors import compiled, fill

Bytes = NDArray[np.uint8]

# zlib keeps the register inverted.
_ZERO_REGISTER = 0xFFFFFFFF
_OPENING_SEAL = 0x9226F562
_SEAL_BYTES = 4
_LINE_BYTES = 64
# To read this much more costs less than a call of its own.
_WIDEST_GAP = 4096

_pread: Any = types.ExternalFunction("pread", types.ssize_t(types.intc, types.voidptr, types.size_t, types.int64))


def are_sound(extents: Ints, bounds: Ints, buffer: Bytes) -> bool:
    _seal(extents, bounds, buffer)
    return crc32(buffer, _ZERO_REGISTER) == _ZERO_REGISTER


@compiled
def lay_out(extents: Ints, bounds: Ints) -> int:
    """Fills in each member's start and stop, or -1 twice where none is wanted. Gives the buffer's size."""
    end, last = 0, -1
    for n in range(len(extents)):
        if extents[n, 0] < 0:
            bounds[n, 0] = bounds[n, 1] = -1
            continue
        start = end + _gap(extents, last, n) if _gap(extents, last, n) else _next_line(end)
        end, last = start + extents[n, 2], n
        bounds[n, 0], bounds[n, 1] = start, end
    size: int = _next_line(end)
    return size


@compiled
def gather(extents: Ints, bounds: Ints, first: int, files: Ints, buffer: Bytes) -> int:
    """Reads the members of the spans from `first` on. Gives how many reads failed, and leaves zeros for those.

    `files` has two numbers for each of those spans: a descriptor or -1, and where in the tar that file starts.
    """
    failures, n = 0, 0
    while n < len(extents):
        place, last = 2 * (extents[n, 0] - first), n
        if 0 <= place < len(files):
            for later in range(n + 1, len(extents)):
                if extents[later, 0] >= 0:
                    if not _gap(extents, last, later):
                        break
                    last = later
            part, offset = buffer[bounds[n, 0] : bounds[last, 1]], extents[n, 1] - files[place + 1]
            if files[place] < 0 or _pread(files[place], part.ctypes, len(part), offset) != len(part):
                fill(part, 0)
                failures += 1
        n = last + 1
    return failures


@compiled
def _seal(extents: Ints, bounds: Ints, buffer: Bytes) -> None:
    end = 0
    for n in range(len(extents)):
        if extents[n, 0] >= 0:
            start, stop = bounds[n, 0] - _SEAL_BYTES, bounds[n, 1]
            fill(buffer[end:start], 0)
            for byte in range(_SEAL_BYTES):
                buffer[start + byte] = _OPENING_SEAL >> 8 * byte & 0xFF
                buffer[stop + byte] = ~extents[n, 3] >> 8 * byte & 0xFF
            end = stop + _SEAL_BYTES
    fill(buffer[end:], 0)


@compiled
def _gap(extents: Ints, one: int, following: int) -> int:
    """The bytes between two members if one read can take both, and leave the second aligned. Else 0."""
    if one < 0 or extents[one, 0] != extents[following, 0] or (extents[following, 1] - extents[one, 1]) % _LINE_BYTES:
        return 0
    gap: int = extents[following, 1] - extents[one, 1] - extents[one, 2]
    return gap if 2 * _SEAL_BYTES <= gap <= _WIDEST_GAP else 0


@compiled
def _next_line(end: int) -> int:
    """Past two seals."""
    return (end + 2 * _SEAL_BYTES + _LINE_BYTES - 1) // _LINE_BYTES * _LINE_BYTES
