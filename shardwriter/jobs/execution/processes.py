"""Working through a job's tasks in several processes, in order, with a bounded amount in flight."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import cloudpickle
from loky import cpu_count
from loky.backend import get_context

from shardwriter.common.pool import ProcessPool, WorkerDied
from shardwriter.errors import SpeechShardsError, require_integer
from shardwriter.jobs.execution.encoding import encode_here, encode_waiting

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec

# A chunk is what a worker is sent, and on a CPU one call of the encoder. Its cuts depend only on the shard, never
# on the number of jobs, since other batch mates can flip a rare code.
_CHUNK_BYTES = 1_500_000
_CHUNK_TASKS = 64
# Beyond this, the one process that writes the tars is the limit.
_MOST_DEFAULT_JOBS = 32
_CHUNKS_HELD = 2
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Sized(Protocol):
    @property
    def shard(self) -> int: ...
    @property
    def size(self) -> int: ...


Task = TypeVar("Task", bound=Sized)
Result = TypeVar("Result")


def choose_jobs(jobs: int | None) -> int:
    if jobs is None:
        return int(min(cpu_count(), _MOST_DEFAULT_JOBS))
    require_integer("--jobs", jobs, 1)
    return jobs


def run_chunks(
    prepare: Callable[[list[Task]], list[Any]],
    tasks: Iterable[Task],
    codec: "Codec | None",
    jobs: int,
    complete: Callable[[Any], Result],
) -> Generator[tuple[int, list[Result]]]:
    """Each chunk's shard and results: prepared, encoded and completed. A GPU is used by this process alone."""
    if codec is None or codec.device.type == "cpu":
        yield from _map(partial(_do, prepare, codec, complete), _chunks(tasks), jobs)
        return
    with closing(_map(prepare, _chunks(tasks), jobs)) as chunks:
        yield from ((shard, list(map(complete, results))) for shard, results in encode_here(chunks, codec))


def _chunks(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    chunk: list[Task] = []
    size = 0
    for task in tasks:
        if chunk and (task.shard != chunk[0].shard or size >= _CHUNK_BYTES or len(chunk) == _CHUNK_TASKS):
            yield chunk
            chunk, size = [], 0
        chunk.append(task)
        size += task.size
    if chunk:
        yield chunk


def _map(
    work: Callable[[list[Task]], list[Result]], chunks: Iterator[list[Task]], jobs: int
) -> Generator[tuple[int, list[Result]]]:
    # Starting a process costs more than one chunk does.
    first = list(islice(chunks, 2 * jobs))
    jobs = min(jobs, len(first) // 2)
    if jobs <= 1:
        yield from (_with_shard(work, chunk) for chunk in chain(first, chunks))
        return
    # loky's processes, unlike multiprocessing's, neither fork nor run the caller's script again.
    new_process = partial(get_context("loky").Process, env=_ONE_THREAD)
    start = partial(cloudpickle.loads, cloudpickle.dumps(partial(_with_shard, work)))  # It may hold a lambda.
    with closing(ProcessPool(start, jobs, new_process, _CHUNKS_HELD)) as pool:
        try:
            yield from pool.map(chain(first, chunks), (_CHUNKS_HELD + 1) * jobs)
        except WorkerDied as error:
            raise SpeechShardsError(
                "A worker process died, perhaps for lack of memory. Run again with fewer --jobs to go on."
            ) from error


def _with_shard(work: Callable[[list[Task]], list[Result]], chunk: list[Task]) -> tuple[int, list[Result]]:
    return chunk[0].shard, work(chunk)


def _do(
    prepare: Callable[[list[Task]], list[Any]],
    codec: "Codec | None",
    complete: Callable[[Any], Result],
    chunk: list[Task],
) -> list[Result]:
    results = prepare(chunk)
    if codec is not None:
        encode_waiting(codec, results)
    return list(map(complete, results))
