"""`stream.Dataset`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from shardwriter.errors import require_integer
from stream.delivery import Batch, finish
from stream.engine import cache_for
from stream.failures import FailureBudget
from stream.feed import Feed
from stream.lifelines import end_with_parent
from stream.options import Data, Options, as_sources
from stream.plan.position import Position
from stream.ranks import find_rank
from stream.recipes.base import Recipe
from stream.run import Run
from stream.worker import Builder, load_run_codec

_CPU = torch.device("cpu")
# How many steps, for each worker, the first worker may be ahead of the others.
_LEAD = 4


class Dataset(IterableDataset[Batch]):
    """The batches of `stream.Loader`, for a user's own `webdataset.WebLoader(dataset, batch_size=None)`.

    The workers encode, on the CPU. There is no state: each iteration gives the epoch of the last `set_epoch`.
    """

    def __init__(self, data: Data, recipe: Recipe | None = None, **options: Any) -> None:
        settings = Options.from_arguments(options)
        self.rank, self.world_size = find_rank(settings.rank, settings.world_size)
        run = Run(as_sources(data), recipe, settings, self.world_size)
        self.recipe = run.recipe
        self._cache = cache_for(run)
        self._cache_path = self._cache.path if self._cache else None
        self._builder = Builder(run, self._cache_path, load_run_codec(run, _CPU) if run.recipe.encodes else None)
        self._run = self._builder.run
        # In shared memory, where persistent workers see it change.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()
        self._steps: dict[int, int] = {}

    @property
    def epoch(self) -> int:
        return int(self._epoch)

    @property
    def vocab(self) -> dict[str, int]:
        return dict(self._run().context.vocabulary.ids)

    def set_epoch(self, epoch: int) -> None:
        require_integer("epoch", epoch, 0)
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        run, epoch = self._run(), self.epoch
        if epoch not in self._steps:
            self._steps = {epoch: run.planner.epoch_steps(Position(epoch), run.layout)}
        return self._steps[epoch]

    def __iter__(self) -> Iterator[Batch]:
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        if info:
            end_with_parent(worker)
        run = self._run()
        # The first worker downloads for all of them.
        cache = self._cache_path if worker == 0 else None
        failures = FailureBudget(run.options)
        with closing(Feed(run, Position(self.epoch), self.rank, cache, _LEAD * workers, Counter())) as feed:
            for job, _ in islice(feed, worker, None, workers):
                batch = finish(self._builder.build(job), self.recipe, None, _CPU)
                failures.count(batch)
                yield batch
