"""What a run leaves out: a line that tells of it, and a refusal where the user didn't choose it."""

import logging
from collections import Counter
from typing import TYPE_CHECKING

from shardwriter.counts import describe_counts
from stream.fetch.selection import Loss

if TYPE_CHECKING:
    from stream.run import Run

OVER_BUDGET = "over budget"
_NAMED_DATASETS = 3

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
    parts = [f"An epoch of {', '.join(names[:_NAMED_DATASETS])}{more} holds {samples:,.0f} samples, {_hours(seconds)}."]
    if lost:
        parts.append(f"The recipe and the budget leave out {describe_counts(lost)}, {_hours(lost_seconds)}.")
    if filtered:
        parts.append(f"The filters leave out {describe_counts(filtered)}.")
    if lost or filtered:
        _log.warning(" ".join(parts))
    else:
        _log.info("%s Nothing is left out.", parts[0])


def _drawn_sources(run: "Run") -> list[int]:
    """A pair has the weight of its first source."""
    return [place for place in range(len(run.sources)) if run.sources[place - place % run.group_size].weight != 0]


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.{1 if seconds >= 36_000 else 3}f} hours"
