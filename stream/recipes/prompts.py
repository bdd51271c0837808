"""Choosing a prompt for each target: another utterance of its speaker that fits beside it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from stream.fetch.selection import Selection
from stream.fetch.table import Arrays, Table
from stream.plan.arrays import Floats, Ints, Mask
from stream.plan.random import Random
from stream.recipes.base import NO_ROW
from stream.recipes.candidates import NONE, SortedRows, choose
from stream.recipes.neighbors import start_times, stored_neighbors
from stream.recipes.speed import samples_at

# Spans that merely touch can seem to overlap once they are rounded to samples.
_TOUCHING_SECONDS = 0.001


def coded_lengths(table: Table, rows: Ints, speeds: Floats) -> tuple[Ints, Floats]:
    """Frames and seconds at these speeds: as stored at speed 1, and else as the codec will make them."""
    frames, seconds = table.frames(rows), table.seconds(rows)
    if (changed := np.flatnonzero(speeds != 1)).size:
        codec = table.codec
        assert codec and codec.sample_rate and codec.hop_length  # noqa: PT018 - the recipe's check ensures it
        samples = samples_at(table, rows[changed], codec.sample_rate, speeds[changed])
        frames[changed], seconds[changed] = -(-samples // codec.hop_length), samples / codec.sample_rate
    return frames, seconds


@dataclass(frozen=True)
class PromptRules:
    seconds: tuple[float, float]
    distance: float | None
    nearby: bool


@dataclass(frozen=True)
class Targets:
    """Samples that want a prompt, each with the prompt's speed and the room that is left for it."""

    rows: Ints
    random: Random
    speeds: Floats
    frames: Ints
    phonemes: Ints

    def __getitem__(self, chosen: Ints) -> "Targets":
        return Targets(
            self.rows[chosen], self.random[chosen], self.speeds[chosen], self.frames[chosen], self.phonemes[chosen]
        )


