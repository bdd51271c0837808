"""From an edit's receipts to its summary, and to the dataset's next manifest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.format.index import read_index
from shardwriter.format.manifest import Column, File, Manifest, Shard
from shardwriter.format.members import AUDIO, JSON, VECTOR
from shardwriter.format.removed import Remnant
from shardwriter.jobs.columns.kind import Written
from shardwriter.jobs.columns.registry import known_kind
from shardwriter.jobs.editing.edit import Edit
from shardwriter.jobs.editing.links import mended_links
from shardwriter.jobs.editing.patches import Patch, first_rows, patched, whole_field
from shardwriter.jobs.editing.twins import leaking_rows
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
    if any(receipt.files.get("tokens") != earlier.shards[n].files["tokens"] for n, receipt in receipts.items()):
        notes.append(
            "The old tars stay beside the new ones until a purge. Other readers must take the tars from dataset.json, "
            "and not from shards/*.tar"
        )
    patches = _patches(store, edit, records)
    if len(leaking := leaking_rows(store, earlier, shards, patches)):
        patches["split"].append(Patch(leaking, pa.nulls(len(leaking), pa.string())))
        notes.append(f"Put into no split, as their speech turns out to be in another split too: {len(leaking):,}")

    def fields() -> Iterator[tuple[str, pa.ChunkedArray]]:
        for field, values in _fields(store, edit, patches):
            changes.update(_totals(field, values))
            yield field, values

    with scratch_folder() as scratch:
        catalog = workspace.publish_fields(earlier, fields(), scratch)
        if len(edit.removed) or plan.speakers:
            changes["removed_files"] = workspace.publish_removed(earlier, _removed(store, edit), plan.speakers, scratch)
    workspace.commit(earlier.changed(catalog, **changes))
    summary = summary_of(plan, records.values())
    return replace(summary, generation=earlier.generation + 1, notes=summary.notes + notes)


def _columns(
    store: Store, columns: dict[str, Column], shards: list[Shard], records: list[Rewritten], notes: list[str]
) -> Iterator[tuple[str, Column]]:
    for name, column in columns.items():
        gains = [record.gained[name] for record in records if name in record.gained]
        had_any, column = bool(column.samples), column.replace(samples=column.samples + sum(gains))
        if gains and column.samples and column.kind not in (JSON, AUDIO, VECTOR):
            symbols = {symbol for record in records for symbol in record.symbols.get(name, ())}
            if kind := known_kind(column):
                column = kind.summarise(column, Written(store, shards, name, symbols))
            elif column.statistics:
                column = column.replace(statistics=None)
                notes.append(f"The statistics of {name} are dropped, since its kind isn't registered to make them anew")
        if column.samples:
            yield name, column
        elif had_any:
            notes.append(f"No sample has {name} any more")


def _patches(store: Store, edit: Edit, records: dict[int, Rewritten]) -> defaultdict[str, list[Patch]]:
    """By field. The table's own values come last, and so stand."""
    firsts, of_shards = first_rows(edit.manifest), defaultdict[str, list[Patch]](list)
    for number, record in sorted(records.items()):
        for field, data in record.patches.items():
            places, values = Patch.decode(data)
            of_shards[field].append(Patch(places + firsts[number], values))
    patches = defaultdict(list, {field: [Patch.joined(own)] for field, own in of_shards.items()})
    for field, patch in (mended_links(store, edit) | edit.fields).items():
        patches[field].append(patch)
    return patches


def _fields(store: Store, edit: Edit, patches: dict[str, list[Patch]]) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """Those of the catalog that change, one at a time."""
    is_kept = np.ones(edit.manifest.samples, bool)
    is_kept[edit.removed] = False
    for field in dict.fromkeys([*edit.manifest.catalog, *sorted(patches)]):
        if (own := patches.get(field, [])) or len(edit.removed):
            values = patched(whole_field(store, edit.manifest, field, own[-1].values.type if own else None), *own)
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
