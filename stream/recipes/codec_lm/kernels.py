"""The loops over a batch's items. A slice is taken before each inner loop, which lets it run on vectors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.simd.vectors import compiled, fill
from stream.plan.arrays import Ints

Array = NDArray[Any]


@compiled
def measure_texts(
    prompt_bounds: Ints, prompts: Ints, targets: Ints, before: int, between: int, after: int, lens: Ints, starts: Ints
) -> int:
    """From the ids' offsets and the marks' counts: each text's length and its target's start. Gives the longest."""
    longest = 0
    for item in range(len(lens)):
        prompt = prompts[item + 1] - prompts[item]
        starts[item] = before + prompt + between if prompt_bounds[item, 0] < prompt_bounds[item, 1] else 0
        lens[item] = max(starts[item], before) + targets[item + 1] - targets[item] + after
        longest = max(longest, lens[item])
    return longest


@compiled
def join_texts(
    prompts: Ints,
    prompt_offsets: Ints,
    targets: Ints,
    offsets: Ints,
    bos: Ints,
    sep: Ints,
    eos: Ints,
    starts: Ints,
    pad: int,
    x: Ints,
) -> None:
    for item in range(len(x)):
        row = x[item]
        end = _put(row, 0, bos)
        prompt = prompts[prompt_offsets[item] : prompt_offsets[item + 1]]
        if starts[item]:
            end = _put(row, _put(row, end, prompt), sep)
        end = _put(row, end, targets[offsets[item] : offsets[item + 1]])
        end = _put(row, end, eos)
        fill(row[end:], pad)


@compiled
def join_codes(
    buffer: NDArray[np.uint8],
    values: Array,
    prompts: Ints,
    targets: Ints,
    stored_codebooks: Ints,
    prompt_frames: Ints,
    starts: Ints,
    pad: int,
    sep: Ints,
    y: Array,
) -> int:
    """Gives the first item whose member is malformed, or else -1.

    `values` is the buffer as the stored type. `stored_codebooks` has a number for each item, or one for all.
    """
    for item in range(len(y)):
        rows, start, size = stored_codebooks[item % len(stored_codebooks)], starts[item], values.itemsize
        first_of_prompt, prompt_length = _find_array(buffer, prompts[item, 0], prompts[item, 1], rows, size)
        first, length = _find_array(buffer, targets[item, 0], targets[item, 1], rows, size)
        kept = min(prompt_length, prompt_frames[item])
        if min(kept, length, start) < 0 or max(kept, start + length) > y.shape[2] or rows < y.shape[1]:
            return item
        for codebook in range(y.shape[1]):
            row, place = y[item, codebook], first_of_prompt + codebook * prompt_length
            _put(row, 0, values[place : place + kept])
            if start:
                fill(row[kept:start], pad)
                _put(row, start - 1, sep)
            place = first + codebook * length
            end = _put(row, start, values[place : place + length])
            fill(row[end:], pad)
    return -1


@compiled
def mark_padding(lengths: Ints, mask: NDArray[np.uint8]) -> None:
    for item in range(len(mask)):
        row, length = mask[item], lengths[item]
        fill(row[:length], 0)
        fill(row[length:], 1)


@compiled
def _find_array(buffer: NDArray[np.uint8], start: int, stop: int, rows: int, itemsize: int) -> tuple[int, int]:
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
def _put(row: Array, start: int, values: Array) -> int:
    """Gives the place after them."""
    rest = row[start:]
    for n in range(len(values)):
        rest[n] = values[n]
    return start + len(values)
