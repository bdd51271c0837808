"""The search for a prompt among a speaker's many clips. It finds what testing every one of them would."""

from collections.abc import Callable

import numpy as np

from stream.catalog.selection import Selection
from stream.catalog.table import Arrays
from stream.plan.arrays import Floats, Ints, Mask, expand_ranges
from stream.recipes.prompting.candidates import NONE, SortedRows
from stream.recipes.prompting.lengths import coded_lengths, first_true, stretched_frames
from stream.recipes.prompting.rules import PromptRules, Targets
from stream.recipes.prompting.shortlist import Holes, Shortlist, pick_outside
from stream.recipes.transforms.chain import resampled_lengths

_MOST_SAMPLES = 2**40
# Speeds are rounded to float32, which can take them a little past their spread.
_SPEED_SLACK = 1e-6


class PromptSearch:
    """A clip fits if the shortest prompt that it can give does, so each is listed by that prompt's size.

    `index` is sorted by speaker, with the aligned clips first and then the others by their frames.
    """

    def __init__(self, selection: Selection, rules: PromptRules, index: SortedRows) -> None:
        self._selection, self._table, self._rules, self._index = selection, selection.table, rules, index

    def __call__(self, targets: Targets, ranges: tuple[Ints, Ints], barred: tuple[Ints, Ints], draws: Floats) -> Ints:
        """Places in the index, or NONE. `barred` pairs targets with rows that are ruled out whatever their size."""
        places = np.full(len(draws), NONE)
        for own, name, entries, search in (
            (targets.speeds == 1, "plain", self._plain_entries, self._plain),
            (targets.speeds != 1, "stretched", self._stretched_entries, self._stretched),
        ):
            if own.any():
                listed = Shortlist(self._table, self._index, f"{name} {self._rules} {self._selection.key}", entries)
                firsts, stops = listed.spans(targets.rows, *ranges)
                places[own] = listed.places(
                    search(listed, targets, firsts, np.where(own, stops, firsts), barred, draws)
                )[own]
        return places

    def _plain(
        self, listed: Shortlist, targets: Targets, firsts: Ints, stops: Ints, barred: tuple[Ints, Ints], draws: Floats
    ) -> Ints:
        frames, phonemes, cut = (listed.arrays[name] for name in ("frames", "phonemes", "cut"))
        fewest_frames, most_phonemes = self._table.derive(
            f"shortlist's bounds {self._rules} {self._selection.key}",
            lambda: {"bounds": np.array([frames.min() if len(frames) else 0, phonemes.max(initial=0)], np.int64)},
        )["bounds"]
        stops = np.where(targets.frames < fewest_frames, firsts, stops)
        # Where only whole clips are on offer and only their frames decide, those that fit come first.
        in_order = (stops > firsts) & (targets.phonemes >= most_phonemes) & (targets.frames < self._index.largest)
        in_order[in_order] = cut[firsts[in_order]] == 0
        ends = first_true(firsts, np.where(in_order, stops, firsts), lambda own, at: frames[at] > targets.frames[own])
        chosen = pick_outside(firsts, ends, listed.holes(*barred, firsts, ends), draws)
        room, text_room = targets.frames.tolist(), targets.phonemes.tolist()

        def fits(target: int, span: slice) -> Mask:
            good: Mask = (frames[span] <= room[target]) & (phonemes[span] <= text_room[target])
            return good

        stops = np.where(in_order, firsts, stops)
        return np.where(in_order, chosen, _scan(firsts, stops, listed.holes(*barred, firsts, stops), draws, fits))

    def _stretched(
        self, listed: Shortlist, targets: Targets, firsts: Ints, stops: Ints, barred: tuple[Ints, Ints], draws: Floats
    ) -> Ints:
        samples, before, phonemes, cut = (listed.arrays[name] for name in ("samples", "before", "phonemes", "cut"))

        def limit(is_cut: bool) -> list[int]:
            def too_long(own: Ints, frames: Ints, seconds: Floats) -> Mask:
                return self._rules.too_long(seconds, is_cut) | (frames > targets.frames[own])

            return self._fewest_samples(targets.speeds, too_long)

        least, whole_limit, cut_limit = self._least_samples(targets.speeds), limit(False), limit(True)
        text_room = targets.phonemes.tolist()

        def fits(target: int, span: slice) -> Mask:
            own = samples[span]
            good: Mask = (own < cut_limit[target]) | ((own < whole_limit[target]) & (cut[span] == 0))
            good &= (before[span] < least[target]) & (own >= least[target]) & (phonemes[span] <= text_room[target])
            return good

        return _scan(firsts, stops, listed.holes(*barred, firsts, stops), draws, fits)

    def _plain_entries(self, rows: Ints) -> Arrays:
        """Each clip's shortest prompt, if the rules allow it any."""
        owners, prefixes, phonemes, cut = self._possible_prompts(rows)
        frames, seconds = coded_lengths(self._table, rows[owners], np.ones(len(owners)), prefixes)
        long_enough = ~self._rules.too_short(frames, seconds) & (phonemes > 0)
        bounds = np.searchsorted(owners, np.arange(len(rows) + 1))
        shortest = first_true(bounds[:-1], bounds[1:], lambda _, places: long_enough[places])
        shortest = shortest[shortest < bounds[1:]]
        kept = shortest[~self._rules.too_long(seconds[shortest], cut[shortest])]
        return {"owners": owners[kept], "frames": frames[kept], "phonemes": phonemes[kept], "cut": cut[kept]}

    def _stretched_entries(self, rows: Ints) -> Arrays:
        """Each prompt that is its clip's shortest at some speed, in samples, and the samples of the one `before`."""
        table, spread = self._table, self._rules.spread + _SPEED_SLACK
        assert table.codec is not None
        owners, prefixes, phonemes, cut = self._possible_prompts(rows)
        limits = np.minimum(prefixes, table.frames(rows[owners])) * (table.codec.hop_length or 0)
        samples = np.minimum(resampled_lengths(table, rows[owners], table.codec.sample_rate or 0), limits)
        samples[phonemes == 0] = 0
        before = np.where(np.diff(owners, prepend=-1) == 0, np.roll(samples, 1), 0)
        slowest, fastest = self._least_samples(np.array([1 - spread, 1 + spread]))
        kept = (samples >= slowest) & (before < fastest)
        found = {"owners": owners, "samples": samples, "before": before, "phonemes": phonemes, "cut": cut}
        return {name: values[kept] for name, values in found.items()}

    def _possible_prompts(self, rows: Ints) -> tuple[Ints, Ints, Ints, Mask]:
        """Each clip up to each word's end, or else whole: which clip, its frames and phonemes, and if it is cut."""
        ends = self._rules.word_ends(self._table)
        words = ends["offsets"][rows + 1] - ends["offsets"][rows] if ends else np.zeros_like(rows)
        owners = np.arange(len(rows)).repeat(np.maximum(words, 1))
        frames, phonemes, cut = (
            self._table.frames(rows[owners]),
            self._rules.phoneme_counts(self._table, rows[owners]),
            words[owners] > 0,
        )
        if ends:
            places = expand_ranges(ends["offsets"][rows], words)
            frames[cut], phonemes[cut] = ends["frames"][places], ends["phonemes"][places]
        return owners, frames, phonemes, cut

    def _least_samples(self, speeds: Floats) -> list[int]:
        return self._fewest_samples(speeds, lambda _, frames, seconds: ~self._rules.too_short(frames, seconds))

    def _fewest_samples(self, speeds: Floats, holds: Callable[[Ints, Ints, Floats], Mask]) -> list[int]:
        """For each speed, the fewest samples whose frames and seconds after the stretch pass the test."""
        codec, none = self._table.codec, np.zeros(len(speeds), np.int64)
        assert codec is not None
        found = first_true(
            none, none + _MOST_SAMPLES, lambda own, samples: holds(own, *stretched_frames(codec, samples, speeds[own]))
        )
        return list(map(int, found))


def _scan(firsts: Ints, stops: Ints, holes: Holes, draws: Floats, fits: Callable[[int, slice], Mask]) -> Ints:
    """Where those that fit lie among the others. A few comparisons of narrow arrays cost under a nanosecond a clip."""
    chosen = np.full(len(firsts), NONE)
    bounds = np.searchsorted(holes.samples, np.arange(len(firsts) + 1))
    for target in np.flatnonzero(stops > firsts).tolist():
        good = fits(target, slice(firsts[target], stops[target]))
        good[holes.entries[bounds[target] : bounds[target + 1]] - firsts[target]] = False
        if (found := np.flatnonzero(good)).size:
            chosen[target] = firsts[target] + found[int(draws[target] * found.size)]
    return chosen
