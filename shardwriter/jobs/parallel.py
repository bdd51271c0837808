"""Working through a job's tasks in several processes, in order, with a bounded amount in flight."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from loky import ProcessPoolExecutor, cpu_count

from shardwriter.errors import SpeechShardsError, require_integer
from shardwriter.jobs.encoding import encode_here, encode_waiting

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec

# A chunk is what a worker is sent, and on a CPU one call of the encoder. Its cuts depend only on the shard, never
# on the number of jobs, since other batch mates can flip a rare code.
_CHUNK_BYTES = 1_500_000
_CHUNK_TASKS = 64
# Beyond this, the one process that writes the tars is the limit.
_MOST_DEFAULT_JOBS = 32
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Sized(Protocol):
    @property
    def shard(self) -> int: ...
    @property
    def size(self) -> int: ...


Task = TypeVar("Task", bound=Sized)
Result = TypeVar("Result")

_work: tuple[Callable[[Any], Any], "Codec | None"] | None = None


def choose_jobs(jobs: int | None) -> int:
    if jobs is None:
        return int(min(cpu_count(), _MOST_DEFAULT_JOBS))
    require_integer("--jobs", jobs, 1)
    return jobs


def run_chunks(
    work: Callable[[list[Task]], list[Result]], tasks: Iterable[Task], codec: "Codec | None", jobs: int
) -> Generator[tuple[int, list[Result]]]:
    """Each chunk's shard and results, with their waves encoded. A GPU is used by this process alone."""
    on_gpu = codec is not None and codec.device.type != "cpu"
    with closing(_map(work, _chunks(tasks), None if on_gpu else codec, jobs)) as chunks:
        yield from encode_here(chunks, codec) if codec is not None and on_gpu else chunks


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
    work: Callable[[list[Task]], list[Result]], chunks: Iterator[list[Task]], codec: "Codec | None", jobs: int
) -> Generator[tuple[int, list[Result]]]:
    # Starting a process costs more than one chunk does.
    first = list(islice(chunks, 2 * jobs))
    jobs = min(jobs, len(first) // 2)
    if jobs <= 1:
        yield from ((chunk[0].shard, _do(chunk, work, codec)) for chunk in chain(first, chunks))
        return
    # loky, unlike multiprocessing, neither forks nor runs the caller's script again, and it can send a lambda.
    pool = ProcessPoolExecutor(jobs, initializer=_start_worker, initargs=(work, codec), env=_ONE_THREAD)
    pending: deque[tuple[int, Future[list[Result]]]] = deque()
    try:
        for chunk in chain(first, chunks, [None]):
            if chunk:
                pending.append((chunk[0].shard, pool.submit(_do_in_worker, chunk)))
            while len(pending) > (3 * jobs if chunk else 0):
                yield pending[0][0], pending[0][1].result()
                pending.popleft()
    except BrokenExecutor as error:
        raise SpeechShardsError(
            "A worker process died, perhaps for lack of memory. Run again with fewer --jobs."
        ) from error
    finally:
        pool.shutdown(kill_workers=bool(pending))


def _do(chunk: list[Task], work: Callable[[list[Task]], list[Result]], codec: "Codec | None") -> list[Result]:
    results = work(chunk)
    if codec is not None:
        encode_waiting(codec, results)
    return results


def _start_worker(work: Callable[[Any], Any], codec: "Codec | None") -> None:
    global _work
    _work = work, codec


def _do_in_worker(chunk: list[Any]) -> list[Any]:
    assert _work is not None
    return _do(chunk, *_work)
