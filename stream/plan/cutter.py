"""What a batch costs, and so which items may share one. A recipe chooses its cutter, and the plan does the rest."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream.plan.arrays import Floats, Ints
from stream.plan.budget import UNLIMITED, Budget
from stream.plan.random import Keys


class Shapes(NamedTuple):
    """For each of some batches: its items, its longest item's padded length, and the sum of its items' lengths."""

    sizes: Ints
    longest: Ints
    frames: Ints


class Cutter(ABC):
    """Its results may depend on nothing but the budget and the arguments, since every rank and resume repeats them."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget

    @abstractmethod
    def capacity(self, lengths: Ints) -> Ints | Floats:
        """How many items of each length fill a batch. It never rises with length, and is under 1 if none fits."""

    @abstractmethod
    def arrange(self, lengths: Ints, keys: Keys) -> tuple[Ints, Ints]:
        """An order of items that all fit, and for each place in it, where the fullest batch from there would stop.

        Any shorter stretch must be a valid batch too, so the stops never fall. `keys` are random, for settling ties.
        """

    @abstractmethod
    def padded_frames(self, shapes: Shapes) -> Ints:
        """The frames that each batch takes up, padding included."""

    def cost(self, shapes: Shapes) -> Ints:
        """What each batch counts against `max_frames`."""
        return self.padded_frames(shapes)

    def fill(self, shapes: Shapes) -> Floats:
        """The share of the tightest limit that each batch uses."""
        by_items: Floats = shapes.sizes / self.budget.most_items(shapes.longest)
        return np.maximum(by_items, self.cost(shapes) / (self.budget.max_frames or np.inf))

    @cached_property
    def longest(self) -> int:
        """The longest item that fits in a batch of its own."""
        return bisect_left(range(1, UNLIMITED), True, key=lambda length: self.capacity(np.array([length]))[0] < 1)


class PaddingCutter(Cutter):
    """A batch costs items x longest item, so items of about one length go together, the longest first."""

    def capacity(self, lengths: Ints) -> Ints:
        budget = self.budget
        padded = budget.padded(np.maximum(lengths, 1))
        items = budget.most_items(padded)
        return items if budget.max_frames is None else np.minimum(items, budget.max_frames // budget.counted(padded))

    def arrange(self, lengths: Ints, keys: Keys) -> tuple[Ints, Ints]:
        # Ties are settled at random, or equal lengths would keep each speaker's run together.
        shortness = (lengths.max() - lengths).astype(np.uint64)
        order = np.argsort((shortness << np.uint64(32)) | (keys >> np.uint64(32)), kind="stable")
        return order, np.arange(len(order)) + self.capacity(lengths[order])

    def padded_frames(self, shapes: Shapes) -> Ints:
        return shapes.sizes * shapes.longest

    def cost(self, shapes: Shapes) -> Ints:
        return shapes.sizes * self.budget.counted(shapes.longest)
