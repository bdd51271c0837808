"""A round: some thousands of samples a rank, cut into steps."""

import numpy as np

from stream.plan.arrays import Ints, Mask, expand_ranges
from stream.plan.cut import Cut, cut_round
from stream.plan.order import Picks
from stream.plan.position import Batching
from stream.plan.random import permutation


class Round:
    """`sizes`, `frames` and `padded_frames` are [ranks, steps]: items, their lengths' sum, items x longest.

    Samples too long for the budget are in no step. `end` is where the round stops in the epoch's order.
    """

    def __init__(
        self, picks: Picks, lengths: Ints, end: int, layout: Batching, shuffle_key: tuple[int, ...] | None
    ) -> None:
        self.end, self._picks = end, picks
        fitting = np.flatnonzero(lengths <= layout.budget.longest)
        self._distinct = len(fitting)
        if len(fitting):
            cut = cut_round(
                lengths[fitting], picks.keys[fitting], layout.budget, layout.world_size, layout.steps_multiple
            )
        else:
            cut = Cut(fitting, *np.zeros((2, layout.world_size, 0), np.int64))
        self._members = fitting[cut.members]
        self.repeats = len(cut.members) - len(fitting)
        self.steps: int = cut.starts.shape[1]
        lengths = lengths[self._members]
        longest = layout.budget.padded(lengths[cut.starts])

        # One order for all ranks, so that a step has similar lengths everywhere.
        shared = np.arange(self.steps) if shuffle_key is None else permutation(self.steps, *shuffle_key, "steps")
        visits = np.tile(shared, (layout.world_size, 1))
        if layout.largest_first and self.steps:
            area = (longest * (cut.stops - cut.starts))[:, shared]
            largest = np.lexsort((longest[:, shared], area), axis=1)[:, -1]
            visits[np.arange(layout.world_size), largest] = shared[0]
            visits[:, 0] = shared[largest]
        self._starts, stops, self.longest = (
            np.take_along_axis(table, visits, axis=1) for table in (cut.starts, cut.stops, longest)
        )
        self.sizes: Ints = stops - self._starts
        totals = np.concatenate([[0], np.cumsum(lengths)])
        self.frames: Ints = totals[stops] - totals[self._starts]
        self.padded_frames: Ints = self.sizes * self.longest

    def batches(self, rank: int, steps: slice) -> tuple[Picks, Mask]:
        """The items of a rank's batches, joined, and which of them are repeats."""
        places = expand_ranges(self._starts[rank, steps], self.sizes[rank, steps])
        return self._picks[self._members[places]], places >= self._distinct

    def sources(self) -> Ints:
        """Of every item on every rank."""
        return self._picks.sources[self._members].astype(np.int64)

    def unseen_after(self, steps: int) -> Picks:
        places = expand_ranges(self._starts[:, :steps].ravel(), self.sizes[:, :steps].ravel())
        unseen = np.ones(len(self._picks), bool)
        unseen[self._members[places[places < self._distinct]]] = False
        return self._picks[unseen]
