"""Residual vector quantisation."""

from collections.abc import Sequence

import torch

from shardwriter.codecs.ragged import Ragged

_ROWS_PER_SEARCH = 8192


class ResidualQuantizer:
    def __init__(self, codebooks: Sequence[torch.Tensor]) -> None:
        self.codebooks = [(entries, entries.square().sum(1)) for entries in codebooks]

    def __call__(self, latents: Ragged) -> torch.Tensor:
        """[B, T, D] -> int64 [B, K, T]."""
        batch, frames, size = latents.values.shape
        codes = [self._search(rows) for rows in latents.values.float().reshape(-1, size).split(_ROWS_PER_SEARCH)]
        return torch.cat(codes, dim=1).view(-1, batch, frames).transpose(0, 1)

    def _search(self, residual: torch.Tensor) -> torch.Tensor:
        codes = []
        for entries, squared_norms in self.codebooks:
            # The squared distance, less the residual's own norm, which is the same for every entry.
            nearest = torch.addmm(squared_norms, residual, entries.T, alpha=-2).argmin(1)
            residual = residual - entries[nearest]
            codes.append(nearest)
        return torch.stack(codes)
