"""Making the shards of a job that aren't finished yet: on this machine's cores and GPUs, or on a Dask cluster."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwriter.jobs.execution.building import Assignment, Observer, build_shards
from shardwriter.jobs.execution.chunks import Steps
from shardwriter.jobs.execution.dask import build_on_cluster, require_dask
from shardwriter.jobs.execution.devices import choose_devices
from shardwriter.jobs.execution.encoding import OnDevice
from shardwriter.jobs.execution.lanes import OutOfReach, build_in_lanes
from shardwriter.jobs.execution.processes import Crew, choose_jobs, run_chunks
from shardwriter.jobs.execution.progress import show_progress
from shardwriter.jobs.transaction.rejects import unread_ids
from shardwriter.utterance import Rejected

OnRejects = Callable[[list[str]], None]


@dataclass(frozen=True)
class Workers:
    """Where a job's work is done. `dask` is a scheduler's address or a client."""

    jobs: int | None = None
    device: str = "auto"
    dask: Any = None
    progress: bool = False

    def __post_init__(self) -> None:
        choose_jobs(self.jobs)
        if self.dask is not None:
            require_dask(self.dask)

    @property
    def device_here(self) -> str:
        """With Dask, this machine needn't have the workers' devices."""
        return self.device if self.dask is None else "cpu"


def make_shards(
    job: Assignment, workers: Workers, scratch: Path, label: str, on_rejects: OnRejects = lambda _: None
) -> list[str]:
    """Leave a receipt for each of the shards. Gives notes for the summary."""
    workspace, numbers, inputs, _, _ = job
    stamps = workspace.sound_stamps(numbers)
    if changed := [number for number, stamp in stamps.items() if stamp != inputs.stamp(number)]:
        warnings.warn(f"Finished shards whose audio has changed are made again: {len(changed):,}.", stacklevel=1)
    if mended := _mended_shards(job, sorted(stamps.keys() - changed), choose_jobs(workers.jobs)):
        warnings.warn(
            f"Finished shards with rejects that can now be read are made again: {len(mended):,}.", stacklevel=1
        )
    for number in (*changed, *mended):
        workspace.drop_receipt(number)
        del stamps[number]
    for receipt in workspace.receipts(list(stamps)):
        on_rejects(receipt.rejected)
    waiting = [number for number in numbers if number not in stamps]
    total, done = (sum(map(inputs.count, some)) for some in (numbers, stamps))
    notes = [f"Shards kept from an earlier run: {len(stamps):,}"] if stamps else []
    with show_progress(label, total, workers.progress, done) as advance:

        def observe(count: int, rejected: list[str]) -> None:
            on_rejects(rejected)
            advance(count)

        if waiting and workers.dask is None:
            notes += _build_here(job._replace(numbers=waiting), workers, scratch, observe)
        elif waiting:
            build_on_cluster(job._replace(numbers=waiting), workers.dask, workers.device, workers.jobs, observe)
    to_commit = f"Part {workspace.part} is finished. When all parts are, run `shardwriter commit {workspace.store}`."
    return [*notes, to_commit] if workspace.is_part else notes


def _build_here(job: Assignment, workers: Workers, scratch: Path, observe: Observer) -> list[str]:
    """Gives a note of the GPUs that it used."""
    workspace, numbers, inputs, work, encoder = job
    encoders: list[OnDevice] = []
    if encoder:
        devices = choose_devices(workers.device, workspace.part) if encoder.by_name else [encoder.device]
        encoders = [encoder.on(device) for device in devices[: len(numbers)]]
    jobs = choose_jobs(workers.jobs, max(len(encoders), 1))
    del encoders[jobs:]
    if len(encoders) > 1:
        try:
            build_in_lanes(job, encoders, jobs, scratch, observe)
        except OutOfReach as error:
            workspace.require_claim()
            del encoders[1:]
            warnings.warn(
                f"Only {encoders[0].device} encodes, since several GPUs need other processes to find this job at "
                f"{workspace.store}. {error}",
                stacklevel=1,
            )
    if len(encoders) <= 1:
        with closing(Crew.of(jobs, encoders[0] if encoders else None)) as crew:
            tasks = (task for number in numbers for task in inputs.tasks(number))
            build_shards(workspace, tasks, inputs.stamp, work, crew, scratch, observe)
    gpus = [one.device for one in encoders if one.device != "cpu"]
    return [f"Encoded on {', '.join(gpus)}"] if gpus else []


def _mended_shards(job: Assignment, numbers: Sequence[int], jobs: int) -> set[int]:
    """No stamp shows that a file's rights were mended, or a program installed."""

    def tasks() -> Iterator[Any]:
        for number, receipt in zip(numbers, job.workspace.receipts(numbers), strict=True):
            if ids := unread_ids(receipt.rejected):
                yield from job.inputs.tasks_named(number, ids)

    steps = Steps(job.work.prepare, lambda one: isinstance(one, Rejected))
    with closing(run_chunks(steps, tasks(), jobs)) as chunks:
        return {number for number, rejected in chunks if not all(rejected)}
