"""The loops over a batch's items. A slice is taken before each inner loop, which lets it run on vectors."""

import numpy as np
from numpy.typing import NDArray

from shardwriter.simd.vectors import compiled, fill
from stream.plan.arrays import Ints
from stream.recipes.prompting.kernels import Array, find_array, put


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
        end = put(row, 0, bos)
        prompt = prompts[prompt_offsets[item] : prompt_offsets[item + 1]]
        if starts[item]:
            end = put(row, put(row, end, prompt), sep)
        end = put(row, end, targets[offsets[item] : offsets[item + 1]])
        end = put(row, end, eos)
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
        first_of_prompt, prompt_length = find_array(buffer, prompts[item, 0], prompts[item, 1], rows, size)
        first, length = find_array(buffer, targets[item, 0], targets[item, 1], rows, size)
        kept = min(prompt_length, prompt_frames[item])
        if min(kept, length, start) < 0 or max(kept, start + length) > y.shape[2] or rows < y.shape[1]:
            return item
        for codebook in range(y.shape[1]):
            row, place = y[item, codebook], first_of_prompt + codebook * prompt_length
            put(row, 0, values[place : place + kept])
            if start:
                fill(row[kept:start], pad)
                put(row, start - 1, sep)
            place = first + codebook * length
            end = put(row, start, values[place : place + length])
            fill(row[end:], pad)
    return -1


@compiled
def mark_padding(lengths: Ints, mask: NDArray[np.uint8]) -> None:
    for item in range(len(mask)):
        row, length = mask[item], lengths[item]
        fill(row[:length], 0)
        fill(row[length:], 1)
