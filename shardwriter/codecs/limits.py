"""How much audio is worked on at once."""

from dataclasses import dataclass
from typing import Self

import torch

# On a GPU, encoding keeps to about this share of the card, so that the trainer has the rest.
_SHARE_OF_CARD = 1 / 16
# What one sample needs at most, in the convolutions' first stage and then in a batch's later layers.
_CALL_BYTES_A_SAMPLE = 1500
_BATCH_BYTES_A_SAMPLE = 100
_LEAST_SAMPLES = 48_000


@dataclass
class Limits:
    """In samples, padding included. The convolutions take tiles, several to a call; later layers take a batch.

    An item longer than `piece_samples` is encoded alone, in pieces of that size. An item starts a new
    batch if it would fill less than `least_fill` of its row.
    """

    batch_samples: int
    piece_samples: int
    call_samples: int
    tile_samples: int
    least_fill: float = 0

    @classmethod
    def of(cls, device: torch.device) -> Self:
        if device.type == "cpu":
            return cls(6_000_000, 1_500_000, 100_000, 96_000)
        card = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 1 << 34
        budget = int(card * _SHARE_OF_CARD)
        batch = budget // _BATCH_BYTES_A_SAMPLE
        return cls(batch, batch // 2, budget // _CALL_BYTES_A_SAMPLE, 192_000)

    def halve(self) -> bool:
        """False once nothing can shrink any more."""
        before = (self.batch_samples, self.piece_samples, self.call_samples, self.tile_samples)
        halves = (max(size // 2, min(size, _LEAST_SAMPLES)) for size in before[:3])
        self.batch_samples, self.piece_samples, self.call_samples = halves
        self.tile_samples = min(self.tile_samples, self.call_samples)
        return before != (self.batch_samples, self.piece_samples, self.call_samples, self.tile_samples)
