"""Ogg Opus (RFC 7845) through the system's libopus, with the walk over its packets compiled.

It takes only the plain case: one stream of one or two channels that starts at time 0, with no gain and no gap. The
pages' checksums are left out, since the member's own makes them redundant.
"""

import struct
from ctypes import CDLL, c_int, c_void_p, cast
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from shardwriter.audio.claims import is_trusted
from shardwriter.audio.system import system_library
from shardwriter.simd.vectors import INT32, as_intrinsic, compiled, copy

Bytes = NDArray[np.uint8]

_FAILED = -1
# Times in a file are in samples at this rate. A packet lasts at most 120 ms.
_FULL_RATE, _LONGEST_PACKET = 48_000, 5760
# libsndfile decodes at the least of these that holds the source's rate, and datasets record that one.
_LOWER_RATES = (8000, 12_000, 16_000, 24_000)
_PAGE_HEADER, _LARGEST_PAGE, _LAST_PAGE = 27, 65_307, 4
_CAPTURE = b"OggS"
_CAPTURE_NUMBER = int.from_bytes(_CAPTURE, "little")
# The first page, with its one packet.
_HEAD = struct.Struct("<28x8sBBHIhB")
_HEADER_PACKETS = 2


@cache
def library() -> CDLL | None:
    if opus := system_library("opus"):
        opus.opus_decoder_init.argtypes = c_void_p, c_int, c_int
    return opus


def decode_opus(data: bytes | memoryview) -> tuple[NDArray[np.float32], int] | None:
    """[T, C] and its rate, or None if this is left to soundfile."""
    if len(data) < _HEAD.size:
        return None
    name, version, channels, pre_skip, source_rate, gain, family = _HEAD.unpack_from(data)
    if (name, version, gain, family) != (b"OpusHead", 1, 0, 0) or channels not in (1, 2) or not source_rate:
        return None
    rate = next((rate for rate in _LOWER_RATES if rate >= source_rate), _FULL_RATE)
    last_page = bytes(data[-_LARGEST_PAGE:]).rpartition(_CAPTURE)[2]
    end, step = int.from_bytes(last_page[2:10], "little"), _FULL_RATE // rate
    frames = (end - pre_skip) // step
    if not is_trusted(frames * channels, len(data)) or (opus := library()) is None:
        return None
    state = np.empty(opus.opus_decoder_get_size(channels), np.uint8)
    if opus.opus_decoder_init(state.ctypes.data, rate, channels):
        return None
    samples, packet = np.empty(((end + _LONGEST_PACKET) // step, channels), np.float32), np.empty(len(data), np.uint8)
    function = cast(opus.opus_decode_float, c_void_p).value
    if _decode_pages(function, state, np.frombuffer(data, np.uint8), packet, samples, step) != end:
        return None
    return samples[pre_skip // step :][:frames], rate


@as_intrinsic
def _decode_packet(_: Any, function: Any, state: Any, packet: Any, size: Any, samples: Any, room: Any) -> Any:
    """Calls opus_decode_float by its address, which would keep a kernel from being cached if it were a constant."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(INT32, [pointer, pointer, INT32, pointer, INT32, INT32])
        address, *rest = arguments
        values = [
            (builder.trunc if wanted == INT32 else builder.inttoptr)(value, wanted)
            for value, wanted in zip(rest, kind.args, strict=False)
        ]
        return builder.call(builder.inttoptr(address, kind.as_pointer()), [*values, INT32(0)])

    return types.int32(*[types.int64] * 6), generate


@compiled
def _little_endian(data: Bytes, start: int, count: int) -> int:
    number = 0
    for place in range(count):
        number |= int(np.int64(data[start + place])) << 8 * place
    return number


@compiled
def _decode_pages(function: int, state: Bytes, data: Bytes, packet: Bytes, samples: NDArray[Any], step: int) -> int:
    """Gives the time at which the sound ends. `step` is how many samples at the full rate make one of `samples`."""
    start = pages = packets = size = done = 0
    while start + _PAGE_HEADER <= len(data):
        table, before = start + _PAGE_HEADER, packets
        body = table + data[table - 1]
        is_ours = _little_endian(data, start + 14, 4) == _little_endian(data, 14, 4)
        if _little_endian(data, start, 4) != _CAPTURE_NUMBER or not is_ours or body > len(data):
            return _FAILED
        if _little_endian(data, start + 18, 4) != pages or data[start + 5] & 1 != (size > 0):
            return _FAILED
        for part in data[table:body]:
            if body + part > len(data):
                return _FAILED
            copy(packet[size:], data[body:], part)
            body, size = body + part, size + part
            if part == 255:
                continue
            if packets >= _HEADER_PACKETS:
                if not size:  # libopus would make up sound for a lost packet.
                    return _FAILED
                target, room = samples[done:].ctypes.data, len(samples) - done
                count = _decode_packet(function, state.ctypes.data, packet.ctypes.data, size, target, room)
                if count <= 0:
                    return _FAILED
                done += count
            packets, size = packets + 1, 0
        time = _little_endian(data, start + 6, 8)
        if data[start + 5] & _LAST_PAGE:
            return time if body == len(data) and 0 <= time <= done * step else _FAILED
        if packets > max(before, _HEADER_PACKETS) and time != done * step:
            return _FAILED
        start, pages = body, pages + 1
    return _FAILED
