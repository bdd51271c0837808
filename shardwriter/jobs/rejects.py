"""The inputs that a job leaves out, and its budget for them."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from shardwriter.counts import describe_counts
from shardwriter.errors import CorpusError
from shardwriter.format.manifest import REJECTED, File, publish_file
from shardwriter.storage.store import Store
from shardwriter.utterance import Rejected

# Dropping a repeated row loses nothing, so it is counted but not held against the budget.
DUPLICATE = "duplicate"


class Rejects:
    def __init__(self, store: Store, name: str, scratch: Path, max_share: float) -> None:
        self.counts: Counter[str] = Counter()
        self.inputs = 0
        self._store, self._name, self._max_share = store, name, max_share
        self._path = scratch / REJECTED
        self._file = self._path.open("w", encoding="utf-8", errors="backslashreplace")
        self._first: Rejected | None = None

    def add(self, rejected: Rejected) -> None:
        self.counts[rejected.reason] += 1
        if rejected.reason != DUPLICATE:
            self._first = self._first or rejected
        self._file.write(json.dumps(asdict(rejected), ensure_ascii=False) + "\n")

    def check(self) -> None:
        """Stop as soon as the job can no longer end within its budget."""
        inputs, lost = self.inputs, self.counts.total() - self.counts[DUPLICATE]
        if lost and lost / (inputs - self.counts[DUPLICATE]) > self._max_share:
            raise self.failure(
                f"Stopped, as more than --max-rejected {self._max_share * 100:g}% of {inputs:,} inputs are rejected",
                "Mend them, or raise --max-rejected.",
            )

    def failure(self, problem: str, way_out: str) -> CorpusError:
        assert self._first is not None
        self.publish()
        return CorpusError(
            f"{problem}: {describe_counts(self.counts)}. The first is {self._first.id!r} at {self._first.source}: "
            f"{self._first.detail.rstrip('.')}. See {self._store.describe(self._name)}. {way_out}"
        )

    def publish(self) -> File:
        self.close()
        return publish_file(self._store, self._path, self._name)

    def close(self) -> None:
        self._file.close()
