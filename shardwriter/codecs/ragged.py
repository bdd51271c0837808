"""Batches of sequences of unequal length."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch.nn.utils.rnn import pad_sequence

from shardwriter.codecs.device import to_device


@dataclass(frozen=True)
class Ragged:
    """`values` is [B, T, C] and `lengths` is [B], on one device. Values past a length are finite junk."""

    values: torch.Tensor
    lengths: torch.Tensor

    @classmethod
    def stack(cls, items: Sequence[torch.Tensor]) -> Self:
        """From [T, C] items."""
        values = pad_sequence(list(items), batch_first=True) if len(items) > 1 else items[0][None]
        return cls(values, to_device(torch.tensor([len(item) for item in items]), values.device))

    def with_values(self, values: torch.Tensor) -> "Ragged":
        return Ragged(values, self.lengths)


def length_sorted_groups(lengths: Sequence[int], capacity: int) -> list[list[int]]:
    """Indices in groups whose count x longest is within `capacity`. A longer item stands alone."""
    groups: list[list[int]] = []
    for item in sorted(range(len(lengths)), key=lambda item: -lengths[item]):
        if groups and (len(groups[-1]) + 1) * lengths[groups[-1][0]] <= capacity:
            groups[-1].append(item)
        else:
            groups.append([item])
    return groups
