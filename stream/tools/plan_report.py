"""A dry run: what an epoch will be like, from the index alone."""

from collections import Counter
from typing import Any

import numpy as np

from shardwriter.common.counts import describe_counts
from stream.pipeline.steps import leg_windows
from stream.plan.cutter import Shapes
from stream.plan.position import Position
from stream.run.run import Run

# Byte ranges are looked up for this many samples, and the rest is scaled from them.
_MEASURED_SAMPLES = 200_000


def plan_report(run: Run, epoch: int) -> dict[str, Any]:
    tables, by_source = [], np.zeros(len(run.sources), np.int64)
    repeats = measured = window_bytes = 0
    tar_bytes: Counter[tuple[int, str]] = Counter()
    for leg in run.planner.legs(Position(epoch), run.layout):
        round = leg.round
        tables.append(np.stack([round.sizes, round.frames, round.longest, round.padded_frames]))
        repeats += round.repeats
        by_source += np.bincount(round.sources(), minlength=len(by_source))
        for rank in range(run.layout.world_size):
            for window in leg_windows(run, leg, rank) if measured < _MEASURED_SAMPLES else ():
                spans = window.spans_by_first_use()
                for span in spans:
                    tar_bytes[span.source, span.path] += span.size
                measured += window.samples
                window_bytes = max(window_bytes, sum(span.size for span in spans))
    sizes, frames, longest, padded = np.concatenate(tables, axis=2)
    fill = float(run.cutter.fill(Shapes(sizes, longest, frames)).mean())
    # The plan holds a group as one item, as long as its rows together.
    sizes, longest, repeats = sizes * run.group_size, longest // run.group_size, repeats * run.group_size
    by_source = by_source[:: run.group_size].repeat(run.group_size)
    samples = int(sizes.sum())
    rank, step = np.unravel_index(padded.argmax(), padded.shape)
    return {
        "epoch": epoch,
        "world_size": run.layout.world_size,
        "steps": sizes.shape[1],
        "rounds": len(tables),
        "samples": samples,
        "samples_by_source": by_source.tolist(),
        "repeated": repeats,
        "hours": float(frames.sum() / run.frame_rate / 3600),
        "mean_batch_size": float(sizes.mean()),
        "padding": float(1 - frames.sum() / padded.sum()),
        "fill": fill,
        "longest_over_mean": float((longest.max(axis=0) / longest.mean(axis=0)).mean()),
        "largest_batch": {
            "rank": int(rank),
            "step": int(step),
            "items": int(sizes[rank, step]),
            "longest": int(longest[rank, step]),
            "frames": int(padded[rank, step]),
        },
        "excluded": run.excluded,
        "excluded_hours": sum(loss.seconds for losses in run.losses.by_source for loss in losses.values()) / 3600,
        "refusals": run.losses.shortfalls(run.drawn_sources),
        "bytes_to_read": tar_bytes.total() * samples // measured,
        "bytes_of": {part: size * samples // measured for part, size in _parts(run, tar_bytes).items()},
        "bytes_are_estimated": measured < samples,
        # One round in use, and the next on its way.
        "cache_bytes": window_bytes * min(len(tables), 2),
    }


def _parts(run: Run, tar_bytes: Counter[tuple[int, str]]) -> dict[str, int]:
    """How many of the bytes are the sources' audio, and how many each other dataset's."""
    mains = {(n, shard.files["main"].path) for n, table in enumerate(run.tables) for shard in table.manifest.shards}
    parts = {"audio": sum(size for tar, size in tar_bytes.items() if tar in mains)}
    for place, name in enumerate(run.others, len(run.sources)):
        parts[name.rstrip("/")] = sum(size for (source, _), size in tar_bytes.items() if source == place)
    return parts


def format_report(report: dict[str, Any]) -> str:
    largest = "{items:,} items x {longest:,} = {frames:,} frames, on rank {rank} at step {step}"
    about = "about " if report["bytes_are_estimated"] else ""
    lines = {
        "steps": "{steps:,} on each of {world_size:,} ranks in epoch {epoch} (rounds: {rounds:,})".format(**report),
        "samples": "{samples:,}, {hours:,.3f} hours with prompts, {repeated:,} repeated".format(**report),
        "by source": ", ".join(f"{count:,}" for count in report["samples_by_source"]),
        "excluded": describe_counts(report["excluded"]),
        "hours lost": f"{report['excluded_hours']:,.3f} to the recipe and the budget",
        "batch size": f"{report['mean_batch_size']:,.1f} on average",
        "padding": f"{report['padding']:.1%}",
        "budget filled": f"{report['fill']:.1%}",
        "longest item": f"{report['longest_over_mean']:.3f} x the ranks' mean in a step",
        "largest batch": largest.format(**report["largest_batch"]),
        "to read": f"{about}{report['bytes_to_read'] / 1e6:,.1f} MB over all ranks",
        "of that": ", ".join(f"{size / 1e6:,.1f} MB for {part}" for part, size in report["bytes_of"].items() if size),
        "cache needed": f"{about}{report['cache_bytes'] / 1e6:,.1f} MB a rank, if the data is remote",
    }
    table = [f"{label:<14} {value}" for label, value in lines.items() if value]
    refusals = ["", "A loader refuses this run.", *report["refusals"]] if report["refusals"] else []
    return "\n".join(table + refusals)
