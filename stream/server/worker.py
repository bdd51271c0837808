"""What runs in the pool: jobs in, packed batches out."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardwriter.errors import SpeechShardsError, WorkerError
from stream.pipeline.builder import Builder, Built
from stream.pipeline.steps import Job
from stream.recipes.base import Recipe
from stream.server.packing import Packed, pack

# A batch that still has waves to encode is left as it was built. An error ends the list.
Results = list[Packed | Built | SpeechShardsError]


@dataclass(frozen=True)
class Worker:
    builder: Builder
    recipe: Recipe

    def make(self, jobs: Sequence[Job], narrow: bool) -> Results:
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
