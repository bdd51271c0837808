"""The workers and encoders that all streams share."""

import asyncio
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from multiprocessing import get_context

import torch

from shardwriter.common.pool import ProcessPool, WorkerDied
from shardwriter.errors import SpeechShardsError, WorkerError
from shardwriter.storage.abandon import RequestPool
from stream.fetch.cache import CacheFolder
from stream.pipeline.builder import Builder, Built, load_run_codec
from stream.pipeline.starting import prepare_start
from stream.pipeline.steps import Job
from stream.run.run import Run
from stream.server.encoder import Encoders
from stream.server.metrics import Metrics
from stream.server.refusals import log
from stream.server.worker import Packed, Results, Task, get_ready, make, pack

_THREADS = 2
# A plain fork isn't safe beside threads and CUDA. With a fork server, the workers still share one import of torch.
# A Mac's system libraries don't survive even that fork.
_CONTEXT = get_context("spawn") if sys.platform == "darwin" else get_context("forkserver")


class Pool:
    """With `shared_encoders`, workers leave waves for one encoder on each device. Without, they encode on the CPU."""

    def __init__(
        self,
        run: Run,
        workers: int,
        devices: Sequence[torch.device],
        shared_encoders: bool,
        cache: CacheFolder | None,
        metrics: Metrics,
    ) -> None:
        self.size = workers or _THREADS
        codecs = [load_run_codec(run, device) for device in devices] if run.recipe.encodes else []
        own_codec = codecs[0] if codecs and not shared_encoders else None
        self._builder, self._recipe = Builder(run, cache, own_codec, narrow=True), run.recipe
        self.processes = _start(pickle.dumps((self._builder, run.recipe)), workers, metrics) if workers else None
        self._threads = RequestPool(_THREADS, "speechshards-build")
        self._encoders = Encoders(codecs if shared_encoders else [], metrics.encoded_together.observe)

    async def make(self, jobs: Sequence[Job], narrow: bool) -> list[Packed | BaseException]:
        async def encode(built: Built) -> Packed:
            await asyncio.wrap_future(self._encoders.submit(built))
            return await asyncio.to_thread(pack, built, self._recipe, narrow)

        results = await self._build((jobs, narrow))
        encoding = (encode(result) for result in results if isinstance(result, Built))
        encoded = iter(await asyncio.gather(*encoding, return_exceptions=True))
        return [next(encoded) if isinstance(result, Built) else result for result in results]

    def close(self) -> None:
        self._threads.abandon()
        if self.processes:
            self.processes.close()
        self._encoders.close()

    async def _build(self, task: Task) -> Results:
        if self.processes is None:
            return await asyncio.wrap_future(self._threads.submit(make, self._builder, self._recipe, task))
        for _ in range(2):
            with suppress(WorkerDied):
                return await asyncio.wrap_future(self.processes.submit(task))
        raise WorkerError("Two workers died on this batch. If memory ran out, lower --workers or the budget.")


def _start(pickled: bytes, count: int, metrics: Metrics) -> ProcessPool[Task, Results]:
    """Each worker loads its codec now, and not while a client waits."""

    def note_replacement() -> None:
        log.warning("A worker died, perhaps for lack of memory. Starting another.")
        metrics.worker_restarts.inc()

    prepare_start(_CONTEXT.get_start_method())
    pool = ProcessPool(partial(get_ready, pickled), count, _CONTEXT.Process, 1, note_replacement)
    try:
        for results in pool.map([([], False)] * count, count):
            if results and isinstance(results[0], SpeechShardsError):
                raise results[0]
    except BaseException as error:
        pool.close()
        if not isinstance(error, WorkerDied):
            raise
        raise WorkerError(
            "A worker died at its start. If memory ran out, lower --workers."
            if error.was_killed
            else "A worker failed at its start, and its own error is printed above. --workers 0 does without them."
        ) from None
    return pool
