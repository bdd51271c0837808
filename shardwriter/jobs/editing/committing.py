"""From an edit's receipts to its summary, and to the dataset's next manifest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.errors import UsageError
from shardwriter.format.index import read_index
from shardwriter.format.manifest import Column, File, Manifest, Shard
from shardwriter.format.members import AUDIO, JSON, VECTOR
from shardwriter.format.removed import Remnant, write_removed
from shardwriter.jobs.columns.kind import Written
from shardwriter.jobs.columns.registry import kind_of
from shardwriter.jobs.editing.edit import Edit
from shardwriter.jobs.editing.links import mended_links
from shardwriter.jobs.editing.patches import Patch, first_rows, patched, whole_field
from shardwriter.jobs.execution.scratch import scratch_folder
from shardwriter.jobs.transaction.records import EditPlan, Rewritten, for_each
from shardwriter.jobs.transaction.summary import EditSummary
from shardwriter.jobs.transaction.workspace import Workspace
from shardwriter.storage.store import Store

# What the first part leaves for the commit.
KEPT_EDIT = "edit.msgpack"


def summary_of(plan: EditPlan, records: Iterable[Rewritten]) -> EditSummary:
    made_again, dropped = Counter[str](), defaultdict[str, Counter[str]](Counter)
    for record in records:
        made_again.update(record.made_again)
        for name, reasons in record.dropped.items():
            dropped[name].update(reasons)
    return replace(plan.summary, made_again=dict(made_again), dropped={n: dict(r) for n, r in dropped.items()})


def commit_parts(workspace: Workspace, plan: EditPlan, numbers: Sequence[int], earlier: Manifest) -> EditSummary:
    return commit_edit(workspace, plan, numbers, Edit.at_commit(earlier, workspace.kept(KEPT_EDIT)))


def commit_edit(workspace: Workspace, plan: EditPlan, numbers: Sequence[int], edit: Edit) -> EditSummary:
    store, earlier = workspace.store, edit.manifest
    receipts = dict(zip(numbers, workspace.receipts(numbers), strict=True))
    records = {number: receipt.rewritten or Rewritten() for number, receipt in receipts.items()}
    shards = [
        Shard(receipts[number].samples, receipts[number].files) if number in receipts else shard
        for number, shard in enumerate(earlier.shards)
    ]
    shards = [shard for shard in shards if shard.samples]
    notes: list[str] = []
    changes: dict[str, Any] = {
        "samples": earlier.samples - len(edit.removed),
        "seconds": max(earlier.seconds - sum(receipt.seconds for receipt in receipts.values()), 0.0),
        "columns": dict(_columns(store, earlier.columns | plan.columns, shards, list(records.values()), notes)),
        "shards": shards,
    }

    def fields() -> Iterator[tuple[str, pa.ChunkedArray]]:
        for field, values in _fields(store, edit, records):
            changes.update(_totals(field, values))
            yield field, values

    with scratch_folder() as scratch:
        catalog = workspace.publish_fields(earlier, fields(), scratch)
        if len(edit.removed) or plan.speakers:
            write_removed(_removed(store, edit), plan.speakers, scratch / "removed")
            local = scratch / "removed", f"removed/{earlier.generation + 1:06d}.parquet"
            changes["removed_files"] = [*earlier.removed_files, workspace.publish("removed", {"": local})[""]]
    workspace.commit(earlier.changed(catalog, **changes))
    summary = summary_of(plan, records.values())
    return replace(summary, generation=earlier.generation + 1, notes=summary.notes + notes)


def _columns(
    store: Store, columns: dict[str, Column], shards: list[Shard], records: list[Rewritten], notes: list[str]
) -> Iterator[tuple[str, Column]]:
    for name, column in columns.items():
        gains = [record.gained[name] for record in records if name in record.gained]
        column = column.replace(samples=column.samples + sum(gains))
        if gains and column.samples and column.kind not in (JSON, AUDIO, VECTOR):
            symbols = {symbol for record in records for symbol in record.symbols.get(name, ())}
            try:
                kind = kind_of(column)
            except UsageError:
                notes += [f"The statistics of {name} are as they were, since its kind isn't registered"] * bool(
                    column.statistics
                )
            else:
                column = kind.summarise(column, Written(store, shards, name, symbols))
        if column.samples:
            yield name, column
        else:
            notes.append(f"No sample has {name} any more")


def _fields(store: Store, edit: Edit, records: dict[int, Rewritten]) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """Those of the catalog that change, one at a time."""
    manifest, firsts = edit.manifest, first_rows(edit.manifest)
    of_shards: defaultdict[str, list[Patch]] = defaultdict(list)
    for number, record in sorted(records.items()):
        for field, (places, values) in ((field, Patch.decode(data)) for field, data in record.patches.items()):
            of_shards[field].append(Patch(places + firsts[number], values))
    layers = {field: Patch.joined(own) for field, own in of_shards.items()}, mended_links(store, edit), edit.fields
    is_kept = np.ones(manifest.samples, bool)
    is_kept[edit.removed] = False
    for field in dict.fromkeys([*manifest.catalog, *sorted(field for layer in layers for field in layer)]):
        patches = [layer[field] for layer in layers if field in layer]
        if patches or len(edit.removed):
            values = whole_field(store, manifest, field, patches[-1].values.type if patches else None)
            for patch in patches:
                values = patched(values, patch)
            yield field, values.filter(is_kept) if len(edit.removed) else values


def _totals(field: str, values: pa.ChunkedArray) -> dict[str, Any]:
    """What the manifest says of the field."""
    if field not in ("speaker", "split", "language"):
        return {}
    counts = {one["values"]: one["counts"] for one in pc.value_counts(values.drop_null()).to_pylist()}
    return {f"{field}s": len(counts) if field == "speaker" else dict(sorted(counts.items()))}


def _removed(store: Store, edit: Edit) -> Iterator[tuple[str, Remnant | None]]:
    """Each id, and what stays of its audio."""
    firsts = first_rows(edit.manifest)
    numbers = np.searchsorted(firsts, edit.removed, "right") - 1

    def of_shard(number: int) -> tuple[File, pa.Table]:
        shard, own = edit.manifest.shards[number], slice(*np.searchsorted(numbers, [number, number + 1]))
        index = read_index(store, shard, [AUDIO], ["id", "audio.copied"])
        return shard.files["main"], index.take(edit.removed[own] - firsts[number])

    for tar, index in for_each(store, of_shard, np.unique(numbers).tolist()):
        for row in index.to_pylist():
            place = (None, None) if row["audio.copied"] else (row["audio.offset"], row["audio.size"])
            yield row["id"], None if tar.sha256 else Remnant(tar.path, *place)
