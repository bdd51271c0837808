"""The loops over a batch's items. Its rows lie end to end, and [2, items] arrays have targets and prompts."""

import numpy as np
from numpy.typing import NDArray

from shardwriter.simd.vectors import compiled, fill
from stream.plan.arrays import Ints
from stream.recipes.prompting.kernels import Array, find_array, put

# A step of a program is its kind, whether it has loss, and two numbers: the span of its fixed ids, or whose audio.
NOTHING, FIXED, TEXT, AUDIO = range(4)
SOUND = -1


@compiled
def write_text(
    programs: Ints,
    fixed: Ints,
    texts: NDArray[np.intc],
    text_bytes: Ints,
    starts: Ints,
    lengths: Ints,
    frames: Ints,
    width: int,
    places: Ints,
    ids: Ints,
    labels: Ints,
) -> int:
    """Sets the labels to 0 where there is loss, and notes the audio's `places`. Gives SOUND, or an item that is not
    as long as it should be. `programs` has the steps for an item without a prompt, and with one.
    """
    text = first = 0
    for item in range(len(starts)):
        place, stop = starts[item], starts[item] + lengths[item]
        for step in programs[1 if frames[1, item] else 0]:
            size = step[3] - step[2] if step[0] == FIXED else width * frames[step[2], item] if step[0] == AUDIO else 0
            size = text_bytes[text] // texts.itemsize if step[0] == TEXT else size
            if place + size > min(stop, len(ids)):
                return item
            if step[0] == FIXED:
                put(ids, place, fixed[step[2] : step[3]])
            elif step[0] == TEXT:
                put(ids, place, texts[first : first + size])
                text, first = text + 1, first + size
            elif step[0] == AUDIO:
                places[step[2], item] = place
            if step[1]:
                fill(labels[place : place + size], 0)
            place += size
        if place != stop:
            return item
    return SOUND


@compiled
def write_codes(
    buffer: NDArray[np.uint8],
    stored: Array,
    bounds: Ints,
    stored_codebooks: Ints,
    places: Ints,
    frames: Ints,
    offsets: Ints,
    drops_repeats: bool,
    out: Array,
) -> int:
    """Frame after frame, each code plus its codebook's offset. Gives SOUND, or an item whose member doesn't fit.

    `stored` is the buffer as the stored type. `stored_codebooks` has a number for each item, or one for all.
    """
    count = len(offsets)
    for item in range(len(places)):
        rows, own = stored_codebooks[item % len(stored_codebooks)], out[places[item] :][: count * frames[item]]
        first, length = find_array(buffer, bounds[item, 0], bounds[item, 1], rows, stored.itemsize)
        if length < 0 or rows < count:
            return item
        codes, end = stored[first:], 0
        for frame in range(length):
            if drops_repeats and frame and codes[frame] == codes[frame - 1]:
                continue
            if end + count > len(own):
                return item
            # Unsigned, which saves the test for an index that counts from the end.
            for codebook in range(count):
                own[np.uint64(end + codebook)] = codes[np.uint64(codebook * length + frame)] + offsets[codebook]
            end += count
        if bounds[item, 0] >= 0 and end != len(own):
            return item
    return SOUND


@compiled
def copy_into_labels(ids: Ints, labels: Ints) -> None:
    for n in range(len(ids)):
        labels[n] = labels[n] if labels[n] else ids[n]
