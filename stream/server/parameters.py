"""Parameters that several routes share."""

from typing import Annotated

from fastapi import Path

from shardwriter.errors import UsageError
from stream.server.limits import LAST_EPOCH
from stream.server.settings import Settings

WorldSize = Annotated[int, Path(ge=1, description="The job's ranks, up to --max-world-size.")]
EpochNumber = Annotated[int, Path(ge=0, le=LAST_EPOCH)]


def check_ranks(settings: Settings, world_size: int, rank: int = 0) -> None:
    if world_size > settings.max_world_size:
        raise UsageError(f"This server plans for up to {settings.max_world_size:,} ranks. See --max-world-size.")
    if rank >= world_size:
        raise UsageError(f"The rank must be below the world size, {world_size}, since ranks count from 0.")
