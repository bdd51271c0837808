"""Working through a job's tasks in several processes, in order, with a bounded amount in flight."""

import fcntl
import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing, suppress
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import cloudpickle
from loky import ProcessPoolExecutor, cpu_count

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
_SECONDS_BETWEEN_LOOKS = 0.1
_PIPE_BYTES = 1 << 20
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Sized(Protocol):
    @property
    def shard(self) -> int: ...
    @property
    def size(self) -> int: ...


Task = TypeVar("Task", bound=Sized)
Result = TypeVar("Result")

_work: Callable[[list[Any]], list[Any]] | None = None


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
        yield from ((chunk[0].shard, work(chunk)) for chunk in chain(first, chunks))
        return
    # loky, unlike multiprocessing, neither forks nor runs the caller's script again, and it can send a lambda.
    given = os.getpid(), cloudpickle.dumps(work)
    pool = ProcessPoolExecutor(jobs, initializer=_start_worker, initargs=given, env=_ONE_THREAD)
    _widen_pipe(pool)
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
            "A worker process died, perhaps for lack of memory. Run again with fewer --jobs to go on."
        ) from error
    finally:
        pool.shutdown(kill_workers=bool(pending))


def _widen_pipe(pool: Any) -> None:
    """All audio comes back through one pipe, and at the usual 64 kB that takes a tenth of a job without a codec."""
    if hasattr(fcntl, "F_SETPIPE_SZ"):  # Only Linux has it.
        with suppress(AttributeError, OSError):  # Only speed depends on it, and on loky's private names.
            fcntl.fcntl(pool._result_queue._reader.fileno(), fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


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


def _start_worker(parent: int, pickled: bytes) -> None:
    """The work is unpickled last, since that loads the codec."""
    global _work
    # Ctrl-C reaches every process of the job, and it is for the parent to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    _work = pickle.loads(pickled)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)


def _do_in_worker(chunk: list[Any]) -> list[Any]:
    assert _work is not None
    return _work(chunk)
