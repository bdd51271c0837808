"""The workers and encoders that all streams share."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import torch
from loky import cpu_count

from shardwriter.codecs.device import resolve_device
from shardwriter.errors import SpeechShardsError, UsageError
from shardwriter.storage.abandon import RequestPool
from stream.pipeline.builder import Builder, Built, load_run_codec
from stream.pipeline.steps import Job
from stream.run.run import Run
from stream.server.encoder import Encoders
from stream.server.metrics import Metrics
from stream.server.packing import Packed, pack
from stream.server.processes import Processes
from stream.server.worker import Worker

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
    return int(min(cpu_count(), _MOST_DEFAULT_WORKERS))


class Pool:
    """With `shared_encoders`, workers leave waves for one encoder on each device. Without, they encode on the CPU."""

    def __init__(
        self,
        run: Run,
        workers: int,
        devices: Sequence[torch.device],
        shared_encoders: bool,
        cache: Path | None,
        metrics: Metrics,
    ) -> None:
        self.size = workers or _THREADS
        codecs = [load_run_codec(run, device) for device in devices] if run.recipe.encodes else []
        own_codec = codecs[0] if codecs and not shared_encoders else None
        self._worker = Worker(Builder(run, cache, own_codec), run.recipe)
        self.processes = Processes(self._worker, workers, metrics.worker_restarts.inc) if workers else None
        # Two for each process, so that its next task is ready while its last is unpacked.
        self._threads = RequestPool(2 * workers or _THREADS, "speechshards-build")
        self._encoders = Encoders(codecs if shared_encoders else [], metrics.encoded_together.observe)

    async def make(self, jobs: Sequence[Job], narrow: bool) -> list[Packed | SpeechShardsError]:
        async def complete(result: Packed | Built | SpeechShardsError) -> Packed | SpeechShardsError:
            if not isinstance(result, Built):
                return result
            try:
                built = await asyncio.wrap_future(self._encoders.submit(result))
                return await asyncio.to_thread(pack, built, self._worker.recipe, narrow)
            except SpeechShardsError as error:
                return error

        results = await asyncio.wrap_future(self._threads.submit((self.processes or self._worker).make, jobs, narrow))
        if any(isinstance(result, Built) for result in results):
            return await asyncio.gather(*map(complete, results))
        return [await complete(result) for result in results]

    def close(self) -> None:
        self._threads.abandon()
        if self.processes:
            self.processes.close()
        self._encoders.close()
