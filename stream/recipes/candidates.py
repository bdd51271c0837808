"""Picking, for many samples at once, one fitting candidate each from a range of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.fetch.table import Arrays
from stream.plan.arrays import Ints, Mask, expand_ranges
from stream.plan.random import Random

NONE = -1
_BLIND_TRIES = 3
_PAIRS_AT_ONCE = 1 << 20


def choose(starts: Ints, stops: Ints, fits: Callable[[Ints, Ints], Mask], random: Random, name: str) -> Ints:
    """For each sample, a uniform choice among the places in its range for which `fits(samples, places)`.

    Blind tries settle most. The rest have their whole range searched, so NONE means that nothing fits.
    """
    chosen = np.full(len(starts), NONE)
    open_ = np.flatnonzero(stops > starts)
    for attempt in range(_BLIND_TRIES):
        places = starts[open_] + random[open_].below(f"{name} {attempt}", (stops - starts)[open_])
        good = fits(open_, places)
        chosen[open_[good]] = places[good]
        open_ = open_[~good]
    groups = np.cumsum((stops - starts)[open_]) // _PAIRS_AT_ONCE
    for samples in np.split(open_, np.flatnonzero(np.diff(groups)) + 1):
        counts = stops[samples] - starts[samples]
        owners, places = np.repeat(np.arange(len(samples)), counts), expand_ranges(starts[samples], counts)
        good = fits(samples[owners], places)
        found = np.bincount(owners[good], minlength=len(samples))
        nth = np.cumsum(found) - found + random[samples].below(f"{name} searched", found)
        chosen[samples[found > 0]] = places[good][nth[found > 0]]
    return chosen


@dataclass(frozen=True)
class SortedRows:
    """Rows sorted by a group and then a value. All three share one integer, which sorts in place and quickly."""

    packed: NDArray[np.int64]
    row_bits: int
    value_bits: int

    @staticmethod
    def build(pieces: Iterable[tuple[Ints, Ints, Ints]], count: int, groups: int) -> Arrays:
        """From (groups, values, rows). Values too large for the bits that are left count as the largest."""
        row_bits = count.bit_length()
        layout = SortedRows(np.empty(0, np.int64), row_bits, min(62 - row_bits - groups.bit_length(), 24))
        packed, filled = np.empty(count, np.int64), 0
        for own_groups, values, rows in pieces:
            packed[filled : filled + len(rows)] = layout._pack(own_groups, values) | rows
            filled += len(rows)
        packed[:filled].sort()
        return {"packed": packed[:filled], "bits": np.array([layout.row_bits, layout.value_bits])}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "SortedRows":
        return cls(arrays["packed"], *arrays["bits"].tolist())

    def between(self, groups: Ints, low: NDArray[Any], high: NDArray[Any]) -> tuple[Ints, Ints]:
        """Ranges of places that hold at least each group's rows with values from `low` to `high`."""
        starts = np.searchsorted(self.packed, self._pack(groups, low))
        return starts, np.searchsorted(self.packed, self._pack(groups, high) + (1 << self.row_bits))

    def rows(self, places: Ints) -> Ints:
        return self.packed[places] & ((1 << self.row_bits) - 1)

    def _pack(self, groups: Ints, values: NDArray[Any]) -> Ints:
        clipped: Ints = np.clip(values, 0, (1 << self.value_bits) - 1).astype(np.int64)
        return (groups << self.value_bits | clipped) << self.row_bits
