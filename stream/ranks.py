"""Which rank this process is."""

import os
import sys

from shardwriter.errors import UsageError


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What isn't given comes from torch.distributed, and else from torchrun's variables."""
    if rank is None or world_size is None:
        found_rank, found_size = _detect()
        if rank is None and world_size not in (None, 1, found_size):
            raise UsageError(f"world_size={world_size}, but this job has {found_size} ranks. Give rank= as well.")
        rank = (0 if world_size == 1 else found_rank) if rank is None else rank
        world_size = world_size or found_size
    if not 0 <= rank < world_size:
        raise UsageError(f"rank={rank} is not one of world_size={world_size} ranks, which count from 0.")
    return rank, world_size


def _detect() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if "WORLD_SIZE" not in os.environ:
        return 0, 1
    try:
        world_size = int(os.environ["WORLD_SIZE"])
        return int(os.environ.get("RANK", "0" if world_size == 1 else "")), world_size
    except ValueError:
        raise UsageError(
            "WORLD_SIZE is set, but it and RANK aren't both numbers. "
            "Build the loader after init_process_group, or give rank= and world_size=."
        ) from None
