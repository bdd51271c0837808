"""The cutter whose batches are a fixed number of full rows."""

import numpy as np

from shardwriter.errors import UsageError
from stream.plan.arrays import Floats, Ints
from stream.plan.budget import Budget
from stream.plan.cutter import Cutter, Shapes
from stream.plan.random import Keys, mix


class PackingCutter(Cutter):
    """An item goes into the current row if it fits, and else opens the next. The order is what fills the rows."""

    def __init__(self, budget: Budget, width: int) -> None:
        super().__init__(budget)
        for name in ("batch_size", "buckets", "quadratic_frames"):
            if getattr(budget, name):
                raise UsageError(
                    f"With pack_to, a batch is max_frames // pack_to rows of any number of items. Leave {name} out, "
                    f"and set max_frames to the rows that you want times {width}."
                )
        if (budget.max_frames or 0) < width:
            raise UsageError(f"The budget of {budget.max_frames} tokens holds no row of {width}. Raise max_frames.")
        if width % budget.pad_to_multiple:
            raise UsageError(f"Rows have pack_to={width} tokens, which pad_to_multiple must divide.")
        self.width, self.rows = width, (budget.max_frames or 0) // width

    def capacity(self, lengths: Ints) -> Floats:
        return np.where(lengths > self.width, 0, self.rows * self.width / np.maximum(lengths, 1))

    def arrange(self, lengths: Ints, keys: Keys) -> tuple[Ints, Ints]:
        from stream.recipes.packing import kernels  # Only now, since numba is slow to import.

        count, shuffled = len(lengths), np.argsort(keys)
        by_length = np.argsort(lengths[shuffled] * count + np.arange(count))
        ranks, rows = np.empty((2, count), np.int64)
        ranks[by_length] = np.arange(count)
        sizes = lengths[shuffled[by_length]].astype(np.int64)
        kernels.fill_rows(sizes, self.width, ranks.copy(), by_length, np.arange(count + 1), rows)
        # Rows are numbered from the longest item down, so they are shuffled too.
        order = shuffled[np.argsort(mix(rows[ranks].astype(np.uint64) + keys[0]), kind="stable")]
        return order, self._stops(lengths[order])

    def padded_frames(self, shapes: Shapes) -> Ints:
        return np.full_like(shapes.sizes, self.rows * self.width)

    def fill(self, shapes: Shapes) -> Floats:
        return shapes.frames / (self.budget.max_frames or 1)

    def starts(self, lengths: Ints) -> Ints:
        """Where each item of a batch begins, if its rows are laid end to end."""
        starts, end = [], 0
        for length in lengths.tolist():
            room = self.width - end % self.width
            starts.append(end if length <= room else end + room)
            end = starts[-1] + length
        return np.array(starts)

    def _stops(self, lengths: Ints) -> Ints:
        ends = np.cumsum(lengths)
        one_row = np.append(np.searchsorted(ends, ends - lengths + self.width, side="right"), len(lengths))
        # A row at a time would take `rows` passes. By doubling, it takes their logarithm.
        stops, left = np.arange(len(one_row)), self.rows
        while left:
            stops = one_row[stops] if left % 2 else stops
            one_row, left = one_row[one_row], left // 2
        return stops[:-1]
