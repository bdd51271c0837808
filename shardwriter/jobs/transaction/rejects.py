"""The inputs that a job leaves out, and its budget for them."""

import json
import shutil
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from shardwriter.common.counts import describe_counts
from shardwriter.errors import CorpusError
from shardwriter.format.manifest import REJECTED, File, Manifest
from shardwriter.jobs.transaction.workspace import Workspace
from shardwriter.utterance import Rejected

DUPLICATE, REMOVED, NO_SPEECH, TOO_SHORT = "duplicate", "removed", "no speech", "too short"
# These are repeated, or are what the user asked to drop. They are counted, but not held against the budget.
HARMLESS = (DUPLICATE, REMOVED, NO_SPEECH, TOO_SHORT)


def as_line(rejected: Rejected) -> str:
    return json.dumps(asdict(rejected), ensure_ascii=False).encode(errors="backslashreplace").decode()


def unread_ids(lines: Iterable[str]) -> list[str]:
    """Those whose fault may have been the machine's, and not the input's."""
    return [line["id"] for line in map(json.loads, lines) if line["reason"] in ("missing", "unreadable")]


class Rejects:
    """They wait in `scratch`, until they are published as `path`."""

    def __init__(self, scratch: Path, earlier: Manifest | None, max_share: float) -> None:
        self.counts: Counter[str] = Counter()
        self.inputs = 0
        self.max_share = max_share
        self.path = f"rejected-{earlier.generation + 1:06d}.jsonl" if earlier else REJECTED
        self._local = scratch / "rejects"
        self._file = self._local.open("w", encoding="utf-8", newline="\n")
        self._first: Rejected | None = None

    def add(self, rejected: Rejected) -> None:
        self.counts[rejected.reason] += 1
        if self._first is None or (self._first.reason in HARMLESS and rejected.reason not in HARMLESS):
            self._first = rejected
        self._file.write(as_line(rejected) + "\n")

    def add_lines(self, lines: Iterable[str | bytes]) -> None:
        for line in lines:
            self.add(Rejected(**json.loads(line)))

    def copy(self) -> Path:
        """A file of those so far."""
        self._file.flush()
        return Path(shutil.copyfile(self._local, f"{self._local}.copy"))

    def check(self, workspace: Workspace) -> None:
        """Stop as soon as the job can no longer end within its budget."""
        inputs, harmless = self.inputs, sum(self.counts[reason] for reason in HARMLESS)
        if (lost := self.counts.total() - harmless) and lost / (inputs - harmless) > self.max_share:
            raise self.failure(
                workspace,
                f"Stopped, as more than --max-rejected {self.max_share * 100:g}% of {inputs:,} inputs are rejected",
                "Mend them, or raise --max-rejected.",
            )

    def check_recordings(self, workspace: Workspace, failed: int, total: int) -> None:
        """They have a budget of their own, since one that is lost would hardly count among the others' pieces."""
        if failed and failed / total > self.max_share:
            raise self.failure(
                workspace,
                f"Stopped, as more than --max-rejected {self.max_share * 100:g}% of {total:,} recordings are rejected",
                "Mend them, or raise --max-rejected.",
            )

    def failure(self, workspace: Workspace, problem: str, way_out: str) -> CorpusError:
        assert self._first is not None
        self.publish(workspace)
        return CorpusError(
            f"{problem}: {describe_counts(self.counts)}. The first is {self._first.id!r} at {self._first.source}: "
            f"{self._first.detail.rstrip('.')}. See {workspace.target.describe(self.path)}. {way_out}"
        )

    def publish(self, workspace: Workspace) -> File:
        self._file.close()
        return workspace.publish("rejected", {"rejected": (self._local, self.path)})["rejected"]

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
