"""The workers and encoders that all streams share."""

import asyncio
import multiprocessing
import os
import pickle
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import torch

from shardwriter.codecs.device import resolve_device
from shardwriter.errors import SpeechShardsError, UsageError
from stream.engine import cache_for
from stream.jobs import Job
from stream.run import Run
from stream.server.encoder import Encoders
from stream.server.metrics import Metrics
from stream.server.packing import Packed, pack
from stream.server.refusals import log
from stream.server.worker import Results, Worker, make_in_process, start_process
from stream.worker import Builder, Built, load_run_codec

_MOST_DEFAULT_WORKERS = 16
_THREADS = 2


def resolve_devices(names: str | None) -> list[torch.device]:
    """A list between commas. None, "auto" and a bare "cuda" mean every GPU."""
    if names in (None, "auto", "cuda") and torch.cuda.is_available():
        return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    devices = list(dict.fromkeys(resolve_device(name.strip()) for name in (names or "auto").split(",")))
    if len({device.type for device in devices}) > 1:
        raise UsageError(f"--device {names} mixes the CPU and GPUs. Give one kind.")
    return devices


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_DEFAULT_WORKERS)


class Pool:
    """With `shared_encoders`, workers leave waves for one encoder on each device. Without, they encode on the CPU."""

    def __init__(
        self, run: Run, workers: int, devices: Sequence[torch.device], shared_encoders: bool, metrics: Metrics
    ) -> None:
        self.size, self._processes, self._metrics = workers or _THREADS, workers, metrics
        self._cache = cache_for(run)
        self.cache_path = self._cache.path if self._cache else None
        codecs = [load_run_codec(run, device) for device in devices] if run.recipe.encodes else []
        own_codec = codecs[0] if codecs and not shared_encoders else None
        self._worker = Worker(Builder(run, self.cache_path, own_codec), run.recipe)
        self._executor = self._start()
        # The processes load their codecs now, and not while a client waits.
        for started in [self._executor.submit(os.getpid) for _ in range(workers)]:
            started.result()
        self._encoders = Encoders(codecs if shared_encoders else [], metrics.encoded_together.observe)

    async def make(self, jobs: Sequence[Job], narrow: bool) -> list[Packed | SpeechShardsError]:
        async def complete(result: Packed | Built | SpeechShardsError) -> Packed | SpeechShardsError:
            if not isinstance(result, Built):
                return result
            built = await asyncio.wrap_future(self._encoders.submit(result))
            return await asyncio.to_thread(pack, built, self._worker.recipe, None, narrow)

        results = await self._build(jobs, narrow)
        if any(isinstance(result, Built) for result in results):
            return await asyncio.gather(*map(complete, results))
        return [await complete(result) for result in results]

    def close(self) -> None:
        """What is being built now is for nobody, so it isn't waited for."""
        processes = list((getattr(self._executor, "_processes", None) or {}).values())
        for process in processes:
            process.kill()
        self._executor.shutdown(wait=bool(processes))
        self._encoders.close()

    def _start(self) -> Executor:
        if not self._processes:
            return ThreadPoolExecutor(_THREADS, "speechshards-build")
        # A plain fork isn't safe beside threads and CUDA. This way, the workers still share one import of torch.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([Worker.__module__])
        return ProcessPoolExecutor(self._processes, context, start_process, (self._worker,))

    async def _build(self, jobs: Sequence[Job], narrow: bool, tries: int = 2) -> Results:
        executor, make = self._executor, make_in_process if self._processes else self._worker.make
        try:
            results: Results | bytes = await asyncio.wrap_future(executor.submit(make, jobs, narrow))
        except BrokenProcessPool:
            if executor is self._executor:
                log.warning("A worker died, perhaps for lack of memory. Starting new ones.")
                self._metrics.worker_restarts.inc()
                self._executor = self._start()
            if tries == 1:
                raise
            return await self._build(jobs, narrow, tries - 1)
        return pickle.loads(results) if isinstance(results, bytes) else results
