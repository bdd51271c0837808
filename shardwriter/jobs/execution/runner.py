"""Making the shards of a job that aren't finished yet: in this process's pool, or on a Dask cluster."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from shardwriter.common.signals import raise_if_stopped
from shardwriter.jobs.execution.processes import choose_jobs, run_chunks
from shardwriter.jobs.execution.progress import show_progress
from shardwriter.jobs.transaction.records import Receipt
from shardwriter.jobs.transaction.rejects import unread_ids
from shardwriter.jobs.transaction.workspace import LocalFiles, Workspace
from shardwriter.utterance import Rejected

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec


class ShardBuilder(Protocol):
    """Builds one shard's files on local disk, so that the store never holds part of one."""

    def add(self, results: list[Any]) -> list[str]:
        """Gives the rejects among them, as a receipt has them."""
        ...

    def finish(self) -> tuple[Receipt, LocalFiles]: ...
    def close(self) -> None: ...


class ShardWork(Protocol):
    """How a job makes a shard. It is sent to other processes."""

    def prepare(self, tasks: list[Any]) -> list[Any]:
        """A result for each task. One that is `Encodable` may be left with a wave for the codec."""
        ...

    def complete(self, result: Any) -> Any:
        """Once it has its codes: all else that needn't be done in order."""
        ...

    def builder(self, number: int, scratch: Path) -> ShardBuilder: ...

    def on_another_machine(self, parcel: Any, scratch: Path) -> tuple["ShardWork", Iterable[Any]]:
        """The work and the tasks of a shard's parcel."""
        ...


class ShardInputs(Protocol):
    """What a job makes its shards from. It stays in the job's own process."""

    def count(self, shard: int) -> int: ...
    def stamp(self, shard: int) -> str: ...
    def tasks(self, shard: int) -> Iterable[Any]: ...
    def tasks_named(self, shard: int, ids: Iterable[str]) -> Iterable[Any]: ...
    def parcel(self, shard: int) -> Any:
        """All that another machine needs, apart from the store and the corpus."""
        ...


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
            from shardwriter.jobs.execution.dask import require_dask

            require_dask(self.dask, self.jobs)

    @property
    def device_here(self) -> str:
        """With Dask, this process loads the codec only to describe it."""
        return self.device if self.dask is None else "cpu"


@dataclass(frozen=True)
class Encoder:
    """`by_name` is false for a codec object of the caller's, which is sent as it is."""

    codec: "Codec"
    by_name: bool


Observer = Callable[[int, list[str]], None]


def make_shards(
    workspace: Workspace,
    numbers: Sequence[int],
    inputs: ShardInputs,
    work: ShardWork,
    encoder: Encoder | None,
    workers: Workers,
    scratch: Path,
    label: str,
    on_rejects: Callable[[list[str]], None] = lambda _: None,
) -> int:
    """Leave a receipt for each of the shards. Gives the number that an earlier run had finished."""
    stamps = workspace.sound_stamps(numbers)
    if changed := [number for number, stamp in stamps.items() if stamp != inputs.stamp(number)]:
        warnings.warn(f"Finished shards whose audio has changed are made again: {len(changed):,}.", stacklevel=1)
    unchanged = sorted(stamps.keys() - changed)
    if mended := _mended_shards(workspace, unchanged, inputs, work, choose_jobs(workers.jobs)):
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
    with show_progress(label, total, workers.progress, done) as advance:

        def observe(count: int, rejected: list[str]) -> None:
            on_rejects(rejected)
            advance(count)

        if workers.dask is None:
            tasks = (task for number in waiting for task in inputs.tasks(number))
            codec, jobs = encoder.codec if encoder else None, choose_jobs(workers.jobs)
            build_shards(workspace, tasks, inputs.stamp, work, codec, jobs, scratch, observe)
        elif waiting:
            from shardwriter.jobs.execution.dask import build_on_cluster

            build_on_cluster(workspace, waiting, inputs, work, encoder, workers, observe)
    return len(stamps)


def _mended_shards(
    workspace: Workspace, numbers: Sequence[int], inputs: ShardInputs, work: ShardWork, jobs: int
) -> set[int]:
    """No stamp shows that a file's rights were mended, or a program installed."""

    def tasks() -> Iterator[Any]:
        for number, receipt in zip(numbers, workspace.receipts(numbers), strict=True):
            if ids := unread_ids(receipt.rejected):
                yield from inputs.tasks_named(number, ids)

    with closing(run_chunks(work.prepare, tasks(), None, jobs, _is_rejected)) as chunks:
        return {number for number, rejected in chunks if not all(rejected)}


def _is_rejected(result: object) -> bool:
    return isinstance(result, Rejected)


def build_shards(
    workspace: Workspace,
    tasks: Iterable[Any],
    stamp: Callable[[int], str],
    work: ShardWork,
    codec: "Codec | None",
    jobs: int,
    scratch: Path,
    observe: Observer,
) -> None:
    """One shard is uploaded while the next is built."""
    stamps: dict[int, str] = {}

    def stamped() -> Iterator[Any]:
        for task in tasks:
            if task.shard not in stamps:
                stamps[task.shard] = stamp(task.shard)  # Before any of its audio is read.
            yield task

    def publish(number: int, builder: ShardBuilder) -> None:
        with closing(builder):
            receipt, files = builder.finish()
        receipt.stamp = stamps[number]
        workspace.publish_shard(number, receipt, files)

    upload: Future[None] | None = None
    with (
        ThreadPoolExecutor(1) as uploader,
        closing(run_chunks(work.prepare, stamped(), codec, jobs, work.complete)) as chunks,
    ):
        for number, own in groupby(chunks, key=lambda chunk: chunk[0]):
            builder = work.builder(number, scratch)
            try:
                for _, results in own:
                    raise_if_stopped()
                    observe(len(results), builder.add(results))
                    if upload and upload.done():
                        upload.result()
                if upload:
                    upload.result()  # One at a time bounds the scratch space.
            except BaseException:
                builder.close()
                raise
            upload = uploader.submit(publish, number, builder)
    if upload:
        upload.result()
