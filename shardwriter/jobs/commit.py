"""`shardwriter.commit` and `shardwriter.discard`: finishing a job that was run in parts, or deleting its work."""

import re
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from shardwriter.common.units import parse_share
from shardwriter.errors import DatasetError
from shardwriter.format.manifest import MANIFEST, decode_manifest, manifest_bytes, no_dataset
from shardwriter.jobs.add import end_packing
from shardwriter.jobs.assemble import commit_column, commit_samples
from shardwriter.jobs.execution.runner import Workers
from shardwriter.jobs.transaction import records
from shardwriter.jobs.transaction.part import Part
from shardwriter.jobs.transaction.records import CLAIMS, FOLDER, OUTCOME, ColumnPlan, FinishedPart, JobRecord, for_each
from shardwriter.jobs.transaction.recovery import base_of, clear_up, recover
from shardwriter.jobs.transaction.summary import ColumnSummary, Summary
from shardwriter.jobs.transaction.workspace import Workspace
from shardwriter.storage.store import StorageOptions, Store, Url


class _Claimed(NamedTuple):
    workspace: Workspace
    finished: FinishedPart | None


def commit(
    url: Url,
    *,
    max_rejected: float | str | None = None,
    jobs: int | None = None,
    device: str = "auto",
    dask: Any = None,
    storage_options: StorageOptions | None = None,
    progress: bool = False,
) -> Summary | ColumnSummary | None:
    """Make the finished parts at `url` a dataset, or part of it. None if there is a dataset and nothing to commit.

    `jobs`, `device` and `dask` are for the added columns that appended samples still lack.
    """
    began, store, workers = time.perf_counter(), Store(url, storage_options), Workers(jobs, device, dask, progress)
    share = None if max_rejected is None else parse_share("--max-rejected", max_rejected)
    outcome, claims = recover(store), records.paths_in(store, CLAIMS)
    summary: Summary | ColumnSummary | None
    # A claim on the whole may be that of a column which a killed commit was completing.
    if outcome and outcome.pack and all(path.endswith("-of-000001.json") for path in claims):
        summary = outcome.pack
    elif parts := list(filter(None, for_each(store, partial(_claimed_part, store), claims))):
        summary = _commit_parts(store, _agreeing_parts(store, parts), share)
    elif store.exists(MANIFEST):
        summary = outcome.column if outcome else None
    else:
        raise no_dataset(store)
    if isinstance(summary, Summary):
        return replace(end_packing(store, summary, workers), elapsed_seconds=time.perf_counter() - began)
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


def _claimed_part(store: Store, claim: str) -> _Claimed | None:
    name, job = re.search(r"/(\d{6,7})-of-(\d{6,7})\.json$", claim), records.read(store, claim, JobRecord)
    if not name or not job:
        return None
    workspace = Workspace(store, job, Part(int(name[1]), int(name[2])))
    return _Claimed(workspace, workspace.finished_part())


def _agreeing_parts(store: Store, parts: list[_Claimed]) -> list[_Claimed]:
    """All parts of one job. Where that fails, the others are judged by the job that has the most."""

    def group(claimed: _Claimed) -> tuple[str, int]:
        return claimed.workspace.job.folder, claimed.workspace.part.total

    finished = Counter(group(claimed) for claimed in parts if claimed.finished)
    begun = Counter(map(group, parts))
    if len({folder for (folder, total), count in finished.items() if count == total}) > 1:
        raise DatasetError(
            f"Two different jobs have finished all their parts at {store}. Run `shardwriter discard {store}`, "
            "and then only the right one."
        )
    chosen = max(begun, key=lambda key: (finished[key] == key[1], begun[key], finished[key]))
    ours = {claimed.workspace.part.number: claimed for claimed in parts if group(claimed) == chosen}
    others = {claimed.workspace.part.number: claimed for claimed in parts if group(claimed) != chosen}
    model = next(iter(ours.values())).workspace
    sound = model.sound_stamps([n for claimed in ours.values() if claimed.finished for n in claimed.finished.shards])
    faults: dict[str, list[int]] = defaultdict(list)
    for number in range(model.part.total):
        if own := ours.get(number):
            if not own.finished:
                faults["begun but not finished"].append(number)
            elif not all(shard in sound for shard in own.finished.shards):
                faults["with shards that are missing or written over"].append(number)
        elif number not in others:
            faults["missing"].append(number)
        elif (other := others[number].workspace).part.total != model.part.total:
            faults[f"made as one of {other.part.total} parts"].append(number)
        else:
            faults[f"made with {other.job.differences(model.job)} than part {model.part}"].append(number)
    if faults:
        listed = "; ".join(f"{fault}: {_name_parts(numbers, model.part.total)}" for fault, numbers in faults.items())
        raise DatasetError(
            f"Can't commit {store}. Parts {listed}. Run those again as the others were run, then commit."
        )
    return [ours[number] for number in range(model.part.total)]


def _name_parts(numbers: list[int], total: int) -> str:
    """Such as "0/9, 2/9 to 7/9"."""
    spans = ([n for _, n in span] for _, span in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(
        f"{span[0]}/{total} to {span[-1]}/{total}" if len(span) > 4 else ", ".join(f"{n}/{total}" for n in span)
        for span in spans
    )


def _commit_parts(store: Store, parts: list[_Claimed], max_rejected: float | None) -> Summary | ColumnSummary:
    workspace, finished = parts[0].workspace, [claimed.finished for claimed in parts if claimed.finished]
    plan, numbers = finished[0].plan, sorted(number for part in finished for number in part.shards)
    data = manifest_bytes(store)
    if base_of(data) != workspace.job.base:
        raise DatasetError(f"{store} has changed since these parts were begun. Run them all again.")
    earlier = decode_manifest(data, store.describe(MANIFEST)) if data and not workspace.job.replaces else None
    with workspace.guarded():
        if isinstance(plan, ColumnPlan):
            if earlier is None:
                raise no_dataset(store)
            return commit_column(workspace, plan, numbers, earlier)
        if max_rejected is not None:
            plan = msgspec.structs.replace(plan, max_rejected=max_rejected)
        return commit_samples(workspace, plan, numbers, earlier)
