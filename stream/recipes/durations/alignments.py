"""What the plan must know of alignments. The index lacks it, so they are all read once."""

from collections.abc import Iterator

import numpy as np

from shardwriter.format.members import decode_alignment
from stream.catalog.summaries import summaries
from stream.catalog.table import Arrays, Table
from stream.recipes.durations.phones import tokenize

# Raise it when `tokenize` would give other results.
_VERSION = 1


def alignment_facts(table: Table, column: str) -> Arrays:
    """For each sample, `tokens` (0 without phones) and the `start` and `end` of its phones in seconds.

    `symbols` has each shard's distinct tokens, in the order in which they first appear.
    """
    return summaries(table, column, f"phones {_VERSION}", _summarise)


def _summarise(members: Iterator[bytes | None]) -> Arrays:
    rows: list[tuple[int, float, float]] = []
    symbols: dict[str, None] = {}
    for data in members:
        found = tokenize(decode_alignment(data), None) if data else None
        if found and found.starts:
            rows.append((len(found.symbols), found.starts[0], found.starts[-1]))
            symbols |= dict.fromkeys(found.symbols)
        else:
            rows.append((0, 0.0, 0.0))
    tokens, start, end = np.array(rows).T
    return {"tokens": tokens.astype(np.int32), "start": start, "end": end, "symbols": np.array([*symbols], str)}
