"""Building shards on one machine, and what a job must offer for that."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from shardwriter.common.signals import raise_if_stopped
from shardwriter.jobs.execution.chunks import Steps
from shardwriter.jobs.execution.encoding import Encoder, ModelRunner
from shardwriter.jobs.execution.processes import Crew
from shardwriter.jobs.transaction.records import Receipt
from shardwriter.jobs.transaction.rejects import as_line
from shardwriter.jobs.transaction.workspace import LocalFiles, Workspace
from shardwriter.utterance import Rejected

Observer = Callable[[int, list[str]], None]


class ShardBuilder(Protocol):
    """Builds one shard's files on local disk, so that the store never holds part of one."""

    def add(self, sample: Any) -> None: ...
    def finish(self) -> tuple[Receipt, LocalFiles]: ...
    def close(self) -> None: ...


class ShardWork(Protocol):
    """How a job makes a shard. It is sent to other processes."""

    def prepare(self, tasks: list[Any]) -> list[Any]:
        """A result for each task. One that is `Encodable` may be left with a wave for the codec or model."""

    def complete(self, result: Any) -> Any:
        """Once its wave is taken away: all else that needn't be done in order."""

    def with_result(self, completed: Any, result: Any, /) -> Any:
        """Given its codes, or the model's result. Beside a GPU this runs in the process that writes, so do little."""

    def builder(self, number: int, scratch: Path) -> ShardBuilder: ...

    def on_another_machine(self, parcel: Any, scratch: Path) -> tuple["ShardWork", Iterable[Any]]:
        """The work and the tasks of a shard's parcel."""


class ShardInputs(Protocol):
    """What a job makes its shards from. It stays in the job's own process."""

    def count(self, shard: int) -> int: ...
    def stamp(self, shard: int) -> str: ...
    def tasks(self, shard: int) -> Iterable[Any]: ...
    def tasks_named(self, shard: int, ids: Iterable[str]) -> Iterable[Any]: ...
    def parcel(self, shard: int) -> Any:
        """All that another machine needs, apart from the store and the corpus."""


class Assignment(NamedTuple):
    """The `numbers` of the shards that a command is to make, and all that they are made from and by."""

    workspace: Workspace
    numbers: Sequence[int]
    inputs: ShardInputs
    work: ShardWork
    encoder: Encoder | ModelRunner | None


def build_shards(
    workspace: Workspace,
    tasks: Iterable[Any],
    stamp: Callable[[int], str],
    work: ShardWork,
    crew: Crew,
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

    def publish(number: int, builder: ShardBuilder, rejected: list[str]) -> None:
        with closing(builder):
            receipt, files = builder.finish()
        receipt.stamp, receipt.rejected = stamps[number], rejected
        workspace.publish_shard(number, receipt, files)

    upload: Future[None] | None = None
    with (
        ThreadPoolExecutor(1) as uploader,
        closing(crew.run(Steps(work.prepare, work.complete, work.with_result), stamped())) as chunks,
    ):
        for number, own in groupby(chunks, key=lambda chunk: chunk[0]):
            builder, rejected = work.builder(number, scratch), []
            try:
                for _, results in own:
                    raise_if_stopped()
                    for sample in (result for result in results if not isinstance(result, Rejected)):
                        builder.add(sample)
                    lines = [as_line(result) for result in results if isinstance(result, Rejected)]
                    rejected += lines
                    observe(len(results), lines)
                    if upload and upload.done():
                        upload.result()
                if upload:
                    upload.result()  # One at a time bounds the scratch space.
            except BaseException:
                builder.close()
                raise
            upload = uploader.submit(publish, number, builder, rejected)
    if upload:
        upload.result()
