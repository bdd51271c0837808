"""Picking, for many samples at once, one fitting candidate each from a range of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.catalog.selection import Selection
from stream.catalog.table import Arrays
from stream.plan.arrays import Floats, Ints, Mask, expand_ranges
from stream.plan.random import Random

NONE = -1
# Up to this many places, testing each is cheap enough, and saves keeping a list of the candidates.
WIDE_RANGE = 256
_BLIND_TRIES = 3
_PAIRS_AT_ONCE = 1 << 20

# For pairs of a sample and a place, whether the place fits.
Fits = Callable[[Ints, Ints], Mask]
# From some samples and their draws, what `search_all` would give for them.
Search = Callable[[Ints, Floats], Ints]


def choose(starts: Ints, stops: Ints, fits: Fits, random: Random, name: str, quick: Search | None = None) -> Ints:
    """For each sample, a uniform choice among the places in its range for which `fits(samples, places)`.

    Blind tries settle most. The rest have their whole range searched, so NONE means that nothing fits. Ranges that
    grow with the data need a `quick` search, or the time would grow with its square.
    """
    chosen = np.full(len(starts), NONE)
    open_ = np.flatnonzero(stops > starts)
    for attempt in range(_BLIND_TRIES):
        places = starts[open_] + random[open_].below(f"{name} {attempt}", (stops - starts)[open_])
        good = fits(open_, places)
        chosen[open_[good]] = places[good]
        open_ = open_[~good]
    draws = random[open_].uniform(f"{name} searched")
    if quick and (wide := (stops - starts)[open_] > WIDE_RANGE).any():
        chosen[open_[wide]] = quick(open_[wide], draws[wide])
        open_, draws = open_[~wide], draws[~wide]
    chosen[open_] = search_all(starts[open_], stops[open_], lambda own, places: fits(open_[own], places), draws)
    return chosen


def search_all(starts: Ints, stops: Ints, fits: Fits, draws: Floats) -> Ints:
    """Of the places in each range that fit, in order, the one that the draw from [0, 1) falls on; or NONE."""
    chosen = np.full(len(starts), NONE)
    for samples in bounded_groups(stops - starts):
        counts = stops[samples] - starts[samples]
        owners, places = np.repeat(np.arange(len(samples)), counts), expand_ranges(starts[samples], counts)
        good = fits(samples[owners], places)
        found = np.bincount(owners[good], minlength=len(samples))
        nth = np.cumsum(found) - found + (draws[samples] * found).astype(np.int64)
        chosen[samples[found > 0]] = places[good][nth[found > 0]]
    return chosen


def bounded_groups(counts: Ints) -> list[Ints]:
    """The places of `counts`, in groups whose sum is small enough to hold an array of."""
    return np.split(np.arange(len(counts)), np.flatnonzero(np.diff(np.cumsum(counts) // _PAIRS_AT_ONCE)) + 1)


@dataclass(frozen=True)
class SortedRows:
    """Rows sorted by a group and then a value. All three share one integer, which sorts in place and quickly."""

    packed: NDArray[np.int64]
    row_bits: int
    value_bits: int

    @classmethod
    def of(cls, selection: Selection, group: str, name: str, values: Callable[[Ints], Ints | Floats]) -> "SortedRows":
        """The allowed rows, by a label and then the `values` that `name` stands for. Too large ones are cut down."""
        table = selection.table

        def build() -> Arrays:
            groups = max(int(table.labels(group, rows).max()) for rows in table.row_pieces())
            row_bits = len(table).bit_length()
            empty = cls(np.empty(0, np.int64), row_bits, min(62 - row_bits - groups.bit_length(), 24))
            packed, filled = np.empty(len(table), np.int64), 0
            for rows in selection.allowed_pieces():
                packed[filled : filled + len(rows)] = empty._pack(table.labels(group, rows), values(rows)) | rows
                filled += len(rows)
            packed[:filled].sort()
            return {"packed": packed[:filled], "bits": np.array([empty.row_bits, empty.value_bits])}

        arrays = table.derive(f"sorted by {group} and {name} {selection.key}", build)
        return cls(arrays["packed"], *arrays["bits"].tolist())

    @property
    def largest(self) -> int:
        return (1 << self.value_bits) - 1

    def between(self, groups: Ints, low: NDArray[Any], high: NDArray[Any]) -> tuple[Ints, Ints]:
        """Ranges of places that hold at least each group's rows with values from `low` to `high`."""
        starts = np.searchsorted(self.packed, self._pack(groups, low))
        return starts, np.searchsorted(self.packed, self._pack(groups, high) + (1 << self.row_bits))

    def rows(self, places: Ints) -> Ints:
        return self.packed[places] & ((1 << self.row_bits) - 1)

    def _pack(self, groups: Ints, values: NDArray[Any]) -> Ints:
        clipped: Ints = np.clip(values, 0, self.largest).astype(np.int64)
        return (groups << self.value_bits | clipped) << self.row_bits
