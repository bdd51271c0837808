"""A decoder for mono FLAC (RFC 9639), compiled with numba. benchmarks/stretch_speed.py compares it with soundfile.

It gains its speed by reading four residuals from each word, by predicting eight frames at once in the lanes of a
vector, and by leaving out the frames' checksums, which the member's own makes redundant. Whatever it doesn't
recognise is left to soundfile.
"""

from typing import Any

import numpy as np
from numba import types, uint64
from numpy.typing import NDArray

from shardwriter.audio.claims import is_trusted
from shardwriter.simd.vectors import INT32, INT64, Code, Value, Variable, as_intrinsic, compiled, traced, transpose

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int32]

_FAILED = -1
_LANES = 8
_MAX_ORDER = 32
_USUAL_ORDER = 8
# A column of the predictors holds a frame's weights, then these.
_SHIFT, _ORDER, _SIZE, _WASTED = range(_MAX_ORDER, _MAX_ORDER + 4)
_FIXED_PREDICTORS = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [2, -1, 0, 0], [3, -3, 1, 0], [4, -6, 4, -1]])


def decode_flac(data: bytes | memoryview) -> tuple[NDArray[np.float32], int] | None:
    if len(data) < 42 or data[:4] != b"fLaC":
        return None
    facts, largest_frame = int.from_bytes(data[18:26]), int.from_bytes(data[10:12])
    rate, channels, bits, length = facts >> 44, (facts >> 41 & 7) + 1, (facts >> 36 & 31) + 1, facts & (2**36 - 1)
    if channels != 1 or bits not in (16, 24) or not rate or not is_trusted(length, len(data)):
        return None
    start = frames_start(data)
    wave = np.empty(length, np.float32)
    # An odd number of cache lines a frame keeps the eight from competing for one set of the cache.
    frames = np.empty((_LANES, 16 * (largest_frame // 16 + 1 | 1)), np.int32)
    history = np.empty((_MAX_ORDER + frames.shape[1], _LANES), np.int32)
    predictors = np.zeros((_WASTED + 1, _LANES), np.int32)
    padded = np.frombuffer(b"".join((data, bytes(8))), np.uint8)
    return (wave, rate) if _decode_frames(padded, 8 * start, bits, wave, frames, history, predictors) else None


def frames_start(data: bytes | memoryview) -> int:
    """Where the blocks of metadata end."""
    start, last = 4, False
    while not last and start < len(data):
        last = data[start] >= 128
        start += 4 + int.from_bytes(data[start + 1 : start + 4])
    return start


@as_intrinsic
def _load_big_endian(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], arguments[0].type.as_pointer())
        return builder.bswap(builder.load(pointer, align=1))

    return types.uint64(types.uint64), generate


@as_intrinsic
def _leading_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], context.get_constant(types.boolean, False))

    return types.int64(types.uint64), generate


@compiled
def _peek(data: Bytes, bit: int) -> Any:
    """At least 57 bits from `bit` on, at the top of a word. Past the end it reads the padding, never beyond."""
    return _load_big_endian(data.ctypes.data + uint64(min(bit >> 3, len(data) - 8))) << uint64(bit & 7)


@compiled
def _unsigned(data: Bytes, bit: int, count: int) -> Any:
    return np.int64(_peek(data, bit) >> uint64(1) >> uint64(63 - count))


@compiled
def _signed(data: Bytes, bit: int, count: int) -> Any:
    return np.int64(_peek(data, bit)) >> (64 - count) if count else 0


@compiled
def _fold(residual: int) -> int:
    """As a Rice code holds it: 0, -1, 1, -2 become 0, 1, 2, 3."""
    return residual << 1 ^ residual >> 63


@compiled
def _decode_frames(data: Bytes, bit: int, bits: int, wave: NDArray[np.float32], *scratch: Integers) -> bool:
    frames, history, predictors = scratch
    read = written = 0
    while read < len(wave):
        count = longest = order = gain = 0
        while count < _LANES and read < len(wave):
            predictor = predictors[:, count]
            bit = _read_frame(data, bit, bits, frames[count], predictor)
            read += predictor[_SIZE]
            if bit == _FAILED or read > len(wave):
                return False
            weight = 0
            for tap in range(predictor[_ORDER]):
                weight += abs(predictor[tap])
            longest, order, gain = max(longest, predictor[_SIZE]), max(order, predictor[_ORDER]), max(gain, weight)
            count += 1
        _predict(frames, frames.shape[1], longest, history, predictors, order, gain << bits >> 32)
        for lane in range(count):
            scale = np.float32(1 << predictors[_WASTED, lane]) / np.float32(1 << bits - 1)
            source, target = frames[lane], wave[written : written + predictors[_SIZE, lane]]
            for n in range(len(target)):
                target[n] = np.float32(source[n]) * scale
            written += len(target)
    return True


@compiled
def _read_frame(data: Bytes, bit: int, bits: int, frame: Integers, predictor: Integers) -> Any:
    """Fill in the frame's folded residuals and its predictor, and give the next frame's place."""
    header = _unsigned(data, bit, 32)
    size_code, rate_code = header >> 12 & 15, header >> 8 & 15
    if header >> 17 != 0x7FFC or size_code == 0 or header >> 4 & 15:
        return _FAILED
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
    if wasted >= bits or size > len(frame):
        return _FAILED
    for n in range(_SIZE):
        predictor[n] = 0
    predictor[_SIZE], predictor[_WASTED] = size, wasted
    bit = _read_subframe(data, bit + 8 + wasted, kind, bits - wasted, frame[:size], predictor)
    return _FAILED if bit == _FAILED or bit > 8 * (len(data) - 8) else (bit + 7 & ~7) + 16


