"""The line in the log that tells what an epoch holds and what it leaves out."""

import logging
from collections import Counter

from shardwriter.common.counts import describe_counts
from stream.catalog.selection import Loss
from stream.run.losses import OVER_BUDGET, describe_time
from stream.run.run import Run

_NAMED_DATASETS = 3

_log = logging.getLogger("speechshards")


def epoch_size(run: Run) -> tuple[float, float]:
    """Its samples and their seconds. Of a source that it takes only in part, those are averages."""
    samples = seconds = 0.0
    for place in run.drawn_sources:
        selection, over = run.selections[place], run.losses.by_source[place].get(OVER_BUDGET, Loss(0, 0))
        laps = run.quotas[place - place % run.group_size] / len(selection.rows)
        samples += laps * (len(selection.rows) - over.samples)
        seconds += laps * (selection.seconds - over.seconds)
    return samples, seconds


def log_epoch(run: Run) -> None:
    """One line, from the counts that the run has already. If anything is left out, it is a warning, so it is seen."""
    (samples, seconds), lost_seconds = epoch_size(run), 0.0
    filtered: Counter[str] = Counter()
    lost: Counter[str] = Counter()
    places = run.drawn_sources
    for place in places:
        selection, losses = run.selections[place], run.losses.by_source[place]
        filtered.update(selection.filtered_out)
        lost.update({reason: loss.samples for reason, loss in losses.items()})
        lost_seconds += sum(loss.seconds for loss in losses.values())
    names = list(dict.fromkeys(str(run.stores[place]) for place in places))
    more = f" and {len(names) - _NAMED_DATASETS:,} more" if len(names) > _NAMED_DATASETS else ""
    datasets = ", ".join(names[:_NAMED_DATASETS]) + more
    parts = [f"An epoch of {datasets} holds {samples:,.0f} samples, {describe_time(seconds)}."]
    if lost:
        parts.append(f"The recipe and the budget leave out {describe_counts(lost)}, {describe_time(lost_seconds)}.")
    if filtered:
        parts.append(f"The filters leave out {describe_counts(filtered)}.")
    if lost or filtered:
        _log.warning(" ".join(parts))
    else:
        _log.info("%s Nothing is left out.", parts[0])
