"""The samples of a dataset that a source stands for."""

import hashlib
import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardwriter.errors import UsageError
from stream.catalog.table import Arrays, Table, digest, narrow
from stream.plan.arrays import Ints, Mask
from stream.plan.random import scattered

# For some rows, which of them each reason rules out.
Exclusions = Callable[[Table, Ints], Mapping[str, Mask]]

_REASON = "excluded: "


class Loss(NamedTuple):
    """What one reason leaves out."""

    samples: int
    seconds: float


@dataclass(frozen=True)
class Filters:
    """`limit` keeps to the first rows: the dataset as it was before it grew."""

    splits: Sequence[str]
    where: Sequence[str]
    exclude_ids: Collection[str]
    exclude_speakers: Collection[str]
    limit: int


class Selection:
    """`allowed` marks what the filters let through, prompts included. `rows` is what the recipe keeps of that.

    `filtered_out` counts the rest by filter, and `losses` by the first of the recipe's reasons that applies.
    """

    def __init__(self, table: Table, filters: Filters, recipe_key: str, exclusions: Exclusions) -> None:
        self.table, self._filters, self._exclusions = table, filters, exclusions
        _check_splits(table, filters.splits)
        self.key = digest(filters)
        self._filtered = filtered = table.derive(f"filters {self.key}", lambda: _apply_filters(table, filters))
        self.allowed: Mask = filtered["allowed"]
        self.rows_key = f"rows {self.key} {recipe_key}"
        kept = table.derive(self.rows_key, self._apply_recipe)
        self.rows = kept["rows"]
        self.seconds = int(kept["microseconds"][0]) / 1e6
        self.fingerprint = kept["fingerprint"].tobytes().hex()
        self.filtered_out = {reason: numbers[0] for reason, numbers in _by_reason(filtered).items()}
        # A sample that has neither audio nor the recipe's codes has no known length, and counts as an average one.
        mean = self.seconds / max(len(self.rows), 1)
        self.losses = {
            reason: Loss(samples, microseconds / 1e6 + unmeasured * mean)
            for reason, (samples, microseconds, unmeasured) in _by_reason(kept).items()
        }
        # The recipe's other datasets, such as one of noises, by name. The run fills it in.
        self.others: Mapping[str, Selection] = {}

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

    def some_allowed(self, count: int) -> Ints:
        """About `count` of the allowed rows, spread over them all, and the same each time."""

        def build() -> Arrays:
            share = count / np.count_nonzero(self.allowed)
            parts = [rows[scattered(len(rows), math.ceil(share * len(rows)))] for rows in self.allowed_pieces()]
            return {"rows": np.concatenate(parts)}

        return self.table.derive(f"{count} of {self.key}", build)["rows"]

    def _apply_recipe(self) -> Arrays:
        losses: Arrays = {}
        parts, microseconds = [], 0
        fingerprint = hashlib.sha256(np.packbits(self.allowed[: self._filters.limit]).tobytes())
        for rows in self.allowed_pieces():
            kept = np.ones(len(rows), bool)
            for reason, ruled_out in self._exclusions(self.table, rows).items():
                lost = rows[kept & ruled_out]
                numbers = len(lost), self.table.microseconds(lost), np.count_nonzero(self.table.seconds(lost) == 0)
                losses[_REASON + reason] = np.array(numbers) + losses.get(_REASON + reason, 0)
                kept &= ~ruled_out
            parts.append(narrow(rows[kept]))
            microseconds += self.table.microseconds(rows[kept])
        return {
            "rows": np.concatenate(parts),
            "microseconds": np.array([microseconds]),
            "fingerprint": np.frombuffer(fingerprint.digest(), np.uint8),
            **losses,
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
    arrays: Arrays = {"allowed": allowed}

    def keep(reason: str, passing: Mask) -> None:
        arrays[_REASON + reason] = np.array([np.count_nonzero(allowed & ~passing)]) + arrays.get(_REASON + reason, 0)
        np.logical_and(allowed, passing, out=allowed)

    if filters.splits:
        keep("other split", table.fields.among("split", filters.splits))
    for where in filters.where:
        keep("where", table.fields.matching(where))
    for field, names in (("id", filters.exclude_ids), ("speaker", filters.exclude_speakers)):
        if names:
            listed = table.fields.among(field, names)
            keep(f"listed {field}", ~listed)
            arrays[f"any {field}"] = np.array([listed.any()])
    return arrays


def _by_reason(arrays: Arrays) -> dict[str, list[int]]:
    """The numbers of each reason that leaves out anything. The first counts its samples."""
    named = ((name, numbers) for name, numbers in arrays.items() if name.startswith(_REASON))
    return {name.removeprefix(_REASON): numbers.tolist() for name, numbers in named if numbers[0]}
