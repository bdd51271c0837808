"""Batches of sequences of unequal length."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch

from shardwriter.codecs.device import to_device


@dataclass(frozen=True)
class Ragged:
    """`values` is [B, T, C] and `lengths` is [B], on one device. Values past a length are finite junk."""

    values: torch.Tensor
    lengths: torch.Tensor

    @classmethod
    def with_lengths(cls, values: torch.Tensor, lengths: Sequence[int]) -> Self:
        return cls(values, to_device(torch.tensor(lengths, device="cpu"), values.device))

    @classmethod
    def of(cls, item: torch.Tensor) -> Self:
        return cls.with_lengths(item[None], [len(item)])

    @classmethod
    def stack(cls, items: Sequence[torch.Tensor], width: int) -> Self:
        """From [T, C] items, none longer than `width`."""
        zeros = items[0].new_zeros(width, items[0].shape[1])
        joined = torch.cat([part for item in items for part in (item, zeros[len(item) :])])
        return cls.with_lengths(joined.view(len(items), width, -1), [len(item) for item in items])

    def with_values(self, values: torch.Tensor) -> "Ragged":
        return Ragged(values, self.lengths)

    def strided(self, values: torch.Tensor, stride: int) -> "Ragged":
        """The same items, with one frame for each `stride` that they had."""
        return Ragged(values, self.lengths if stride == 1 else (self.lengths + (stride - 1)) // stride)


def usual_size(size: int) -> int:
    """The next of eight sizes to each doubling. Few distinct shapes let a GPU reuse its plans and its memory."""
    step = 1 << max(size.bit_length() - 4, 0)
    return -(-size // step) * step


def length_sorted_groups(lengths: Sequence[int], capacity: int, least_fill: float = 0) -> list[list[int]]:
    """Indices in groups whose count x longest is within `capacity`. A longer item stands alone.

    No item is shorter than `least_fill` of its group's longest.
    """
    groups: list[list[int]] = []
    for item in sorted(range(len(lengths)), key=lambda item: -lengths[item]):
        longest = lengths[groups[-1][0]] if groups else 0
        if groups and (len(groups[-1]) + 1) * longest <= capacity and lengths[item] >= least_fill * longest:
            groups[-1].append(item)
        else:
            groups.append([item])
    return groups
