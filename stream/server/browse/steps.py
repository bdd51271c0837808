"""What each rank gets at one step, from the plan alone."""

from typing import Any

import numpy as np

from stream.plan.planner import Leg
from stream.server.browse.library import Library
from stream.server.epochs import Epoch

_LISTED_ITEMS = 256


def describe_step(library: Library, epoch: Epoch, step: int, ranks: range) -> dict[str, Any]:
    leg = epoch.leg(step)
    return {
        "steps": epoch.steps,
        "frame_rate": epoch.run.frame_rate,
        "frames": int(leg.round.frames[:, leg.first].sum()),
        "padded_frames": int(leg.round.padded_frames[:, leg.first].sum()),
        "samples": int(leg.round.sizes[:, leg.first].sum()) * epoch.run.group_size,
        "ranks": [_describe_batch(library, epoch, leg, rank) for rank in ranks],
    }


def _describe_batch(library: Library, epoch: Epoch, leg: Leg, rank: int) -> dict[str, Any]:
    round, step, group = leg.round, leg.first, epoch.run.group_size
    picks, repeated = epoch.run.batch_rows(*round.batches(rank, slice(step, step + 1)))
    picks = picks[:_LISTED_ITEMS]
    draws = epoch.run.draw(picks, epoch.run.cutter.longest)
    ids = np.empty(len(picks), object)
    for source, own in picks.by_source():
        ids[own] = library.datasets[library.dataset_of_source[source]].samples.ids(picks.rows[own])
    columns = {
        "dataset": np.array(library.dataset_of_source)[picks.sources],
        "row": picks.rows,
        "id": ids,
        "frames": draws["frames"],
        **epoch.run.recipe.listed_draws(draws),
        "repeated": repeated[: len(picks)],
    }
    items = zip(*(values.tolist() for values in columns.values()), strict=True)
    return {
        "rank": rank,
        "size": int(round.sizes[rank, step]) * group,
        "longest": int(round.longest[rank, step]) // group,
        "frames": int(round.frames[rank, step]),
        "items": [dict(zip(columns, item, strict=True)) for item in items],
    }
