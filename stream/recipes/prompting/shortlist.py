"""Counting the candidates among a speaker's many clips, and finding the nth, without testing each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stream.catalog.table import Arrays, Table, narrow
from stream.plan.arrays import Floats, Ints, expand_ranges, slices
from stream.recipes.prompting.candidates import NONE, WIDE_RANGE, SortedRows
from stream.recipes.prompting.lengths import first_true

# For some rows, arrays with an item for each entry. "owners" says, in ascending order, which of the rows it is of.
Entries = Callable[[Ints], Arrays]


@dataclass(frozen=True)
class Holes:
    """Entries that are barred to some samples, sorted by sample and then by entry."""

    samples: Ints
    entries: Ints


class Shortlist:
    """Entries for the rows that can be a candidate at all, split by split, and else in the order of `index`.

    That is sorted by speaker, and only those with many clips are listed. A row may have several entries.
    """

    def __init__(self, table: Table, index: SortedRows, key: str, entries: Entries) -> None:
        self._table, self._size = table, len(index.packed)
        self.arrays = table.derive(f"shortlist {key}", lambda: self._build(index, entries))

    def spans(self, rows: Ints, starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
        """The entries that lie in these ranges of the index, and in the split of each row."""
        keys, base = self.arrays["keys"], self._table.labels("split", rows) * self._size
        return np.searchsorted(keys, base + starts), np.searchsorted(keys, base + stops)

    def holes(self, samples: Ints, barred: Ints, firsts: Ints, stops: Ints) -> Holes:
        """From pairs of a sample and a row that it can't have, those that lie in the sample's span."""
        rows, by_row = self.arrays["rows"], self.arrays["by_row"]
        ends = np.full(len(barred), len(rows))
        low = first_true(np.zeros_like(ends), ends, lambda own, places: rows[by_row[places]] >= barred[own])
        high = first_true(low, ends, lambda own, places: rows[by_row[places]] > barred[own])
        samples, entries = samples.repeat(high - low), by_row[expand_ranges(low, high - low)].astype(np.int64)
        inside = (firsts[samples] <= entries) & (entries < stops[samples])
        return Holes(*np.divmod(np.unique((samples * len(rows) + entries)[inside]), max(len(rows), 1)))

    def places(self, entries: Ints) -> Ints:
        """In the index, with NONE for NONE."""
        places = np.full(len(entries), NONE)
        places[entries != NONE] = self.arrays["keys"][entries[entries != NONE]] % self._size
        return places

    def _build(self, index: SortedRows, entries: Entries) -> Arrays:
        parts = []
        for piece in slices(self._size, 1 << 15):
            places = np.arange(piece.start, piece.stop)
            speakers = self._table.labels("speaker", index.rows(places))
            starts, stops = index.between(speakers, np.zeros(1), np.full(1, np.inf))
            places = places[(speakers > 0) & (stops - starts > WIDE_RANGE)]
            found = entries(index.rows(places))
            places = places[found.pop("owners")]
            rows = index.rows(places)
            keys = self._table.labels("split", rows) * self._size + places
            parts.append({"keys": keys} | {name: narrow(values) for name, values in (found | {"rows": rows}).items()})
        order = np.argsort(np.concatenate([part["keys"] for part in parts]), kind="stable")
        arrays = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
        return arrays | {"by_row": narrow(np.argsort(arrays["rows"]))}


def pick_outside(firsts: Ints, stops: Ints, holes: Holes, draws: Floats) -> Ints:
    """The entry of each span that its draw falls on once the holes are closed, or NONE if none is left."""
    barred = np.bincount(holes.samples, minlength=len(firsts))
    found = stops - firsts - barred
    chosen = firsts + (draws * found).astype(np.int64)
    earlier = np.arange(len(holes.samples)) - (np.cumsum(barred) - barred)[holes.samples]
    passed = holes.samples[holes.entries - earlier <= chosen[holes.samples]]
    return np.where(found > 0, chosen + np.bincount(passed, minlength=len(firsts)), NONE)
