"""How many items of a given length a batch may hold."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stream.plan.arrays import Floats, Ints

_UNLIMITED = 2**31 - 1


@dataclass(frozen=True)
class Budget:
    """Every limit that is set holds, on lengths rounded up to `pad_to_multiple`.

    Attributes:
        max_frames: Limits items x longest item.
        buckets: (frames, items): a batch whose longest item is under `frames` holds at most `items`.
        quadratic_frames: Counts a length L against `max_frames` as L + L^2 / `quadratic_frames`.
    """

    max_frames: int | None = None
    batch_size: int | None = None
    buckets: tuple[tuple[int, int], ...] = ()
    quadratic_frames: int | None = None
    pad_to_multiple: int = 1

    def padded(self, lengths: Ints) -> Ints:
        return -(-lengths // self.pad_to_multiple) * self.pad_to_multiple

    def capacity(self, lengths: Ints) -> Ints:
        """For each length, the most items in a batch whose longest item has it. It never rises with length."""
        padded = self.padded(np.maximum(lengths, 1))
        items = np.full(padded.shape, self.batch_size or _UNLIMITED, np.int64)
        if self.max_frames is not None:
            items = np.minimum(items, self.max_frames // self._cost(padded))
        if self.buckets:
            bounds, sizes = zip(*self.buckets, strict=True)
            items = np.minimum(items, np.array([*sizes, 0])[np.searchsorted(bounds, padded, side="right")])
        return items

    def fill(self, sizes: Ints, longest: Ints) -> Floats:
        """The share of the tightest limit that batches of these sizes and longest items use."""
        by_items: Floats = sizes / replace(self, max_frames=None).capacity(longest)
        if self.max_frames is None:
            return by_items
        return np.maximum(by_items, sizes * self._cost(self.padded(longest)) / self.max_frames)

    def for_groups(self, size: int) -> "Budget":
        """The same limits, on items that each stand for `size` rows of one padded length, and are that much longer."""
        return Budget(
            self.max_frames,
            self.batch_size and self.batch_size // size,
            tuple((frames * size, items // size) for frames, items in self.buckets),
            self.quadratic_frames and self.quadratic_frames * size,
            self.pad_to_multiple * size,
        )

    def _cost(self, padded: Ints) -> Ints:
        return padded + (-(-padded * padded // self.quadratic_frames) if self.quadratic_frames else 0)

    @cached_property
    def longest(self) -> int:
        """The longest item that fits in a batch of its own."""
        return bisect_left(range(1, _UNLIMITED), True, key=lambda length: not self.capacity(np.array([length]))[0])
