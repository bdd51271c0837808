"""The beta-binomial prior that draws an aligner's attention to the diagonal."""

from collections.abc import Sequence
from functools import lru_cache

import torch


def attention_priors(
    frames: Sequence[int], tokens: Sequence[int], shape: tuple[int, int], steps: tuple[int, int], device: torch.device
) -> torch.Tensor:
    """[B, *shape], padded with 0. Each is resized from a table whose sides are multiples of `steps`."""
    priors = torch.zeros(len(frames), *shape, device=device)
    for prior, size in zip(priors, zip(frames, tokens, strict=True), strict=True):
        rounded = (step * max(1, round((side + 1) / step)) for side, step in zip(size, steps, strict=True))
        resized = torch.nn.functional.interpolate(_table(*rounded, device), size, mode="bilinear", align_corners=True)
        prior[: size[0], : size[1]] = resized[0, 0]
    return priors


@lru_cache(128)
def _table(frames: int, tokens: int, device: torch.device) -> torch.Tensor:
    """[1, 1, t, j]: the probability of t among `frames` trials, with alpha = j + 1 and beta = `tokens` - j.

    With whole parameters, that is a ratio of binomial coefficients.
    """
    log_factorial = torch.arange(1, frames + tokens + 2, dtype=torch.float64).lgamma()

    def log_arrangements(ones: torch.Tensor | int, others: torch.Tensor | int) -> torch.Tensor:
        return log_factorial[ones + others] - log_factorial[ones] - log_factorial[others]

    t, j = torch.arange(frames)[:, None], torch.arange(tokens)
    logs = log_arrangements(t, j) + log_arrangements(frames - t, tokens - 1 - j) - log_arrangements(frames, tokens)
    # Denormal numbers would make the resizing, and the model, many times slower on a CPU.
    return logs.exp().masked_fill_(logs < -60, 0).float()[None, None].to(device)
