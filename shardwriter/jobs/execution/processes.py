"""Working through a job's tasks in several processes, in order, with a bounded amount in flight."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import Any

import cloudpickle
from loky import cpu_count
from loky.backend import get_context

from shardwriter.common.pool import ProcessPool, WorkerDied
from shardwriter.errors import SpeechShardsError, first_line, require_integer
from shardwriter.jobs.execution.chunks import ChunkWorker, Steps, Task, WaitingChunk, cut_chunks, gather_calls
from shardwriter.jobs.execution.encoding import Joined, OnDevice, Results

# Beyond this, the one process that writes their tars is the limit.
_MOST_DEFAULT_JOBS = 32
# What a process holds at once: one to work on, and the next.
_HELD = 2
# A crew bounds what it holds by seconds of audio, and at a high sample rate those are many chunks.
_MOST_BORROWED = 4096
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def choose_jobs(jobs: int | None, writers: int = 1) -> int:
    if jobs is None:
        return int(min(cpu_count(), _MOST_DEFAULT_JOBS * writers))
    require_integer("--jobs", jobs, 1)
    return jobs


def start_pool(work: Callable[[Any], Any], count: int, depth: int) -> ProcessPool[Any, Any]:
    # loky's processes, unlike multiprocessing's, neither fork nor run the caller's script again.
    new_process = partial(get_context("loky").Process, env=_ONE_THREAD)
    start = partial(cloudpickle.loads, cloudpickle.dumps(work))  # It may hold a lambda.
    return ProcessPool(start, count, new_process, depth, most_borrowed=_MOST_BORROWED)


def run_chunks(steps: Steps, tasks: Iterable[Task], jobs: int) -> Generator[tuple[int, list[Any]]]:
    """For work that needs no codec."""
    with closing(Crew.of(jobs, None)) as crew:
        yield from crew.run(steps, tasks)


class Crew:
    """The processes that work for one writer of shards. They start when there is enough to do, and stay until closed.

    On a CPU the workers encode too. A GPU has a process of its own, which does nothing else: its thousands of
    launches would each wait for the GIL beside any other work. Without workers, all is done in this process.
    """

    def __init__(self, workers: int, encoder: OnDevice | None) -> None:
        self._most_workers, self._encoder = workers, encoder
        self._gpu = encoder if encoder and encoder.device != "cpu" else None
        self._workers: ProcessPool[Any, Any] | None = None
        self._feeder: ProcessPool[Any, Any] | None = None

    @classmethod
    def of(cls, jobs: int, encoder: OnDevice | None) -> "Crew":
        return cls(jobs if jobs > 1 else 0, encoder)

    def run(self, steps: Steps, tasks: Iterable[Task]) -> Generator[tuple[int, list[Any]]]:
        """Each chunk's shard and results: prepared, completed and encoded."""
        try:
            done = self._prepared(steps, cut_chunks(tasks))
            yield from self._encoded(steps, done, self._gpu) if self._gpu else done
        except BaseException as error:
            self.close()  # What they hold is for nobody.
            if isinstance(error, WorkerDied):
                raise SpeechShardsError(
                    "A worker process died, perhaps for lack of memory. Run again with fewer --jobs to go on."
                ) from error
            raise

    def close(self) -> None:
        if feeder := self._feeder:
            feeder.terminate()  # It has nothing to clear up, and torch is slow to exit.
        pools, self._workers, self._feeder = (self._workers, self._feeder), None, None
        for pool in filter(None, pools):
            pool.close()

    def _prepared(self, steps: Steps, chunks: Iterator[list[Task]]) -> Iterator[Any]:
        # Starting a process costs more than one chunk does.
        first = list(islice(chunks, 2 * self._most_workers))
        count, worker = len(first) // 2, ChunkWorker(None if self._gpu else self._encoder, bool(self._gpu))
        least = 1 if self._gpu else 2  # Beside a GPU, even one worker lets decoding and encoding overlap.
        if count >= least and not (self._workers and len(self._workers.pids) >= count):
            self._start(worker, count)
        if not (pool := self._workers):
            return map(partial(worker.do, steps), chain(first, chunks))
        pool.tell_each(cloudpickle.dumps(steps))
        return pool.map(chain(first, chunks), (_HELD + 1) * len(pool.pids))

    def _start(self, worker: ChunkWorker, count: int) -> None:
        if self._gpu and self._gpu.by_name and not self._feeder:
            self._feeder = start_pool(self._gpu, 1, _HELD)
            self._feeder.submit([])  # It loads the codec while the workers start.
        if self._workers:
            self._workers.close()
        self._workers = start_pool(worker, count, _HELD)

    def _encoded(self, steps: Steps, chunks: Iterable[WaitingChunk], gpu: OnDevice) -> Iterator[tuple[int, list[Any]]]:
        """While the GPU works on one call, the next waits in its process, and a third is gathered."""
        sent: deque[tuple[list[WaitingChunk], Future[Results]]] = deque()
        submit = self._feeder.submit if self._feeder else partial(_encode_here, gpu)

        def finished(at_most_left: int) -> Iterator[tuple[int, list[Any]]]:
            while sent and (len(sent) > at_most_left or sent[0][1].done()):
                call, future = sent.popleft()
                results = _results_of(future, gpu.device)
                yield from (chunk.finished(steps, own) for chunk, own in zip(call, results, strict=True))

        for call in gather_calls(chunks, gpu.sample_rate):
            if call:
                sent.append((call, submit([chunk.waves for chunk in call])))
                call[:] = [chunk.without_waves() for chunk in call]
            yield from finished(_HELD)
        yield from finished(0)


def _encode_here(gpu: OnDevice, call: list[Joined]) -> Future[Results]:
    future: Future[Results] = Future()
    future.set_result(gpu(call))
    return future


def _results_of(future: Future[Results], device: str) -> Results:
    try:
        return future.result()
    except WorkerDied as error:
        raise device_failure(device, error) from error
    except RuntimeError as error:  # CUDA's own don't say which GPU is at fault.
        raise device_failure(device, first_line(error)) from error


def device_failure(device: str, cause: object) -> SpeechShardsError:
    return SpeechShardsError(
        f"The work on {device} failed: {cause}. Run the same command again to go on. If it fails again, give fewer "
        "--jobs in case memory ran out, or leave that GPU out with --device."
    )
