"""What runs in the pool: jobs in, packed batches out."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from shardwriter.errors import SpeechShardsError
from stream.jobs import Job
from stream.recipes.base import Recipe
from stream.server.packing import Packed, pack
from stream.worker import Builder, Built

# A batch that still has waves to encode is left as it was built. An error ends the list.
Results = list[Packed | Built | SpeechShardsError]


@dataclass(frozen=True)
class Worker:
    builder: Builder
    recipe: Recipe

    def make(self, jobs: Sequence[Job], narrow: bool) -> Results:
        results: Results = []
        for job in jobs:
            try:
                built = self.builder.build(job)
            except SpeechShardsError as error:
                return [*results, error]
            results.append(pack(built, self.recipe, None, narrow) if built.waves is None else built)
        return results


_worker: Worker


def start_process(worker: Worker) -> None:
    global _worker
    _worker = worker
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the server ends its workers.
    threading.Thread(target=_end_with_the_server, daemon=True).start()


def make_in_process(jobs: Sequence[Job], narrow: bool) -> Results | bytes:
    """Tensors are pickled here, or torch would send them through /dev/shm, which is tiny in a container."""
    results = _worker.make(jobs, narrow)
    return pickle.dumps(results) if any(isinstance(result, Built) for result in results) else results


def _end_with_the_server() -> None:
    """Even when it is killed."""
    if server := multiprocessing.parent_process():
        server.join()
        os._exit(1)
