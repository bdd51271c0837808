"""What tells a model where the items of a packed batch begin and end."""

from typing import Any

import numpy as np

from shardwriter.common import shared
from stream.plan.arrays import Ints

# FlashAttention's arguments in transformers, which a model takes through its **kwargs.
FLASH_KEYS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")
MODEL_KEYS = ("position_ids", "use_cache", *FLASH_KEYS)


def boundaries(starts: Ints, lengths: Ints, shape: tuple[int, int]) -> dict[str, Any]:
    """Padding makes sequences of its own, since FlashAttention leaves a token outside of any undefined.

    None is longer than an item, since a model may lack such positions, or change all of them when it meets one.
    """
    from stream.recipes.packing.kernels import count_positions  # Only now, since numba is slow to import.

    positions, longest = shared.empty(shape, np.int64), int(lengths.max())
    room = np.empty(len(starts) + shape[0] + positions.size // longest + 1, np.int32)
    count = count_positions(starts, lengths, shape[1], longest, positions.ravel(), room)
    flash = room[:count], room[:count].copy(), longest, longest
    return {
        "position_ids": positions,
        **dict(zip(FLASH_KEYS, flash, strict=True)),
        # With a cache, transformers ignores the positions when it makes the mask, and items see each other.
        "use_cache": False,
        "offsets": starts,
    }
