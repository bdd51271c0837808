"""Per-frame CTC ids, in which 0 is the blank: their runs, and their stretch."""

import numpy as np

from stream.plan.arrays import Ints
from stream.recipes.transforms.chain import Timeline


def ctc_runs(ids: Ints) -> tuple[Ints, Ints, Ints]:
    """For each run of one id other than the blank: that id, the run's length, and the blanks just before it."""
    values, ends = _runs(ids)
    lengths = ends.copy()
    lengths[1:] -= ends[:-1]
    blanks = np.zeros_like(lengths)
    blanks[1:] = lengths[:-1] * (values[:-1] == 0)
    spoken = values != 0
    return values[spoken], lengths[spoken], blanks[spoken]


def stretch_ctc(ids: Ints, speed: float) -> Ints:
    """round(len / speed) frames, with each run's end moved in proportion.

    Picking the nearest frames would lose short runs, and so letters. Here every letter keeps a frame, as does the
    blank within a double letter, wherever there are frames enough.
    """
    if speed == 1 or not len(ids):
        return ids
    values, ends = _runs(ids)
    frames = max(round(len(ids) / speed), 1)
    needed = values != 0
    needed[1:-1] |= values[:-2] == values[2:]
    least = np.cumsum(needed)
    ends = np.minimum(np.rint(ends / speed).astype(np.int64), frames)
    ends[-1] = frames
    if least[-1] <= frames:
        ends = least + np.maximum.accumulate(np.clip(ends - least, 0, frames - least[-1]))
    return np.repeat(values, np.diff(ends, prepend=0))


def move_ctc(ids: Ints, timeline: Timeline, frames_a_sample: float) -> Ints:
    """Less the frames that transforms cut off, and after blanks where they pad in front."""
    if timeline == Timeline():
        return ids
    start, first, stop = (round(min(samples * frames_a_sample, len(ids))) for samples in timeline)
    return np.pad(ids[first:stop], (first - start, 0))


def _runs(ids: Ints) -> tuple[Ints, Ints]:
    """Each run's id, and where it ends."""
    is_last = np.ones(len(ids), bool)
    is_last[:-1] = ids[1:] != ids[:-1]
    return ids[is_last], np.flatnonzero(is_last) + 1
