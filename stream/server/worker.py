"""What runs in the pool: jobs in, packed batches out."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from shardwriter.errors import SpeechShardsError, WorkerError
from stream.pipeline.builder import Builder, Built
from stream.pipeline.steps import Job
from stream.recipes.base import Recipe
from stream.server.packing import Packed, pack

# Jobs, and whether their tensors are narrowed for the wire.
Task = tuple[Sequence[Job], bool]
# A batch that still has waves to encode is left as it was built. An error ends the list.
Results = list[Packed | Built | SpeechShardsError]


@dataclass(frozen=True)
class Worker:
    builder: Builder
    recipe: Recipe

    def make(self, task: Task) -> Results:
        jobs, narrow = task
        try:
            self.builder.codec()  # Even with no jobs, which is how a new worker is readied.
        except SpeechShardsError as error:
            # The fault is this machine's, and a client takes a WorkerError as its cue to try another replica.
            return [WorkerError(f"A worker can't load the codec: {error}")]
        results: Results = []
        try:
            for job in jobs:
                built = self.builder.build(job)
                results.append(pack(built, self.recipe, narrow) if built.waves is None else built)
        except SpeechShardsError as error:
            return [*results, error]
        return results


def get_ready(pickled: bytes) -> Callable[[Task], Results]:
    """In a new process. It is sent bytes, since multiprocessing's pickler would put a recipe's tensors in /dev/shm."""
    torch.set_num_threads(1)
    worker: Worker = pickle.loads(pickled)
    return worker.make
