"""What the writer and the loader ask of a codec."""

from collections.abc import Sequence
from typing import Protocol, overload

import torch

from shardwriter.codecs import Precision
from shardwriter.format.manifest import CodecInfo


class Codec(Protocol):
    """What `load_codec` gives. A user's own codec needs only `info`, `encode` and `decode`."""

    info: CodecInfo
    device: torch.device
    precision: Precision
    sample_rate: int
    hop_length: int
    frame_rate: float
    codebooks: int
    codebook_size: int

    def encode(self, waves: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """1-D waves at `sample_rate` -> int64 [K, ceil(samples / hop_length)] on `device`.

        An item's codes don't depend on the other items.
        """
        ...

    @overload
    def decode(self, codes: torch.Tensor) -> torch.Tensor: ...
    @overload
    def decode(self, codes: Sequence[torch.Tensor]) -> list[torch.Tensor]: ...
    def decode(self, codes: torch.Tensor | Sequence[torch.Tensor]) -> torch.Tensor | list[torch.Tensor]:
        """[K, T] codes -> a 1-D wave of T x `hop_length` samples on `device`; a list gives a list."""
        ...
