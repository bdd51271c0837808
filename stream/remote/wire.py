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
_CUT_SHORT = "the stream ended in the middle of the epoch"
_HEADER_TAIL = b"0" + bytes(100) + b"ustar\x0000" + bytes(247)
# The checksum counts its own field as spaces.
_TAIL_SUM = sum(b" " * 8 + _HEADER_TAIL)
_CHECKSUM_PLACE = 148
_NARROW_FROM_BYTES = 1 << 14
_BUFFER_BYTES = 1 << 16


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
    start, start_sum = key.encode(), sum(key.encode())
    for name, values in arrays.items():
        values = np.asarray(_narrowed(values) if narrow else values, order="C")
        before, checksum, after, padding = _around_array(len(start), name, values.dtype, values.shape)
        parts += start, before, b"%06o\0 " % (start_sum + checksum), after, values, padding
    return b"".join(parts)


@lru_cache(1 << 14)
def _around_array(
    key_size: int, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> tuple[bytes, int, bytes, bytes]:
    """What is the same in any sample: the header after the key, its share of the checksum, the rest, the padding."""
    buffer = io.BytesIO()
    npy.write_array_header_1_0(buffer, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    size = buffer.tell() + math.prod(shape) * dtype.itemsize
    # WebDataset would take a slash for the start of another sample's key.
    before = _header("0" * key_size + f".{name.replace('/', '.')}.npy", size)[key_size:_CHECKSUM_PLACE]
    return before, sum(before) + _TAIL_SUM, _HEADER_TAIL + buffer.getvalue(), bytes(-size % BLOCK)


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


def read_samples(response: io.BufferedIOBase) -> Iterator[tuple[list[NDArray[Any]], dict[str, Any]]]:
    """Each sample's arrays and json, as soon as it has come. A tar that is cut short raises EOFError."""
    source = io.BufferedReader(_Arrived(response), _BUFFER_BYTES)
    arrays: list[NDArray[Any]] = []
    while (header := _read(source, BLOCK))[0]:
        name, size = header[:100].rstrip(b"\0"), int(header[124:135], 8)
        if name.endswith(b".npy"):
            head = _read(source, 10)[8:]
            shape, dtype, whole = _parse_npy_header(head + _read(source, head[0] + 256 * head[1]))
            if whole != size:
                raise ValueError(f"{name.decode()} doesn't hold its shape")
            arrays.append(values := np.empty(shape, dtype))
            if values.size and source.readinto(values.data) < values.nbytes:
                raise EOFError(_CUT_SHORT)
        elif name.endswith(_FAILURE.encode()):
            kind, _, message = _read(source, size - BLOCK).decode().partition(": ")
            raise ServerFailure(kind, message)
        else:
            yield arrays, json.loads(_read(source, size))
            arrays = []
        _read(source, -size % BLOCK)


class _Arrived(io.RawIOBase):
    """Lets a buffer serve the many small reads, each of which is slow on an HTTP response."""

    def __init__(self, response: io.BufferedIOBase) -> None:
        self._response = response

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if len(buffer) > _BUFFER_BYTES:  # It is the caller's own, who waits for all of it.
            return self._response.readinto(buffer)
        return self._response.readinto1(buffer)


def _read(source: io.BufferedIOBase, size: int) -> bytes:
    if len(data := source.read(size)) < size:
        raise EOFError(_CUT_SHORT)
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
def _parse_npy_header(header: bytes) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """From its length on. Gives the size of the whole member too."""
    shape, _, dtype = npy.read_array_header_1_0(io.BytesIO(header))
    if dtype.hasobject:
        raise ValueError("it holds a pickle")
    return shape, dtype, 8 + len(header) + math.prod(shape) * dtype.itemsize
