"""`shardwriter.restore` and `shardwriter.purge`: going back to an earlier generation, or deleting them all."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from shardwriter.errors import require_integer
from shardwriter.format.manifest import File, Manifest, read_generation
from shardwriter.format.removed import Remnant, remnants
from shardwriter.jobs.editing.running import open_for_edit
from shardwriter.jobs.execution.scratch import scratch_folder
from shardwriter.jobs.transaction.records import OUTCOME, JobRecord
from shardwriter.jobs.transaction.recovery import clear_up
from shardwriter.jobs.transaction.workspace import Workspace
from shardwriter.storage.store import Store
from shardwriter.storage.urls import StorageOptions, Url

_TARS_SHOWN = 20


@dataclass(frozen=True)
class PurgeSummary:
    """Of what only the earlier `generations` use. `remaining` are the removed samples that adopted tars still hold."""

    url: str
    is_dry_run: bool
    generations: list[int]
    files: int
    bytes: int
    remaining: list[Remnant]

    def __str__(self) -> str:
        done = "Would delete" if self.is_dry_run else "Deleted"
        lines = [
            f"{done} {self.files:,} files of {self.url}, {self.bytes / 1e6:,.1f} MB "
            f"(earlier generations: {len(self.generations):,})"
        ]
        if self.is_dry_run and self.files:
            lines.append(
                "They can then be neither read nor restored. A loader or a server that opened the dataset before its "
                "last change may fail on a missing file, so start those again first."
            )
        if tars := Counter(remnant.tar for remnant in self.remaining):
            lines.append("These adopted tars aren't the dataset's to change, and still hold removed samples:")
            lines += [f"  {tar}: {count:,}" for tar, count in tars.items()]
        return "\n".join(lines)


def restore(url: Url, generation: int, *, storage_options: StorageOptions | None = None) -> int:
    """Make the dataset as it was in that generation. That is a new one, whose number it gives, so nothing is lost."""
    require_integer("The generation", generation, 0)
    store, manifest, base = open_for_edit(Store(url, storage_options), dry_run=False)
    restored = manifest.followed_by(read_generation(store, manifest, generation))
    if restored == manifest.changed({}):
        return manifest.generation
    workspace = Workspace(store, JobRecord("restore", {"generation": str(generation)}, base))
    with workspace.claimed():
        workspace.give_way()  # It has no work worth keeping, should it be killed.
        workspace.commit(restored)
    return restored.generation


def purge(url: Url, *, dry_run: bool = False, storage_options: StorageOptions | None = None) -> PurgeSummary:
    """Delete all files that only earlier generations use. A loader that has opened one of those may then fail."""
    store, manifest, base = open_for_edit(Store(url, storage_options), dry_run)
    old = [file for role, file in manifest.files() if role == "superseded"]
    numbers = [earlier.number for earlier in manifest.generations]
    summary = PurgeSummary(str(store), dry_run, numbers, len(old), sum(f.size for f in old), remnants(store, manifest))
    if dry_run:
        return summary
    workspace = Workspace(store, JobRecord("purge", {}, base))
    with workspace.claimed(), scratch_folder() as scratch:
        workspace.give_way()
        store.remove(OUTCOME)
        if not old:
            clear_up(store)
            return summary
        changes = {"rejected_files": _blanked_rejects(workspace, manifest, scratch)} if manifest.removed_files else {}
        workspace.commit_without_history(manifest.changed({}, **changes))
    return summary


def _blanked_rejects(workspace: Workspace, manifest: Manifest, scratch: Path) -> list[File]:
    """A reject may quote a removed speaker's row, and doesn't say whose it is. So only its place and reason stay."""
    with (scratch / "rejects").open("w", encoding="utf-8", newline="\n") as blanked:
        for line in (line for file in manifest.rejected_files for line in workspace.store.lines(file.path)):
            blanked.write(json.dumps(json.loads(line) | {"id": "", "detail": ""}) + "\n")
    local = scratch / "rejects", f"rejected-{manifest.generation + 1:06d}.jsonl"
    return list(workspace.publish("rejected", {"rejected": local}).values())
