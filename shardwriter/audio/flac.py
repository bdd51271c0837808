"""A decoder for mono FLAC (RFC 9639), compiled with numba. benchmarks/stretch_speed.py compares it with soundfile.

It gains its speed by reading each residual and predicting its sample in one loop, and by leaving out the frames'
checksums, which the member's own makes redundant. Whatever it doesn't recognise is left to soundfile.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba import types, uint64
from numba.extending import intrinsic
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Samples = NDArray[np.int64]

_FAILED = -1
_MAX_BLOCK = 65_536
_MAX_ORDER = 32
# Beyond this, a header's claim isn't trusted with an allocation.
_MAX_SAMPLES = 1 << 28
_FIXED_PREDICTORS = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [2, -1, 0, 0], [3, -3, 1, 0], [4, -6, 4, -1]])

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic
# Without reference counting, which would cost more than these functions' work.
_uncounted: Callable[[Callable[..., Any]], Callable[..., Any]] = cast("Any", numba.njit)(cache=True, _nrt=False)


def decode_flac(data: bytes | memoryview) -> tuple[NDArray[np.float32], int] | None:
    if len(data) < 42 or data[:4] != b"fLaC":
        return None
    facts = int.from_bytes(data[18:26])
    rate, channels, bits, length = facts >> 44, (facts >> 41 & 7) + 1, (facts >> 36 & 31) + 1, facts & (2**36 - 1)
    if channels != 1 or bits not in (16, 24) or not 0 < length <= _MAX_SAMPLES:
        return None
    start, last = 4, False
    while not last and start < len(data):
        last = data[start] >= 128
        start += 4 + int.from_bytes(data[start + 1 : start + 4])
    wave = np.empty(length, np.float32)
    padded = np.frombuffer(bytes(data) + bytes(8), np.uint8)
    return (wave, rate) if _decode_frames(padded, 8 * start, bits, wave) else None


@_intrinsic
def _load_big_endian(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], arguments[0].type.as_pointer())
        return builder.bswap(builder.load(pointer, align=1))

    return types.uint64(types.uint64), generate


@_intrinsic
def _leading_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], context.get_constant(types.boolean, False))

    return types.int64(types.uint64), generate


@_uncounted
def _peek(data: Bytes, bit: int) -> Any:
    """At least 57 bits from `bit` on, at the top of a word. Past the end it reads the padding, never beyond."""
    return _load_big_endian(data.ctypes.data + uint64(min(bit >> 3, len(data) - 8))) << uint64(bit & 7)


@_uncounted
def _unsigned(data: Bytes, bit: int, count: int) -> Any:
    return np.int64(_peek(data, bit) >> uint64(1) >> uint64(63 - count))


@_uncounted
def _signed(data: Bytes, bit: int, count: int) -> Any:
    return np.int64(_peek(data, bit)) >> (64 - count) if count else 0


@numba.njit(cache=True, nogil=True)
def _decode_frames(data: Bytes, bit: int, bits: int, wave: NDArray[np.float32]) -> bool:
    # Zeros lie before the block, so that a predictor of any order may look back from its first sample.
    block, weights = np.zeros(_MAX_ORDER + _MAX_BLOCK, np.int64), np.zeros(_MAX_ORDER, np.int64)
    done = 0
    while done < len(wave):
        header = _unsigned(data, bit, 32)
        size_code, rate_code = header >> 12 & 15, header >> 8 & 15
        if header >> 17 != 0x7FFC or size_code == 0 or header >> 4 & 15:
            return False
        bit += 32 + 8 * max(_leading_zeros(~_peek(data, bit + 32)), 1)  # The frame's number, coded like UTF-8.
        if size_code in (6, 7):
            size = _unsigned(data, bit, 8 * (size_code - 5)) + 1
            bit += 8 * (size_code - 5)
        else:
            size = 192 if size_code == 1 else (144 if size_code < 6 else 1) << size_code
        bit += 8 + (0 if rate_code < 12 else 8 if rate_code == 12 else 16)

        kind, wasted = _unsigned(data, bit, 7), 0
        if _unsigned(data, bit + 7, 1):
            wasted = _leading_zeros(_peek(data, bit + 8)) + 1
        if wasted >= bits or done + size > len(wave):
            return False
        bit = _decode_subframe(data, bit + 8 + wasted, kind, bits - wasted, block[: _MAX_ORDER + size], weights)
        if bit == _FAILED or bit > 8 * (len(data) - 8):
            return False
        scale, source, target = np.float32(2.0 ** (1 + wasted - bits)), block[_MAX_ORDER:], wave[done : done + size]
        for n in range(size):
            target[n] = np.float32(np.int32(source[n])) * scale
        bit, done = (bit + 7 & ~7) + 16, done + size
    return True


@numba.njit(cache=True)
def _decode_subframe(data: Bytes, bit: int, kind: int, bits: int, block: Samples, weights: Samples) -> Any:
    size = len(block) - _MAX_ORDER
    if kind == 0:
        block[_MAX_ORDER:] = _signed(data, bit, bits)
        return bit + bits
    order = size if kind == 1 else kind - 8 if 8 <= kind <= 12 else kind - 31 if 32 <= kind < 64 else size + 1
    if order > size:
        return _FAILED
    for n in range(order):
        block[_MAX_ORDER + n] = _signed(data, bit + n * bits, bits)
    bit += order * bits
    if kind == 1:
        return bit
    weights[:], shift = 0, 0
    if kind < 32:
        for n in range(4):
            weights[n] = _FIXED_PREDICTORS[order, n]
    else:
        precision, shift = _unsigned(data, bit, 4) + 1, _unsigned(data, bit + 4, 5)
        for n in range(order):
            weights[n] = _signed(data, bit + 9 + n * precision, precision)
        bit += 9 + order * precision
    return _decode_residuals(data, bit, block, weights, order, shift)


@_uncounted
def _decode_residuals(data: Bytes, bit: int, block: Samples, weights: Samples, order: int, shift: int) -> Any:
    size, width, halvings = len(block) - _MAX_ORDER, 4 + _unsigned(data, bit, 2), _unsigned(data, bit + 2, 4)
    part = size >> halvings
    if width > 5 or shift > 15 or part << halvings != size or part < order:
        return _FAILED
    bit, n = bit + 6, _MAX_ORDER + order
    # The latest eight samples and their weights stay in registers. Few encoders look further back.
    a, b, c, d, e, f, g, h = (
        weights[0],
        weights[1],
        weights[2],
        weights[3],
        weights[4],
        weights[5],
        weights[6],
        weights[7],
    )
    s1, s2, s3, s4 = block[n - 1], block[n - 2], block[n - 3], block[n - 4]
    s5, s6, s7, s8 = block[n - 5], block[n - 6], block[n - 7], block[n - 8]
    for end in range(_MAX_ORDER + part, len(block) + 1, part):
        rice, plain_bits = _unsigned(data, bit, width), -1
        bit += width
        if rice == (1 << width) - 1:
            plain_bits, bit = _unsigned(data, bit, 5), bit + 5
        while n < end:
            word = _peek(data, bit)
            zeros = _leading_zeros(word)
            if plain_bits >= 0:
                residual, bit = _signed(data, bit, plain_bits), bit + plain_bits
            else:
                if zeros + rice < 57:
                    folded = np.int64(word >> uint64(63 - zeros - rice)) + (zeros - 1 << rice)
                else:
                    zeros = 0
                    while not _unsigned(data, bit + zeros, 1):
                        zeros += 1
                        if bit + zeros > 8 * len(data):
                            return _FAILED
                    folded = zeros << rice | _unsigned(data, bit + zeros + 1, rice)
                residual, bit = folded >> 1 ^ -(folded & 1), bit + zeros + rice + 1
            total = h * s8 + g * s7 + f * s6 + e * s5 + d * s4 + c * s3 + b * s2
            tap = 8
            while tap < order:
                total += weights[uint64(tap)] * block[uint64(n - 1 - tap)]
                tap += 1
            s1, s2, s3, s4, s5, s6, s7, s8 = residual + (total + a * s1 >> shift), s1, s2, s3, s4, s5, s6, s7
            block[uint64(n)] = s1
            n += 1
    return bit