class PromptChooser:
    def __init__(self, selection: Selection, rules: PromptRules) -> None:
        self._selection, self._table, self._rules = selection, selection.table, rules

    def __call__(self, targets: Targets) -> Ints:
        """Each target's prompt, or NO_ROW if no candidate fits."""
        table = self._table
        prompts = np.full(len(targets.rows), NO_ROW)
        listed = stored_neighbors(table)["has_list"][targets.rows] if table.has("neighbors") else np.False_
        by_speaker = ~listed & (table.labels("speaker", targets.rows) > 0) & (targets.frames > 0)
        if self._rules.distance is not None:
            by_speaker &= (table.labels("recording", targets.rows) > 0) & ~np.isnan(start_times(table)[targets.rows])
        searches = [
            (listed, self._from_list),
            (by_speaker & self._rules.nearby, self._from_run),
            (by_speaker, self._from_speaker if self._rules.distance is None else self._from_recording),
        ]
        for eligible, search in searches:
            if (open_ := np.flatnonzero(eligible & (prompts == NO_ROW))).size:
                prompts[open_] = search(targets[open_])
        return prompts

    def _from_list(self, targets: Targets) -> Ints:
        lists, distance = stored_neighbors(self._table), self._rules.distance

        def rows_at(places: Ints) -> Ints:
            return lists["rows"][places].astype(np.int64)

        def fits(asking: Targets, places: Ints) -> Mask:
            good = self._fits(asking, rows_at(places))
            if distance is None:
                return good
            stored = lists["distances"][places]
            gaps = np.where(
                np.isnan(stored), self._gaps(start_times(self._table), asking.rows, rows_at(places)), stored
            )
            return good & ~(np.abs(gaps) > distance)

        offsets = lists["offsets"]
        return _search(targets, (offsets[targets.rows], offsets[targets.rows + 1]), rows_at, fits, "listed prompt")

    def _from_run(self, targets: Targets) -> Ints:
        starts = self._table.run_starts
        runs = np.searchsorted(starts, targets.rows, side="right")
        return _search(targets, (starts[runs - 1], starts[runs]), lambda rows: rows, self._fits_speaker, "near prompt")

    def _from_speaker(self, targets: Targets) -> Ints:
        assert self._table.codec is not None
        rate = self._table.codec.frame_rate
        index = self._sorted("speaker", self._table.frames)
        # A little wide, since stored frames only approximate the audio's length. `_fits` decides.
        low = self._rules.seconds[0] * rate * targets.speeds * 0.97 - 3
        high = np.minimum(self._rules.seconds[1] * rate, targets.frames) * targets.speeds * 1.03 + 3
        return self._from_sorted(targets, index, index.between(self._table.labels("speaker", targets.rows), low, high))

    def _from_recording(self, targets: Targets) -> Ints:
        table, distance = self._table, self._rules.distance
        assert distance is not None
        times = start_times(table)
        index = self._sorted("recording", lambda rows: np.nan_to_num(times[rows]).astype(np.int64))
        low = times[targets.rows] - distance - self._rules.seconds[1] * targets.speeds - 1
        high = times[targets.rows] + table.seconds(targets.rows) + distance + 1
        return self._from_sorted(targets, index, index.between(table.labels("recording", targets.rows), low, high))

    def _from_sorted(self, targets: Targets, index: SortedRows, ranges: tuple[Ints, Ints]) -> Ints:
        def fits(asking: Targets, places: Ints) -> Mask:
            return self._fits_speaker(asking, index.rows(places))

        return _search(targets, ranges, index.rows, fits, "prompt")

    def _sorted(self, group: str, values: Callable[[Ints], Ints]) -> SortedRows:
        table, selection = self._table, self._selection

        def pieces() -> Iterator[tuple[Ints, Ints, Ints]]:
            return ((table.labels(group, rows), values(rows), rows) for rows in selection.allowed_pieces())

        def build() -> Arrays:
            groups = max(int(table.labels(group, rows).max()) for rows in table.row_pieces())
            return SortedRows.build(pieces(), len(table), groups)

        return SortedRows.from_arrays(table.derive(f"sorted by {group} {selection.key}", build))

    def _fits_speaker(self, targets: Targets, rows: Ints) -> Mask:
        table = self._table
        good: Mask = self._fits(targets, rows) & (
            table.labels("speaker", rows) == table.labels("speaker", targets.rows)
        )
        if self._rules.distance is not None:
            good &= self._gaps(start_times(table), targets.rows, rows) <= self._rules.distance
        return good

    def _fits(self, targets: Targets, rows: Ints) -> Mask:
        table, (shortest, longest) = self._table, self._rules.seconds
        allowed, phonemes = self._selection.allowed[rows], table.phoneme_counts(rows)
        # A sample that the filters leave out may have no audio to stretch.
        frames, seconds = coded_lengths(table, rows, np.where(allowed, targets.speeds, 1))
        good = allowed & (rows != targets.rows) & (seconds >= shortest) & (seconds <= longest)
        good &= (frames > 0) & (frames <= targets.frames) & (phonemes > 0) & (phonemes <= targets.phonemes)
        if table.has("start"):
            good &= ~(self._gaps(table.numbers("start"), targets.rows, rows) < -_TOUCHING_SECONDS)
        return np.asarray(good, bool)

    def _gaps(self, starts: Floats, ones: Ints, others: Ints) -> Floats:
        """Seconds between two utterances, below 0 if they overlap, and NaN unless they share a recording."""
        table = self._table
        recordings = table.labels("recording", ones)
        apart = starts[others] - starts[ones]
        gaps = np.maximum(apart - table.seconds(ones), -apart - table.seconds(others))
        return np.where((recordings > 0) & (recordings == table.labels("recording", others)), gaps, np.nan)


def _search(
    targets: Targets,
    ranges: tuple[Ints, Ints],
    rows_at: Callable[[Ints], Ints],
    fits: Callable[[Targets, Ints], Mask],
    name: str,
) -> Ints:
    places = choose(*ranges, lambda asking, places: fits(targets[asking], places), targets.random, name)
    prompts = np.full(len(places), NO_ROW)
    prompts[places != NONE] = rows_at(places[places != NONE])
    return prompts
