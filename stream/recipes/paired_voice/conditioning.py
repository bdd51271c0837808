"""Choosing clips in a sample's voice: its stored similar clips, or else its speaker's."""

from collections.abc import Callable, Iterator
from math import gcd

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.audio.resample import resample
from stream.catalog.selection import Selection
from stream.plan.arrays import Ints, Mask
from stream.plan.random import Random
from stream.recipes.base import NO_ROW
from stream.recipes.prompting.candidates import NONE, SortedRows, choose
from stream.recipes.prompting.neighbors import stored_neighbors

# How far the resampler's filter reaches, in samples at the lower rate, with room to spare.
_FILTER_REACH = 256
# For some samples: which of them may use this search, their ranges of places, and the rows at such places.
_Search = tuple[Mask, tuple[Ints, Ints], Callable[[Ints], Ints]]


def choose_clips(selection: Selection, rows: Ints, random: Random, count: int, nearby: bool) -> Ints:
    """[rows, count]: other samples, as different ones as there are. NO_ROW only where there is none."""
    clips = np.full((len(rows), count), NO_ROW)
    searches = list(_searches(selection, rows, nearby))
    for clip in range(count):
        for number, (eligible, (starts, stops), rows_at) in enumerate(searches):
            open_ = np.flatnonzero(eligible & (clips[:, clip] == NO_ROW))

            def fits(asking: Ints, places: Ints, open_: Ints = open_, search: int = number) -> Mask:
                samples, others = open_[asking], searches[search][2](places)
                unused: Mask = (clips[samples] != others[:, None]).all(axis=1)
                return unused & _is_candidate(selection, rows[samples], others)

            places = choose(starts[open_], stops[open_], fits, random[open_], f"clip {clip} {number}")
            clips[open_[places != NONE], clip] = rows_at(places[places != NONE])
    # With too few candidates, those that were found come round again.
    found = np.maximum((clips != NO_ROW).sum(axis=1, keepdims=True), 1)
    return np.take_along_axis(clips, np.arange(count) % found, axis=1)


def _searches(selection: Selection, rows: Ints, nearby: bool) -> Iterator[_Search]:
    table = selection.table
    speakers = table.labels("speaker", rows)
    by_speaker = speakers > 0
    if table.has("neighbors"):
        lists = stored_neighbors(table)
        by_speaker &= ~lists["has_list"][rows]
        ranges = lists["offsets"][rows], lists["offsets"][rows + 1]
        yield lists["has_list"][rows], ranges, lambda places: lists["rows"][places].astype(np.int64)
    if by_speaker.any():
        if nearby:
            runs = np.searchsorted(table.run_starts, rows, side="right")
            yield by_speaker, (table.run_starts[runs - 1], table.run_starts[runs]), lambda places: places
        index = SortedRows.of(selection, "speaker", "nothing", np.zeros_like)
        yield by_speaker, index.between(speakers, np.zeros(1), np.zeros(1)), index.rows


def _is_candidate(selection: Selection, rows: Ints, others: Ints) -> Mask:
    table = selection.table
    listed = stored_neighbors(table)["has_list"][rows] if table.has("neighbors") else np.False_
    good: Mask = selection.allowed[others] & (others != rows) & (table.counts("num_samples", others) > 0)
    good &= table.labels("split", others) == table.labels("split", rows)
    good &= listed | (table.labels("speaker", others) == table.labels("speaker", rows))
    return good


def resampled_part(wave: Wave, rate: int, new_rate: int, start: int, count: int) -> Wave:
    """resample(wave)[start : start + count], to within rounding, at the cost of that part alone."""
    # The part begins where a sample at one rate falls on a sample at the other.
    step, new_step = rate // gcd(rate, new_rate), new_rate // gcd(rate, new_rate)
    reach = _FILTER_REACH * -(-new_rate // rate)
    first, stop = max(start - reach, 0) // new_step, (start + count + reach) // new_step + 1
    return resample(wave[first * step : stop * step], rate, new_rate)[start - first * new_step :][:count]
