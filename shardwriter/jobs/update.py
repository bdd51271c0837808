"""`shardwriter.update`: corrections, scores and vectors for stored samples, from a table."""

from typing import Any

from shardwriter.jobs.columns.registry import derived_metadata
from shardwriter.jobs.editing.compare import Comparison
from shardwriter.jobs.editing.leaks import keep_apart
from shardwriter.jobs.editing.running import open_for_edit, run_edit
from shardwriter.jobs.editing.table import Table
from shardwriter.jobs.execution.runner import Workers
from shardwriter.jobs.packing.append import stored_metadata_types
from shardwriter.jobs.transaction.part import PartChoice, parse_part
from shardwriter.jobs.transaction.records import EditPlan
from shardwriter.jobs.transaction.summary import EditSummary
from shardwriter.storage.store import Store
from shardwriter.storage.urls import StorageOptions, Url


def update(
    url: Url,
    table: Any,
    *,
    dry_run: bool = False,
    jobs: int | None = None,
    part: PartChoice | None = None,
    dask: Any = None,
    storage_options: StorageOptions | None = None,
    progress: bool = False,
) -> EditSummary:
    """Correct `text`, `speaker`, `language` or `split`, and attach any other values. docs/editing.md has the rules.

    `table` has a column `id`. It is a file of CSV, JSON Lines or Parquet, a data frame, an Arrow table, a dict of
    columns, or a dict for each row.
    """
    store, workers, own_part = Store(url, storage_options), Workers(jobs, "cpu", dask, progress), parse_part(part)
    dataset = open_for_edit(store, dry_run)
    types = stored_metadata_types(store, dataset.manifest)
    given = Table(table, [name for name, kind in types.items() if kind == "str"], storage_options)
    # A listing that is corrected and handed back has them as they were before.
    given.fixed.update(name for name in derived_metadata(dataset.manifest) if given.metadata.pop(name, None))
    found = Comparison(dataset, given)
    notes = keep_apart(store, found.edit, found.ids)
    if fixed := sorted(filter(None, given.fixed)):
        notes.append(f"Not read, as no update can change them: {', '.join(fixed)}")
    if "text" in found.changed and "phonemes" not in dataset.manifest.columns:
        notes.append(f"The dataset has no phonemes. `shardwriter add {store} --phonemizer espeak` makes them.")
    summary = EditSummary(str(store), dry_run, changed=dict(found.changed), examples=found.examples, notes=notes)
    return run_edit("update", dataset, found.edit, EditPlan(summary, found.columns), workers, own_part)
