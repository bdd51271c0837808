"""What a run leaves out: a line that tells of it, and a refusal where the user didn't choose it."""

import logging
import math
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from shardwriter.common.counts import describe_counts
from stream.catalog.selection import Loss
from stream.plan.random import Random, key_of, keys_for, scattered
from stream.recipes.base import Probe
from stream.recipes.unasked import Unasked
from stream.run.options import DEFAULT_MAX_SECONDS

if TYPE_CHECKING:
    from stream.run.run import Run

OVER_BUDGET = "over budget"
_NAMED_DATASETS = 3
_PROBE_SAMPLES = 1024
_DEFAULT_BUDGET = Unasked(
    f"With no budget given, a batch holds max_seconds={DEFAULT_MAX_SECONDS}. Raise it to keep them.",
    f"To do without them, pass max_seconds={DEFAULT_MAX_SECONDS} yourself.",
)

_log = logging.getLogger("speechshards")


def log_epoch(run: "Run") -> None:
    """One line, from the counts that the run has already. If anything is left out, it is a warning, so it is seen."""
    samples = seconds = lost_seconds = 0.0
    filtered: Counter[str] = Counter()
    lost: Counter[str] = Counter()
    places = _drawn_sources(run)
    for place in places:
        selection, losses = run.selections[place], run.losses[place]
        laps = run.quotas[place - place % run.group_size] / len(selection.rows)
        over = losses.get(OVER_BUDGET, Loss(0, 0))
        samples += laps * (len(selection.rows) - over.samples)
        seconds += laps * (selection.seconds - over.seconds)
        filtered.update(selection.filtered_out)
        lost.update({reason: loss.samples for reason, loss in losses.items()})
        lost_seconds += sum(loss.seconds for loss in losses.values())
    names = list(dict.fromkeys(str(run.stores[place]) for place in places))
    more = f" and {len(names) - _NAMED_DATASETS:,} more" if len(names) > _NAMED_DATASETS else ""
    parts = [
        f"An epoch of {', '.join(names[:_NAMED_DATASETS])}{more} holds {samples:,.0f} samples, {_duration(seconds)}."
    ]
    if lost:
        parts.append(f"The recipe and the budget leave out {describe_counts(lost)}, {_duration(lost_seconds)}.")
    if filtered:
        parts.append(f"The filters leave out {describe_counts(filtered)}.")
    if lost or filtered:
        _log.warning(" ".join(parts))
    else:
        _log.info("%s Nothing is left out.", parts[0])


def shortfalls(run: "Run") -> list[str]:
    """Each way in which a source would give far less than the user asked for, with the ways out."""
    found = ((place, check(run, place)) for place in _drawn_sources(run) for check in (_lost_hours, _scarce_prompts))
    return [f"Source {place}, {run.stores[place]}, {fault}" for place, fault in found if fault]


def unasked(run: "Run") -> dict[str, Unasked]:
    """The reasons for leaving a sample out that the user didn't choose."""
    return run.recipe.unasked() | ({} if run.options.has_budget else {OVER_BUDGET: _DEFAULT_BUDGET})


def _lost_hours(run: "Run", place: int) -> str | None:
    losses, reasons = run.losses[place], unasked(run)
    offered = run.selections[place].seconds + sum(loss.seconds for why, loss in losses.items() if why != OVER_BUDGET)
    lost = {reason: loss for reason, loss in losses.items() if reason in reasons}
    share = round(sum(loss.seconds for loss in lost.values()) / (offered or 1), 9)
    if share <= run.options.max_left_out:
        return None
    lines = [f"would lose {share:.0%} of its {_duration(offered)} to limits that you didn't set, or to missing data."]
    for reason, loss in sorted(lost.items(), key=lambda item: -item[1].seconds):
        lines.append(
            f"  {reason}: {loss.samples:,} samples, {_duration(loss.seconds)}. {' '.join(reasons[reason])}".rstrip()
        )
    enough = math.ceil(round(share * 100, 7)) / 100
    return "\n".join(
        [*lines, f"  The loader's max_left_out={enough:g} accepts a loss of this size, whatever its cause."]
    )


def _scarce_prompts(run: "Run", place: int) -> str | None:
    """The probe has draws of its own, so that no seed, epoch or rank decides whether a run is refused."""
    if not run.options.min_prompt_share:
        return None
    selection = run.selections[place]
    rows = selection.rows[scattered(len(selection.rows), _PROBE_SAMPLES)].astype(np.int64)
    longest = run.cutter.longest // run.group_size
    probe = Probe(rows, Random(keys_for(rows, key_of("probe"))), longest, run.options.min_prompt_share)
    cause = run.recipe.prompt_shortage(selection, probe)
    return cause and f"has too few prompts. {cause} To go on as it is, give the loader min_prompt_share=0."


def _drawn_sources(run: "Run") -> list[int]:
    """A pair has the weight of its first source."""
    return [place for place in range(len(run.sources)) if run.sources[place - place % run.group_size].weight != 0]


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:,.2f} hours" if seconds >= 360 else f"{seconds:.1f} seconds"
