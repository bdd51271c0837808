"""A round: some thousands of samples a rank, cut into steps."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream.plan.arrays import Ints, Mask, expand_ranges
from stream.plan.cut import cut_round
from stream.plan.cutter import Cutter, Shapes
from stream.plan.order import Picks
from stream.plan.position import Batching
from stream.plan.random import permutation


class Measured(NamedTuple):
    """Samples' final lengths, and perhaps the draws that gave them, so that those needn't be made again."""

    lengths: Ints
    draws: Mapping[str, NDArray[Any]] | None = None


class Round:
    """`sizes`, `longest` and `frames` are the batches' `Shapes`. They and `padded_frames` are [ranks, steps].

    Samples too long for the budget are in no step. `end` is where the round stops in the epoch's order.
    """

    def __init__(
        self,
        picks: Picks,
        measured: Measured,
        end: int,
        layout: Batching,
        cutter: Cutter,
        shuffle: tuple[int, ...] | None,
    ) -> None:
        self.end, self._picks, (lengths, self._draws) = end, picks, measured
        fitting = np.flatnonzero(lengths <= cutter.longest)
        cut = cut_round(lengths[fitting], picks.keys[fitting], cutter, layout.world_size, layout.steps_multiple)
        self._distinct, self._members = len(fitting), fitting[cut.members]
        self.repeats = len(cut.members) - len(fitting)
        self.steps: int = cut.deal.shape[1]
        lengths, starts = lengths[self._members], cut.bounds[:-1]
        longest = cutter.budget.padded(np.maximum.reduceat(lengths, starts))
        shapes = Shapes(np.diff(cut.bounds), longest, np.add.reduceat(lengths, starts))
        padded_frames = cutter.padded_frames(shapes)

        # One order for all ranks, so that a step has similar lengths everywhere.
        deal = cut.deal if shuffle is None else cut.deal[:, permutation(self.steps, *shuffle, "steps")]
        if layout.largest_first and self.steps:
            ranks, largest = np.arange(len(deal)), np.lexsort((longest[deal], padded_frames[deal]), axis=1)[:, -1]
            deal[ranks, 0], deal[ranks, largest] = deal[ranks, largest], deal[ranks, 0]
        self.sizes, self.longest, self.frames = Shapes(*(values[deal] for values in shapes))
        self._starts, self.padded_frames = starts[deal], padded_frames[deal]

    def batches(self, rank: int, steps: slice) -> tuple[Picks, Mask]:
        """The items of a rank's batches, joined, and which of them are repeats."""
        places = expand_ranges(self._starts[rank, steps], self.sizes[rank, steps])
        return self._picks[self._members[places]], places >= self._distinct

    def draws(self, rank: int, steps: slice) -> dict[str, NDArray[Any]] | None:
        """For the same items, if they were kept."""
        if self._draws is None:
            return None
        members = self._members[expand_ranges(self._starts[rank, steps], self.sizes[rank, steps])]
        return {name: values[members] for name, values in self._draws.items()}

    def sources(self) -> Ints:
        """Of every item on every rank."""
        return self._picks.sources[self._members].astype(np.int64)

    def unseen_after(self, steps: int) -> Picks:
        places = expand_ranges(self._starts[:, :steps].ravel(), self.sizes[:, :steps].ravel())
        unseen = np.ones(len(self._picks), bool)
        unseen[self._members[places[places < self._distinct]]] = False
        return self._picks[unseen]
