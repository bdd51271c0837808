"""What each rank gets at one step, from the plan alone. Frames are in the recipe's unit, which may be tokens."""

from typing import Any

import numpy as np

from stream.plan.planner import Leg
from stream.recipes.base import Draws
from stream.recipes.transforms.chain import PROMPT
from stream.run.run import Run
from stream.server.browse.library import Library
from stream.server.epochs import Epoch

_LISTED_ITEMS = 256


def describe_step(library: Library, epoch: Epoch, step: int, ranks: range) -> dict[str, Any]:
    leg = epoch.leg(step)
    return {
        "steps": epoch.steps,
        "frames": int(leg.round.frames[:, leg.first].sum()),
        "padded_frames": int(leg.round.padded_frames[:, leg.first].sum()),
        "samples": int(leg.round.sizes[:, leg.first].sum()) * epoch.run.group_size,
        "ranks": [_describe_batch(library, epoch.run, leg, rank) for rank in ranks],
    }


def _describe_batch(library: Library, run: Run, leg: Leg, rank: int) -> dict[str, Any]:
    round, step, group = leg.round, leg.first, run.group_size
    picks, repeated = run.batch_rows(*round.batches(rank, slice(step, step + 1)))
    picks = picks[:_LISTED_ITEMS]
    draws = run.draw(picks, run.cutter.longest)
    listed = run.recipe.listed_draws(draws) | {"frames": draws["frames"], "repeated": repeated[: len(picks)]}
    applied = {prefix.rstrip("/"): draws[f"{prefix}applied"] for prefix in run.recipe.transform_prefixes}
    items: dict[int, dict[str, Any]] = {}
    for source, own in picks.by_source():
        rows, drawn = picks.rows[own], _by_item({name: values[own] for name, values in listed.items()})
        ids, codec = run.samples[source].ids(rows), run.tables[source].codec
        for place, id, one, prompt in zip(own.tolist(), ids, drawn, _prompts(run, source, drawn), strict=True):
            frames = one["frames"] - (prompt["frames"] if prompt else 0)
            changes = [name for name, items_changed in applied.items() if items_changed[place]]
            of_prompt = [name for name in changes if prompt and name.startswith(PROMPT)]
            items[place] = {
                "dataset": library.dataset_of_source[source],
                "id": id,
                "seconds": one["audio_frames"] / codec.frame_rate
                if codec and "audio_frames" in one
                else frames / run.frame_rate,
                "start": one.get("crop_start", 0) / run.frame_rate,
                "speed": one["speed"],
                "frames": frames,
                "changes": [name for name in changes if name not in of_prompt],
                "prompt": prompt and prompt | {"changes": of_prompt},
                "repeated": one["repeated"],
            }
    return {
        "rank": rank,
        "size": int(round.sizes[rank, step]) * group,
        "longest": int(round.longest[rank, step]) // group,
        "frames": int(round.frames[rank, step]),
        "padded_frames": int(round.padded_frames[rank, step]),
        "items": [items[place] for place in range(len(picks))],
    }


def _prompts(run: Run, source: int, drawn: list[dict[str, Any]]) -> list[dict[str, Any] | None]:
    """`until` is where a prefix ends, in the seconds of the stored sample. It is None for a whole one."""
    table, places = run.tables[source], [n for n, one in enumerate(drawn) if one["prompt_row"] is not None]
    rows = np.array([drawn[place]["prompt_row"] for place in places], np.int64)
    stored = zip(run.samples[source].ids(rows), table.seconds(rows).tolist(), table.frames(rows).tolist(), strict=True)
    prompts: list[dict[str, Any] | None] = [None] * len(drawn)
    for place, (id, seconds, frames) in zip(places, stored, strict=True):
        one = drawn[place]
        kept, speed = one.get("prompt_stored_frames", frames), one.get("prompt_speed", 1)
        until = kept / table.codec.frame_rate if table.codec and kept < frames else None
        prompts[place] = {
            "id": id,
            "seconds": (until or seconds) / speed,
            "speed": speed,
            "frames": one["prompt_frames"],
            "until": until,
            "phonemes": one.get("prompt_phonemes") if until else None,
        }
    return prompts


def _by_item(draws: Draws) -> list[dict[str, Any]]:
    return [dict(zip(draws, item, strict=True)) for item in zip(*(one.tolist() for one in draws.values()), strict=True)]
