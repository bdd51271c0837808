"""A dataset's totals, from its manifest and catalog, and its rejects."""

import json
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from shardwriter.storage.urls import redact_text
from stream.catalog.table import Table

_REJECTS_A_REASON = 100


def overview(table: Table, seconds: pa.ChunkedArray) -> dict[str, Any]:
    manifest = table.manifest
    return {
        "samples": manifest.samples,
        "hours": manifest.seconds / 3600,
        "speakers": manifest.speakers,
        "shards": len(manifest.shards),
        "median_seconds": float(np.median(seconds.to_numpy())),
        "splits": manifest.splits,
        "languages": manifest.languages,
        "columns": {name: column.describe() for name, column in manifest.columns.items()},
        "rejected": manifest.rejected,
    }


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
