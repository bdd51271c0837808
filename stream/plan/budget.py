"""The limits that the user puts on a batch. A cutter says what a batch counts against them."""

from dataclasses import dataclass

import numpy as np

from stream.plan.arrays import Ints

UNLIMITED = 2**31 - 1


@dataclass(frozen=True)
class Budget:
    """Every limit that is set holds, on lengths rounded up to `pad_to_multiple`.

    Attributes:
        max_frames: Limits a batch's cost.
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

    def counted(self, padded: Ints) -> Ints:
        """What an item of each padded length counts against `max_frames`."""
        return padded + (-(-padded * padded // self.quadratic_frames) if self.quadratic_frames else 0)

    def most_items(self, padded: Ints) -> Ints:
        """By `batch_size` and `buckets`, for a batch whose longest item has each padded length."""
        items = np.full(padded.shape, self.batch_size or UNLIMITED, np.int64)
        if self.buckets:
            bounds, sizes = zip(*self.buckets, strict=True)
            items = np.minimum(items, np.array([*sizes, 0])[np.searchsorted(bounds, padded, side="right")])
        return items

    def for_groups(self, size: int) -> "Budget":
        """The same limits, on items that each stand for `size` rows of one padded length, and are that much longer."""
        return Budget(
            self.max_frames,
            self.batch_size and self.batch_size // size,
            tuple((frames * size, items // size) for frames, items in self.buckets),
            self.quadratic_frames and self.quadratic_frames * size,
            self.pad_to_multiple * size,
        )
