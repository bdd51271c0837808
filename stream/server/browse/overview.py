"""A dataset's totals, from its manifest and catalog, and its rejects."""

import json
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from shardwriter.storage.urls import redact_text
from stream.catalog.table import Table
from stream.plan.arrays import Floats

_LISTED_SPEAKERS = 12
_MOST_BARS = 48
_REJECTS_A_REASON = 100


def overview(table: Table, seconds: Floats, speakers: pa.ChunkedArray) -> dict[str, Any]:
    manifest = table.manifest
    totals = pa.table({"name": speakers, "seconds": seconds}).drop_null().group_by("name", use_threads=False)
    by_speaker = totals.aggregate([("seconds", "sum"), ([], "count_all")])
    by_speaker = by_speaker.rename_columns({"seconds_sum": "seconds", "count_all": "samples"})
    most = by_speaker.sort_by([("seconds", "descending"), ("name", "ascending")])[:_LISTED_SPEAKERS]
    return {
        "samples": manifest.samples,
        "hours": manifest.seconds / 3600,
        "speakers": manifest.speakers,
        "shards": len(manifest.shards),
        "median_seconds": float(np.median(seconds)),
        "splits": manifest.splits,
        "languages": manifest.languages,
        "columns": {name: column.describe() for name, column in manifest.columns.items()},
        "rejected": manifest.rejected,
        "histogram": _histogram(seconds),
        "top_speakers": most.to_pylist(),
    }


def _histogram(seconds: Floats) -> dict[str, Any]:
    """Bars of a round width from 0. The last is open, so that a few long samples don't squeeze the rest."""
    top = max(float(np.quantile(seconds, 0.999)), 0.01)
    bars = np.clip(2 * len(seconds) ** 0.5, 24, _MOST_BARS)
    width = next(step * 10.0**power for power in range(-3, 9) for step in (1, 2, 5) if step * 10.0**power * bars > top)
    edges = np.round(np.arange(int(top / width) + 1) * width, 3)
    counts = np.bincount(np.searchsorted(edges, seconds, side="right") - 1, minlength=len(edges))
    return {"starts": edges.tolist(), "counts": counts.tolist()}


def first_rejects(table: Table) -> dict[str, list[dict[str, str]]]:
    """The first few for each reason. Reading stops when every reason has them."""
    wanted = {reason: min(count, _REJECTS_A_REASON) for reason, count in table.manifest.rejected.items()}
    found: dict[str, list[dict[str, str]]] = defaultdict(list)
    left = sum(wanted.values())
    for line in (line for file in table.manifest.rejected_files if left for line in table.store.lines(file.path)):
        reject = json.loads(line)
        if len(found[reject["reason"]]) < wanted.get(reject["reason"], 0):
            found[reject["reason"]].append({key: redact_text(reject[key]) for key in ("id", "source", "detail")})
            if not (left := left - 1):
                break
    return found
