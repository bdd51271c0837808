"""Choosing a prompt for each target: another utterance of its speaker that fits beside it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from stream.catalog.selection import Selection
from stream.catalog.table import Arrays
from stream.plan.arrays import Floats, Ints, Mask, expand_ranges
from stream.recipes.base import NO_ROW
from stream.recipes.prompting.candidates import NONE, Search, SortedRows, bounded_groups, choose, search_all
from stream.recipes.prompting.lengths import coded_lengths, first_true
from stream.recipes.prompting.neighbors import start_times, stored_neighbors
from stream.recipes.prompting.rules import PromptRules, Targets
from stream.recipes.prompting.search import PromptSearch

# Spans that merely touch can seem to overlap once they are rounded to samples.
_TOUCHING_SECONDS = 0.001


@dataclass(frozen=True)
class Prompts:
    """Each takes the first `stored_frames` and `phonemes` of its row, and lasts `frames` at its speed."""

    rows: Ints
    speeds: Floats
    stored_frames: Ints
    phonemes: Ints
    frames: Ints

    @classmethod
    def none(cls, count: int) -> "Prompts":
        stored_frames, phonemes, frames = np.zeros((3, count), np.int64)
        return cls(np.full(count, NO_ROW), np.ones(count), stored_frames, phonemes, frames)

    def fill(self, places: Ints, others: "Prompts") -> None:
        for field in fields(self):
            getattr(self, field.name)[places] = getattr(others, field.name)


class PromptChooser:
    def __init__(self, selection: Selection, rules: PromptRules) -> None:
        self._selection, self._table, self._rules = selection, selection.table, rules

    def __call__(self, targets: Targets) -> Prompts:
        rows = self._rows(targets)
        # A prompt without its stretch is better than none.
        again = np.flatnonzero((rows == NO_ROW) & (targets.speeds != 1))
        targets = replace(targets, speeds=np.where(rows == NO_ROW, 1, targets.speeds))
        rows[again] = self._rows(targets[again])
        given = np.flatnonzero(rows != NO_ROW)
        prompts = Prompts.none(len(rows))
        prompts.fill(given, self._cut(targets[given], rows[given]))
        return prompts

    def _cut(self, targets: Targets, rows: Ints) -> Prompts:
        """The whole of each row, or a prefix that ends with a random one of its words that fit."""
        table = self._table
        stored_frames, phonemes = table.frames(rows), self._rules.phoneme_counts(table, rows)
        if ends := self._rules.word_ends(table):
            first, stop = self._fitting_ends(targets, rows, ends)
            aligned = np.flatnonzero(stop > first)
            places = first[aligned] + targets.random[aligned].below("word end", (stop - first)[aligned])
            stored_frames[aligned], phonemes[aligned] = ends["frames"][places], ends["phonemes"][places]
        frames = coded_lengths(table, rows, targets.speeds, stored_frames)[0]
        return Prompts(rows, targets.speeds, np.minimum(stored_frames, table.frames(rows)), phonemes, frames)

    def _fitting_ends(self, targets: Targets, rows: Ints, ends: Arrays) -> tuple[Ints, Ints]:
        def faults(own: Ints, places: Ints) -> tuple[Mask, Mask]:
            return self._too_short_or_long(targets[own], rows[own], ends["frames"][places], ends["phonemes"][places])

        stops = ends["offsets"][rows + 1]
        first = first_true(ends["offsets"][rows], stops, lambda own, places: ~faults(own, places)[0])
        return first, first_true(first, stops, lambda own, places: faults(own, places)[1])

    def _too_short_or_long(self, targets: Targets, rows: Ints, prefixes: Ints, phonemes: Ints) -> tuple[Mask, Mask]:
        # A sample that the filters leave out may have no audio to stretch.
        speeds = np.where(self._selection.allowed[rows], targets.speeds, 1)
        frames, seconds = coded_lengths(self._table, rows, speeds, prefixes.astype(np.int64))
        too_long = self._rules.too_long(seconds, self._rules.has_word_ends(self._table, rows))
        too_long |= (frames > targets.frames) | (phonemes > targets.phonemes)
        return self._rules.too_short(frames, seconds) | (phonemes == 0), too_long

    def _rows(self, targets: Targets) -> Ints:
        """Each target's prompt, or NO_ROW if no candidate fits."""
        table = self._table
        prompts = np.full(len(targets.rows), NO_ROW)
        listed = stored_neighbors(table)["has_list"][targets.rows] if table.has("neighbors") else np.False_
        # Where nothing says who speaks, as in recordings that were cut at pauses, a distance that was given decides.
        by_distance = self._rules.distance is not None and not (table.has("speaker") or table.has("neighbors"))
        by_speaker = ~listed & ((table.labels("speaker", targets.rows) > 0) | by_distance) & (targets.frames > 0)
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
        name = "frames" if self._rules.whole else "shortest prompt"
        index = SortedRows.of(self._selection, "speaker", name, self._shortest_prompts)
        # A little wide, since stored frames only approximate the audio's length. `_fits` decides.
        low = (0 if self._rules.word_ends(self._table) else self._rules.seconds[0]) * rate * targets.speeds * 0.97 - 3
        high = np.minimum(self._rules.seconds[1] * rate, targets.frames) * targets.speeds * 1.03 + 3
        starts, stops = index.between(self._table.labels("speaker", targets.rows), low, high)

        def quick(samples: Ints, draws: Floats) -> Ints:
            search, places = PromptSearch(self._selection, self._rules, index), np.empty_like(samples)
            for group, barred in self._barred(targets.rows[samples]):
                own = samples[group]
                places[group] = search(targets[own], (starts[own], stops[own]), barred, draws[group])
            return places

        return self._from_sorted(targets, index, (starts, stops), quick)

    def _barred(self, rows: Ints) -> Iterator[tuple[Ints, tuple[Ints, Ints]]]:
        """Groups of the rows, with pairs of one in the group and a row that is that one itself or overlaps it."""
        table = self._table
        if not table.has("start"):
            yield np.arange(len(rows)), (np.arange(len(rows)), rows)
            return
        index, times = self._by_time(), table.numbers("start")
        starts, stops = self._around(rows, 0, self._longest_seconds())
        counts = (stops - starts) * ((table.labels("recording", rows) > 0) & ~np.isnan(times[rows]))
        for group in bounded_groups(counts):
            own = np.arange(len(group))
            owners, others = own.repeat(counts[group]), index.rows(expand_ranges(starts[group], counts[group]))
            overlap = self._overlap(rows[group][owners], others)
            yield group, (np.append(own, owners[overlap]), np.append(rows[group], others[overlap]))

    def _shortest_prompts(self, rows: Ints) -> Ints:
        ends = self._rules.word_ends(self._table)
        return self._table.frames(rows) * (ends["offsets"][rows + 1] == ends["offsets"][rows] if ends else 1)

    def _from_recording(self, targets: Targets) -> Ints:
        table, distance = self._table, self._rules.distance
        assert distance is not None
        index = self._by_time()
        # The gap is measured to a candidate's end, and a long one can give a short prefix.
        longest = self._longest_seconds() if self._rules.word_ends(table) else self._rules.seconds[1] * targets.speeds
        starts, stops = self._around(targets.rows, distance, longest)

        def quick(samples: Ints, draws: Floats) -> Ints:
            """With no cap on a prompt, a range goes back to the recording's start. No clip reaches that far."""
            near = np.maximum(
                starts[samples], self._around(targets.rows[samples], distance, self._longest_seconds())[0]
            )

            def fits(own: Ints, places: Ints) -> Mask:
                return self._fits_speaker(targets[samples[own]], index.rows(places))

            return search_all(near, stops[samples], fits, draws)

        return self._from_sorted(targets, index, (starts, stops), quick)

    def _by_time(self) -> SortedRows:
        starts = start_times(self._table)
        return SortedRows.of(self._selection, "recording", "start", lambda rows: np.nan_to_num(starts[rows]))

    def _around(self, rows: Ints, distance: float, longest: Floats | float) -> tuple[Ints, Ints]:
        """Ranges of `_by_time` that hold all clips of up to `longest` seconds within `distance` of each row."""
        table = self._table
        times = np.nan_to_num(start_times(table)[rows])
        low, high = times - distance - longest - 1, times + table.seconds(rows) + distance + 1
        return self._by_time().between(table.labels("recording", rows), low, high)

    def _longest_seconds(self) -> float:
        table = self._table
        longest = table.derive(
            "longest", lambda: {"of pieces": np.array([table.seconds(r).max() for r in table.row_pieces()])}
        )
        return float(longest["of pieces"].max())

    def _from_sorted(self, targets: Targets, index: SortedRows, ranges: tuple[Ints, Ints], quick: Search) -> Ints:
        def fits(asking: Targets, places: Ints) -> Mask:
            return self._fits_speaker(asking, index.rows(places))

        return _search(targets, ranges, index.rows, fits, "prompt", quick)

    def _fits_speaker(self, targets: Targets, rows: Ints) -> Mask:
        table = self._table
        good: Mask = self._fits(targets, rows) & (
            table.labels("speaker", rows) == table.labels("speaker", targets.rows)
        )
        if self._rules.distance is not None:
            good &= self._gaps(start_times(table), targets.rows, rows) <= self._rules.distance
        return good

    def _fits(self, targets: Targets, rows: Ints) -> Mask:
        table = self._table
        too_short, too_long = self._too_short_or_long(
            targets, rows, table.frames(rows), self._rules.phoneme_counts(table, rows)
        )
        good = ~too_short & ~too_long
        if ends := self._rules.word_ends(table):
            first, stop = self._fitting_ends(targets, rows, ends)
            good = np.where(ends["offsets"][rows + 1] > ends["offsets"][rows], stop > first, good)
        good &= self._selection.allowed[rows] & (rows != targets.rows)
        if table.has("split"):
            good &= table.labels("split", rows) == table.labels("split", targets.rows)
        if table.has("start"):
            good &= ~self._overlap(targets.rows, rows)
        return np.asarray(good, bool)

    def _overlap(self, ones: Ints, others: Ints) -> Mask:
        return self._gaps(self._table.numbers("start"), ones, others) < -_TOUCHING_SECONDS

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
    quick: Search | None = None,
) -> Ints:
    places = choose(*ranges, lambda asking, places: fits(targets[asking], places), targets.random, name, quick)
    prompts = np.full(len(places), NO_ROW)
    prompts[places != NONE] = rows_at(places[places != NONE])
    return prompts
