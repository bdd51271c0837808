"""How long a sample, or a prefix of it, will be in codec frames."""

from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc

from shardwriter.audio.stretch import stretched_lengths
from shardwriter.format.manifest import CodecInfo
from stream.catalog.table import Arrays, Table, narrow
from stream.plan.arrays import Floats, Ints, Mask
from stream.recipes.transforms.chain import resampled_lengths


def coded_lengths(table: Table, rows: Ints, speeds: Floats, prefixes: Ints) -> tuple[Ints, Floats]:
    """Frames and seconds: as stored at speed 1, and else as the codec will make them.

    `prefixes` keeps each sample to its first so many stored frames.
    """
    codec = table.codec
    assert codec is not None
    frames, seconds = table.frames(rows), table.seconds(rows)
    seconds = np.where(prefixes < frames, prefixes / codec.frame_rate, seconds)
    frames = np.minimum(prefixes, frames)
    if (changed := np.flatnonzero(speeds != 1)).size:
        rate, hop = codec.sample_rate or 0, codec.hop_length or 0
        samples = np.minimum(resampled_lengths(table, rows[changed], rate), frames[changed] * hop)
        frames[changed], seconds[changed] = stretched_frames(codec, samples, speeds[changed])
    return frames, seconds


def stretched_frames(codec: CodecInfo, samples: Ints, speeds: Floats) -> tuple[Ints, Floats]:
    """The frames and seconds that so many samples at the codec's rate become."""
    stretched = stretched_lengths(samples, speeds)
    return -(-stretched // (codec.hop_length or 0)), stretched / (codec.sample_rate or 0)


def word_ends(table: Table) -> Arrays | None:
    """Sample r's word ends are the places offsets[r] up to offsets[r + 1] of `frames` and `phonemes`."""
    field, codec = f"{table.phonemes_column}.word_ends", table.codec
    if codec is None or not table.has(field):
        return None

    def build() -> Arrays:
        counts, frames, phonemes = [np.zeros(1, np.int64)], [], []
        for piece in table.pieces(field):
            ends = pc.list_flatten(piece)
            counts.append(pc.list_value_length(piece).fill_null(0).to_numpy())
            frames.append(narrow(np.floor(codec.frame_rate * ends.field("seconds").to_numpy())))
            phonemes.append(narrow(ends.field("phonemes").to_numpy()))
        offsets = np.cumsum(np.concatenate(counts))
        return {"offsets": offsets, "frames": np.concatenate(frames), "phonemes": np.concatenate(phonemes)}

    return table.derive(field, build)


def first_true(starts: Ints, stops: Ints, test: Callable[[Ints, Ints], Mask]) -> Ints:
    """For each range, the place from which `test(ranges, places)` holds, by bisection; else its stop."""
    low, high = starts.copy(), stops.copy()
    while (open_ := np.flatnonzero(low < high)).size:
        middle = (low[open_] + high[open_]) // 2
        holds = test(open_, middle)
        high[open_[holds]], low[open_[~holds]] = middle[holds], middle[~holds] + 1
    return low
