"""`shardwriter.commit` and `shardwriter.discard`: finishing a job that was run in parts, or deleting its work."""

import re
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import msgspec

from shardwriter.common.units import parse_share
from shardwriter.errors import DatasetError
from shardwriter.format.manifest import MANIFEST, decode_manifest, manifest_bytes, no_dataset
from shardwriter.jobs.add import end_column, end_packing
from shardwriter.jobs.assemble import commit_column, commit_samples
from shardwriter.jobs.editing.committing import commit_parts
from shardwriter.jobs.editing.transcribing import GIVING_TEXTS
from shardwriter.jobs.execution.runner import Workers
from shardwriter.jobs.transaction import records
from shardwriter.jobs.transaction.part import Part
from shardwriter.jobs.transaction.records import (
    CLAIMS,
    FOLDER,
    OUTCOME,
    ColumnPlan,
    FinishedPart,
    JobRecord,
    PackPlan,
    for_each,
)
from shardwriter.jobs.transaction.recovery import base_of, clear_up, recover
from shardwriter.jobs.transaction.summary import ColumnSummary, EditSummary, Summary
from shardwriter.jobs.transaction.workspace import Workspace
from shardwriter.storage.store import Store
from shardwriter.storage.urls import StorageOptions, Url


def commit(
    url: Url,
    *,
    max_rejected: float | str | None = None,
    jobs: int | None = None,
    device: str = "auto",
    dask: Any = None,
    storage_options: StorageOptions | None = None,
    progress: bool = False,
) -> Summary | ColumnSummary | EditSummary | None:
    """Make the finished parts at `url` a dataset, or part of it. None if there is a dataset and nothing to commit.

    `jobs`, `device` and `dask` are for the added columns that appended samples still lack, and for the texts
    that `add --transcribe` gives.
    """
    began, store, workers = time.perf_counter(), Store(url, storage_options), Workers(jobs, device, dask, progress)
    share = None if max_rejected is None else parse_share("--max-rejected", max_rejected)
    outcome, claims = recover(store), records.paths_in(store, CLAIMS)
    summary: Summary | ColumnSummary | EditSummary | None
    # A claim on the whole may be that of a column which a killed commit was completing.
    if outcome and outcome.pack and all(path.endswith("-of-000001.json") for path in claims):
        summary = outcome.pack
    elif outcome and outcome.column and all(map(partial(_gives_texts, store), claims)):
        summary = outcome.column
    elif parts := list(filter(None, for_each(store, partial(_claimed_part, store), claims))):
        summary = _commit_parts(*_agreeing_parts(store, parts), share)
    elif store.exists(MANIFEST):
        summary = None
    else:
        raise no_dataset(store)
    if isinstance(summary, Summary):
        return replace(end_packing(store, summary, workers), elapsed_seconds=time.perf_counter() - began)
    if isinstance(summary, ColumnSummary):
        return end_column(store, summary, workers)
    store.remove(OUTCOME)
    return summary


def discard(url: Url, *, storage_options: StorageOptions | None = None) -> bool:
    """Delete the work of unfinished jobs, and nothing of a finished dataset. False if there was none."""
    store = Store(url, storage_options)
    recover(store)
    found = bool(store.files(FOLDER))
    clear_up(store)
    store.remove(OUTCOME)
    return found


def _gives_texts(store: Store, claim: str) -> bool:
    """Whether it is the claim of a killed job's second step of transcribing."""
    own = _claimed_part(store, claim)
    return own is None or (own.job.title == GIVING_TEXTS and own.part.total == 1)


def _claimed_part(store: Store, claim: str) -> Workspace | None:
    name, job = re.search(r"/(\d{6,7})-of-(\d{6,7})\.json$", claim), records.read(store, claim, JobRecord)
    return Workspace(store, job, Part(int(name[1]), int(name[2]))) if name and job else None


def _agreeing_parts(store: Store, parts: list[Workspace]) -> tuple[Workspace, list[FinishedPart]]:
    """One part of a job, and what all have finished. Where that fails, the others are judged by the largest job."""
    done = dict(zip(parts, for_each(store, Workspace.finished_part, parts), strict=True))
    group = {one: (one.job.folder, one.part.total) for one in parts}
    begun, finished = Counter(group.values()), Counter(group[one] for one in parts if done[one])
    if len({folder for (folder, total), count in finished.items() if count == total}) > 1:
        raise DatasetError(
            f"Two different jobs have finished all their parts at {store}. Run `shardwriter discard {store}`, "
            "and then only the right one."
        )
    chosen = max(begun, key=lambda key: (finished[key] == key[1], begun[key], finished[key]))
    ours = {one.part.number: done[one] for one in parts if group[one] == chosen}
    others = {one.part.number: one for one in parts if group[one] != chosen}
    model = next(one for one in parts if group[one] == chosen)
    sound = model.sound_stamps([shard for own in ours.values() if own for shard in own.shards])
    faults: dict[str, list[int]] = defaultdict(list)
    for number in range(model.part.total):
        if own := ours.get(number):
            if not all(shard in sound for shard in own.shards):
                faults["with shards that are missing or written over"].append(number)
        elif number in ours:
            faults["begun but not finished"].append(number)
        elif number not in others:
            faults["missing"].append(number)
        elif (other := others[number]).part.total != model.part.total:
            faults[f"made as one of {other.part.total} parts"].append(number)
        else:
            faults[f"made with {other.job.differences(model.job)} than part {model.part}"].append(number)
    if faults:
        listed = "; ".join(f"{fault}: {_name_parts(numbers, model.part.total)}" for fault, numbers in faults.items())
        raise DatasetError(
            f"Can't commit {store}. Parts {listed}. Run those again as the others were run, then commit."
        )
    return model, [own for _, own in sorted(ours.items()) if own]


def _name_parts(numbers: list[int], total: int) -> str:
    """Such as "0/9, 2/9 to 7/9"."""
    spans = ([n for _, n in span] for _, span in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(
        f"{span[0]}/{total} to {span[-1]}/{total}" if len(span) > 4 else ", ".join(f"{n}/{total}" for n in span)
        for span in spans
    )


def _commit_parts(
    workspace: Workspace, finished: list[FinishedPart], share: float | None
) -> Summary | ColumnSummary | EditSummary:
    """`share` replaces the parts' own budget for rejects."""
    plan, numbers = finished[0].plan, sorted(number for part in finished for number in part.shards)
    data = manifest_bytes(store := workspace.store)
    if base_of(data) != workspace.job.base:
        raise DatasetError(f"{store} has changed since these parts were begun. Run them all again.")
    earlier = decode_manifest(data, store.describe(MANIFEST)) if data and not workspace.job.replaces else None
    with workspace.guarded():
        if isinstance(plan, PackPlan):
            plan = plan if share is None else msgspec.structs.replace(plan, max_rejected=share)
            return commit_samples(workspace, plan, numbers, earlier)
        if earlier is None:
            raise no_dataset(store)
        if isinstance(plan, ColumnPlan):
            return commit_column(workspace, plan, numbers, earlier)
        return commit_parts(workspace, plan, numbers, earlier)
