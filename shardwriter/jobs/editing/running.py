"""Carrying out an edit: as a whole, as one part of it, or only on paper."""

from contextlib import closing
from dataclasses import replace

import msgspec

from shardwriter.jobs.editing.committing import KEPT_EDIT, commit_edit, summary_of
from shardwriter.jobs.editing.edit import Edit
from shardwriter.jobs.editing.remaking import Remaker
from shardwriter.jobs.editing.shard import EditInputs, EditWork, count_members
from shardwriter.jobs.execution.building import Assignment
from shardwriter.jobs.execution.chunks import Steps
from shardwriter.jobs.execution.processes import choose_jobs, run_chunks
from shardwriter.jobs.execution.runner import Workers, make_shards
from shardwriter.jobs.execution.scratch import scratch_folder
from shardwriter.jobs.transaction.part import Part
from shardwriter.jobs.transaction.records import EditPlan, FinishedPart, JobRecord, Rewritten, digest
from shardwriter.jobs.transaction.recovery import OpenDataset, open_dataset, recover
from shardwriter.jobs.transaction.summary import EditSummary
from shardwriter.jobs.transaction.workspace import RELEASE, Workspace
from shardwriter.storage.store import Store

# Fewer samples are made again in less time than workers take to start.
_WORTH_WORKERS = 500


def open_for_edit(store: Store, dry_run: bool) -> OpenDataset:
    """A dry run writes nothing, so it doesn't complete a killed job's commit either."""
    if not dry_run or store.generation is not None:
        recover(store)
    return open_dataset(store)


def run_edit(
    title: str, dataset: OpenDataset, edit: Edit, plan: EditPlan, workers: Workers, part: Part | None
) -> EditSummary:
    store, manifest, base = dataset
    examples = plan.summary.examples if plan.summary.is_dry_run else []  # No record of the job is to quote a text.
    plan = msgspec.structs.replace(plan, summary=replace(plan.summary, shards=len(edit.shards), examples=examples))
    if not edit:
        return plan.summary
    columns = manifest.columns | plan.columns
    remaker = Remaker(dataset._replace(manifest=msgspec.structs.replace(manifest, columns=columns)), edit.changed_facts)
    work = EditWork(store, remaker, columns, manifest.generation + 1)
    inputs = EditInputs(edit, work)
    if len(edit.facts) + sum(edit.waiting.values()) < _WORTH_WORKERS and workers.jobs is None:
        workers = replace(workers, jobs=1)
    if plan.summary.is_dry_run:
        return summary_of(plan, [_foreseen(inputs, workers)])
    changes = digest([edit.fingerprint(), plan.speakers])
    workspace = Workspace(store, JobRecord(title, RELEASE | {"changes": changes} | remaker.identity(), base), part)
    numbers = workspace.part.share(list(edit.shards))
    with workspace.claimed(), scratch_folder() as scratch:
        if not edit.shards and not part:
            workspace.give_way()  # It has no work worth keeping, should it be killed.
        notes = make_shards(Assignment(workspace, numbers, inputs, work, None), workers, scratch, "Rewriting")
        if workspace.part.number == 0:
            (scratch / KEPT_EDIT).write_bytes(edit.for_commit())
            workspace.keep(KEPT_EDIT, scratch / KEPT_EDIT)
        workspace.finish_part(FinishedPart(list(numbers), plan))
        if part:
            summary = summary_of(plan, (receipt.rewritten or Rewritten() for receipt in workspace.receipts(numbers)))
        else:
            summary = commit_edit(workspace, plan, numbers, edit)
    return replace(summary, notes=summary.notes + notes)


def _foreseen(inputs: EditInputs, workers: Workers) -> Rewritten:
    record, work = Rewritten(), inputs.work
    tasks = (task for number in inputs.edit.shards for task in inputs.tasks(number) if task.stored)
    with closing(run_chunks(Steps(work.prepare, work.complete), tasks, choose_jobs(workers.jobs))) as chunks:
        for result in (result for _, results in chunks for result in results):
            count_members(record, result.revision, work.columns)
    return record
