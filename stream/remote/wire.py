"""Batches as WebDataset samples: a NAME.npy for each tensor, and then a json for the rest.

Headers are written and read here, since tarfile and np.load would cost more than building a batch of stored codes.
"""

import io
import json
import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

BLOCK = 512
END = bytes(2 * BLOCK)
# The keys of a sample's json that aren't the batch's own.
STEPS, STATE, TENSORS, TALLY = OWN_KEYS = "steps", "state", "tensors", "tally"

_FAILURE = "failure.txt"
_HEADER_TAIL = b"0" + bytes(100) + b"ustar\x0000" + bytes(247)
# The checksum counts its own field as spaces.
_TAIL_SUM = sum(b" " * 8 + _HEADER_TAIL)
_NARROW_FROM_BYTES = 1 << 14


class ServerFailure(Exception):
    """What a server put in the member that it cut short. `kind` names the class of its error."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def sample_key(step: int) -> str:
    return f"{step:09d}"


def pack_tensors(key: str, arrays: Mapping[str, NDArray[Any]], narrow: bool) -> bytes:
    """With `narrow`, large arrays of integers go as int16 where that holds them."""
    parts: list[Any] = []
    for name, values in arrays.items():
        values = np.asarray(_narrowed(values) if narrow else values, order="C")
        head = _npy_header(values.dtype.str, values.shape)
        size = len(head) + values.nbytes
        # WebDataset would take a slash for the start of another sample's key.
        parts += _header(f"{key}.{name.replace('/', '.')}.npy", size), head, values.ravel(), bytes(-size % BLOCK)
    return b"".join(parts)


def pack_json(key: str, text: bytes) -> tuple[bytes, bytes]:
    """A sample's last member, and its padding, which is never empty.

    A tar that ends between members looks whole, and one that ends before the padding doesn't. So a server holds the
    padding back until it has more to send, and even its sudden death doesn't look like the end of the epoch.
    """
    text += b"" if len(text) % BLOCK else b" "
    return _header(f"{key}.json", len(text)) + text, bytes(-len(text) % BLOCK)


def pack_failure(key: str, kind: str, message: str) -> bytes:
    """A member that is shorter than its header says, which every tar reader refuses."""
    text = f"{kind}: {message}".encode(errors="replace")
    return _header(f"{key}.{_FAILURE}", len(text) + BLOCK) + text


def read_samples(source: io.BufferedIOBase) -> Iterator[tuple[list[NDArray[Any]], dict[str, Any]]]:
    """Each sample's arrays and json, as soon as it has come. A tar that is cut short raises EOFError."""
    arrays: list[NDArray[Any]] = []
    header = _read(source, BLOCK).tobytes()
    while header[0]:
        name, size = header[:100].rstrip(b"\0").decode(), int(header[124:135], 8)
        if name.endswith(_FAILURE):
            kind, _, message = _read(source, size - BLOCK).tobytes().decode().partition(": ")
            raise ServerFailure(kind, message)
        # The padding and the next header come in one read.
        following = -size % BLOCK + BLOCK
        if name.endswith(".json"):
            yield arrays, json.loads(_read(source, size).tobytes())
            arrays, data = [], _read(source, following)
        else:
            data = _read(source, size + following)
            start = 10 + int(data[8]) + 256 * int(data[9])
            shape, dtype = _parse_npy_header(data[8:start].tobytes())
            arrays.append(np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape))
        header = data[-BLOCK:].tobytes()


def _read(source: io.BufferedIOBase, size: int) -> NDArray[np.uint8]:
    data = np.empty(size, np.uint8)
    if source.readinto(data.data) < size:
        raise EOFError("the stream ended in the middle of the epoch")
    return data


def _header(name: str, size: int) -> bytes:
    encoded = name.encode()
    if len(encoded) > 100:
        raise ValueError(f"{name!r} is too long for a tar")
    head = encoded.ljust(100, b"\0") + b"0000644\x000000000\x000000000\x00%011o\x0000000000000\x00" % size
    return head + b"%06o\0 " % (sum(head) + _TAIL_SUM) + _HEADER_TAIL


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype != np.int64 or values.nbytes < _NARROW_FROM_BYTES:
        return values
    return values.astype(np.int16) if values.min() >= -(2**15) and values.max() < 2**15 else values


@lru_cache(8192)
def _npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    buffer = io.BytesIO()
    npy.write_array_header_1_0(buffer, {"descr": dtype, "fortran_order": False, "shape": shape})
    return buffer.getvalue()


@lru_cache(8192)
def _parse_npy_header(header: bytes) -> tuple[tuple[int, ...], np.dtype[Any]]:
    shape, _, dtype = npy.read_array_header_1_0(io.BytesIO(header))
    return shape, dtype
