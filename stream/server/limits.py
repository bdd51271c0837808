"""Bounds on what a client may ask to have planned."""

from typing import Annotated

import numpy as np
from fastapi import Path, Query

from shardwriter.errors import UsageError
from stream.plan.planner import RANK_SAMPLES
from stream.plan.position import Batching, Position
from stream.run.run import Run

LAST_STEP = 10**12
Number = Annotated[int, Path(ge=0, le=LAST_STEP)]
WorldSize = Annotated[int, Path(ge=1, description="The job's ranks, up to --max-world-size.")]
State = Annotated[str | None, Query(max_length=16_384, description="A loader's state_dict(), as JSON.")]

_MOST_ATTEMPTS = 128
_MOST_BUCKETS = 256
# What replaying a state's round may take: some tens of seconds.
_MOST_ROUND_SAMPLES = 16_000_000
_MOST_REPLAYED_SAMPLES = 200_000_000
_MOST_REPLAYED_STEPS = 2_000_000
_USUAL_ROUND_SAMPLES = 4_000_000


def check_ranks(world_size: int, rank: int, max_world_size: int) -> None:
    if world_size > max_world_size:
        raise UsageError(f"This server plans for up to {max_world_size:,} ranks. See --max-world-size.")
    if rank >= world_size:
        raise UsageError(f"The rank must be below the world size, {world_size}, since ranks count from 0.")


def check_position(run: Run, position: Position, max_world_size: int) -> None:
    """A state lists the layouts under which its round is to be replayed, and those are the client's to choose."""
    layouts = [attempt.layout for attempt in position.attempts]
    if max(position.epoch, position.step) > LAST_STEP or any(len(a.budget.buckets) > _MOST_BUCKETS for a in layouts):
        raise UsageError("This is not a loader's state: it holds an impossible number.")
    if (ranks := max((layout.world_size for layout in layouts), default=1)) > max_world_size:
        raise UsageError(f"The state is from {ranks:,} ranks. Start the server with --max-world-size {ranks}.")
    if len(layouts) > _MOST_ATTEMPTS or not _is_affordable(run, layouts):
        raise UsageError(
            "This state's round would take too long to replay here. Resume from an earlier one, or with a local loader."
        )


def _is_affordable(run: Run, layouts: list[Batching]) -> bool:
    """An estimate from above: every attempt is taken to carry on the largest round that any of them can start."""
    seconds = sum(selection.seconds for selection in run.selections) / sum(len(s.rows) for s in run.selections)
    typical = np.array([run.recipe.fixed_frames or int(seconds * run.frame_rate)])
    epoch_samples = sum(run.quotas)
    batches = [max(int(run.recipe.batch_cutter(layout.budget).capacity(typical)[0]), 1) for layout in layouts]
    steps = [min(batch * a.world_size, epoch_samples) for batch, a in zip(batches, layouts, strict=True)]
    rounds = [
        max(min(RANK_SAMPLES[1] * layout.world_size, _USUAL_ROUND_SAMPLES), 8 * step * layout.steps_multiple)
        for layout, step in zip(layouts, steps, strict=True)
    ]
    largest = min(max(rounds, default=0), epoch_samples)
    return (
        largest <= _MOST_ROUND_SAMPLES
        and sum(largest + a.world_size * a.steps_multiple for a in layouts) <= _MOST_REPLAYED_SAMPLES
        and all(layout.world_size * layout.steps_multiple <= _MOST_ROUND_SAMPLES for layout in layouts)
        and sum(largest // step + a.steps_multiple for a, step in zip(layouts, steps, strict=True))
        <= _MOST_REPLAYED_STEPS
    )
