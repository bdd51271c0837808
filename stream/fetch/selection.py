"""The samples of a dataset that a source stands for."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardwriter.errors import UsageError
from stream.fetch.table import Arrays, Table, digest, narrow
from stream.fetch.where import among, matching
from stream.plan.arrays import Ints, Mask

# For some rows, which of them each reason rules out.
Exclusions = Callable[[Table, Ints], Mapping[str, Mask]]

_REASON = "excluded: "


@dataclass(frozen=True)
class Filters:
    """`limit` keeps to the first rows: the dataset as it was before it grew."""

    splits: Sequence[str]
    where: Sequence[str]
    exclude_ids: Collection[str]
    exclude_speakers: Collection[str]
    limit: int


class Selection:
    """`allowed` marks what the filters let through, prompts included. `rows` is what the recipe keeps of that."""

    def __init__(self, table: Table, filters: Filters, recipe_key: str, exclusions: Exclusions) -> None:
        self.table, self._filters, self._exclusions = table, filters, exclusions
        _check_splits(table, filters.splits)
        self.key = digest(filters)
        filtered = table.derive(f"filters {self.key}", lambda: _apply_filters(table, filters))
        self._filtered = filtered
        self.allowed: Mask = filtered["allowed"]
        self.rows_key = f"rows {self.key} {recipe_key}"
        kept = table.derive(self.rows_key, lambda: self._apply_recipe(exclusions, filters.limit))
        self.rows = kept["rows"]
        self.seconds = int(kept["microseconds"][0]) / 1e6
        self.fingerprint = kept["fingerprint"].tobytes().hex()
        self.excluded = {
            name.removeprefix(_REASON): int(count[0])
            for name, count in (filtered | kept).items()
            if name.startswith(_REASON) and count[0]
        }

    def narrowed(self, key: str, more: Exclusions) -> "Selection":
        """Less the rows that `more` rules out. `key` must name all that it depends on."""

        def exclusions(table: Table, rows: Ints) -> Mapping[str, Mask]:
            return {**self._exclusions(table, rows), **more(table, rows)}

        return Selection(self.table, self._filters, f"{self.rows_key} {key}", exclusions)

    def lists_any(self, field: str) -> bool:
        """Whether the list of ids or speakers to leave out names anything in the dataset."""
        return bool(self._filtered[f"any {field}"][0])

    def allowed_pieces(self) -> Iterator[Ints]:
        return (rows[self.allowed[rows]] for rows in self.table.row_pieces())

    def _apply_recipe(self, exclusions: Exclusions, limit: int) -> Arrays:
        counts: Counter[str] = Counter()
        parts, microseconds = [], 0
        fingerprint = hashlib.sha256(np.packbits(self.allowed[:limit]).tobytes())
        for rows in self.allowed_pieces():
            kept = np.ones(len(rows), bool)
            for reason, ruled_out in exclusions(self.table, rows).items():
                counts[reason] += int((kept & ruled_out).sum())
                kept &= ~ruled_out
            parts.append(narrow(rows[kept]))
            # Whole numbers add up alike on every machine.
            microseconds += int(np.ceil(self.table.seconds(rows[kept]) * 1e6).astype(np.int64).sum())
        return {
            "rows": np.concatenate(parts),
            "microseconds": np.array([microseconds]),
            "fingerprint": np.frombuffer(fingerprint.digest(), np.uint8),
            **_as_arrays(counts),
        }


def _check_splits(table: Table, splits: Sequence[str]) -> None:
    known = table.manifest.splits
    listed = ", ".join(known) or "none"
    if unknown := [split for split in splits if split not in known]:
        raise UsageError(f"{table.store} has no split {unknown[0]!r}. Its splits: {listed}.")
    if not splits and len(known) == 1 and sum(known.values()) < len(table):
        warnings.warn(f"{table.store} has the split {listed} and samples in none. Both are read.", stacklevel=1)
    if not splits and len(known) > 1:
        raise UsageError(f"{table.store} has several splits: {listed}. Choose with split=, which also takes a list.")


def _apply_filters(table: Table, filters: Filters) -> Arrays:
    allowed = np.zeros(len(table), bool)
    allowed[: filters.limit] = True
    counts: Counter[str] = Counter()

    found: Arrays = {}

    def keep(reason: str, passing: Mask) -> None:
        counts[reason] += int(np.count_nonzero(allowed & ~passing))
        np.logical_and(allowed, passing, out=allowed)

    if filters.splits:
        keep("other split", among(table, "split", filters.splits))
    for where in filters.where:
        keep("where", matching(table, where))
    for field, names in (("id", filters.exclude_ids), ("speaker", filters.exclude_speakers)):
        if names:
            listed = among(table, field, names)
            keep(f"listed {field}", ~listed)
            found[f"any {field}"] = np.array([listed.any()])
    return {"allowed": allowed, **found, **_as_arrays(counts)}


def _as_arrays(counts: Mapping[str, int]) -> Arrays:
    return {_REASON + reason: np.array([count]) for reason, count in counts.items()}