@compiled
def _read_subframe(data: Bytes, bit: int, kind: int, bits: int, frame: Integers, predictor: Integers) -> Any:
    if kind < 2:  # One sample for the whole frame, or every sample as it is.
        for n in range(len(frame)):
            frame[n] = _fold(_signed(data, bit + kind * n * bits, bits))
        return bit + bits * (len(frame) if kind else 1)
    order = kind - 8 if 8 <= kind <= 12 else kind - 31 if 32 <= kind < 64 else len(frame) + 1
    if order > len(frame):
        return _FAILED
    for n in range(order):
        frame[n] = _signed(data, bit + n * bits, bits)
    bit, shift = bit + order * bits, 0
    if kind < 32:
        for n in range(order):
            predictor[n] = _FIXED_PREDICTORS[order, n]
    else:
        precision, shift = _unsigned(data, bit, 4) + 1, _unsigned(data, bit + 4, 5)
        for n in range(order):
            predictor[n] = _signed(data, bit + 9 + n * precision, precision)
        bit += 9 + order * precision
    predictor[_SHIFT], predictor[_ORDER] = shift, order
    # The first samples become the residuals that would give them after silence, so all lanes start alike.
    for n in range(order - 1, -1, -1):
        total = 0
        for tap in range(n):
            total += np.int64(predictor[tap]) * frame[n - 1 - tap]
        frame[n] = _fold(np.int64(np.int32(frame[n] - (total >> shift))))
    return _FAILED if shift > 15 else _read_residuals(data, bit, frame, order)


@compiled
def _read_residuals(data: Bytes, bit: int, frame: Integers, order: int) -> Any:
    width, halvings = 4 + _unsigned(data, bit, 2), _unsigned(data, bit + 2, 4)
    part = len(frame) >> halvings
    if width > 5 or part << halvings != len(frame) or part < order:
        return _FAILED
    bit, n = bit + 6, order
    for end in range(part, len(frame) + 1, part):
        rice, bit = _unsigned(data, bit, width), bit + width
        if rice == (1 << width) - 1:
            plain_bits, bit = _unsigned(data, bit, 5), bit + 5
            while n < end:
                frame[n], bit, n = _fold(_signed(data, bit, plain_bits)), bit + plain_bits, n + 1
        while n < end:
            word = _peek(data, bit)
            while n + 4 <= end and rice < 12:
                following, rest, used = _peek(data, bit + 56), word, 4 * rice + 4
                for step in range(4):
                    zeros = _leading_zeros(rest)
                    rest <<= uint64(zeros & 63)
                    frame[uint64(n + step)] = np.int64(rest >> uint64(63 - rice)) + (zeros - 1 << rice)
                    rest, used = rest << uint64(rice + 1), used + zeros
                if used > 56:
                    break
                word, bit, n = rest | following >> uint64(56 - used), bit + used, n + 4
            if n < end:
                zeros = _leading_zeros(word)
                if zeros + rice < 56:
                    frame[uint64(n)] = np.int64(word >> uint64(63 - zeros - rice)) + (zeros - 1 << rice)
                else:
                    zeros = 0
                    while not _unsigned(data, bit + zeros, 1):
                        zeros += 1
                        if bit + zeros > 8 * len(data):
                            return _FAILED
                    frame[uint64(n)] = zeros << rice | _unsigned(data, bit + zeros + 1, rice)
                bit, n = bit + zeros + rice + 1, n + 1
    return bit


@traced
def _predict(code: Code, frames: Value, stride: Value, size: Value, history: Value, *predicting: Value) -> None:
    """Turn eight frames' residuals into samples. Sums take 64 bits only where 32 could overflow."""
    predictors, order, overflow = predicting
    silence = code.constant([0] * _LANES, INT32)
    for earlier in code.range(0, _MAX_ORDER):
        history[earlier * _LANES] = silence
    for kind, is_needed in ((INT32, overflow.equals(0)), (INT64, overflow > 0)):
        with code.when(is_needed):
            weights = [predictors.load(tap * _LANES, _LANES).cast("sext", kind) for tap in range(_USUAL_ORDER)]
            shift, latest = predictors.load(_SHIFT * _LANES, _LANES).cast("sext", kind), Variable(silence)
            for start in code.range(0, size, _LANES):
                block = history.at((start + _MAX_ORDER) * _LANES)
                for n, row in enumerate(transpose([frames.load(stride * k + start, _LANES) for k in range(_LANES)])):
                    block[n * _LANES] = row.shift_in_zeros(1) ^ -(row & 1)
                for place in code.range(0, _LANES * _LANES, _LANES):
                    total = Variable(silence.cast("sext", kind))
                    for tap in code.range(_USUAL_ORDER * _LANES, order * _LANES, _LANES):
                        sample = block.load(place - tap - _LANES, _LANES).cast("sext", kind)
                        total.set(total + predictors.load(tap, _LANES).cast("sext", kind) * sample)
                    for back in range(_USUAL_ORDER, 0, -1):
                        sample = block.load(place - back * _LANES, _LANES) if back > 1 else latest
                        total.set(total + weights[back - 1] * sample.cast("sext", kind))
                    latest.set(block.load(place, _LANES) + (total >> shift).cast("trunc", INT32))
                    block[place] = latest
            for start in code.range(0, size, _LANES):
                block = history.at((start + _MAX_ORDER) * _LANES)
                for k, row in enumerate(transpose([block.load(n * _LANES, _LANES) for n in range(_LANES)])):
                    frames[stride * k + start] = row
