"""What tells a model where the items of a packed batch begin and end."""

from typing import Any

import numpy as np

from stream.plan.arrays import Ints

# FlashAttention's arguments in transformers, which a model takes through its **kwargs.
FLASH_KEYS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")
MODEL_KEYS = ("position_ids", "use_cache", *FLASH_KEYS)


def boundaries(starts: Ints, lengths: Ints, shape: tuple[int, int]) -> dict[str, Any]:
    """A row's padding is a sequence of its own, since FlashAttention leaves a token outside of any undefined."""
    size = shape[0] * shape[1]
    edges = np.unique(np.concatenate([starts, starts + lengths, np.arange(0, size + 1, shape[1])]))
    sizes = np.diff(edges)
    positions = np.arange(size)
    positions -= edges[:-1].repeat(sizes)
    flash = edges.astype(np.int32), edges.astype(np.int32), int(sizes.max()), int(sizes.max())
    return {
        "position_ids": positions.reshape(shape),
        **dict(zip(FLASH_KEYS, flash, strict=True)),
        # With a cache, transformers ignores the positions when it makes the mask, and items see each other.
        "use_cache": False,
        "offsets": starts,
    }
