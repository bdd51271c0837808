"""`stream.Dataset`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from shardwriter.errors import UsageError, require_integer
from stream.consumers import check_consumer
from stream.pipeline.builder import Builder, load_run_codec
from stream.pipeline.delivery import Batch, finish
from stream.pipeline.failures import FailureBudget
from stream.pipeline.feed import Feed
from stream.pipeline.local_source import cache_for
from stream.pipeline.steps import windows
from stream.pipeline.worker_exit import end_with_parent
from stream.plan.position import Position
from stream.recipes.base import Recipe
from stream.run.bookmark import Bookmark, load_bookmark, save_bookmark
from stream.run.epoch_log import log_epoch
from stream.run.options import Data, Options, as_sources
from stream.run.ranks import Group, Ranks
from stream.run.run import Run
from stream.run.state import identify

_CPU = torch.device("cpu")
# How many steps, for each worker, the first worker may be ahead of the others.
_LEAD = 4


class Dataset(IterableDataset[Batch]):
    """The batches of `stream.Loader`, for a user's own `webdataset.WebLoader(dataset, batch_size=None)`.

    The workers encode, on the CPU. Each iteration gives the epoch of the last `set_epoch`, from its start unless a
    state has just been loaded. With workers, it takes torchdata's `StatefulDataLoader` to collect their states.
    """

    def __init__(self, data: Data, recipe: Recipe | None = None, *, group: Group | None = None, **options: Any) -> None:
        settings = Options.from_arguments(options, ["group"])
        self._ranks = Ranks(settings.rank, settings.world_size, group)
        run = Run(as_sources(data), recipe, settings, settings.world_size or 1)
        self.recipe, self._identity = run.recipe, identify(run)
        self._cache = cache_for(run)
        self._builder = Builder(run, self._cache, load_run_codec(run, _CPU) if run.recipe.encodes else None)
        # In shared memory, where the workers and the trainer's process see each other's changes.
        shared = torch.zeros(3, dtype=torch.int64, device=_CPU).share_memory_()
        self._epoch, self._is_with_workers, self._has_logged = shared
        self._steps: dict[int, int] = {}
        self._bookmark: Bookmark | None = None
        self._resumes = self._is_epoch_set = False

    def __getstate__(self) -> dict[str, Any]:
        check_consumer(has_position=False)  # A worker that isn't forked can't see who started it.
        return vars(self)

    @property
    def rank(self) -> int:
        return self._ranks.place.rank

    @property
    def world_size(self) -> int:
        return self._ranks.place.world_size

    @property
    def epoch(self) -> int:
        return int(self._epoch)

    @property
    def vocab(self) -> dict[str, int]:
        return dict(self._builder.run().context.vocabulary.ids)

    def set_epoch(self, epoch: int) -> None:
        """After `load_state_dict`, the state's own epoch keeps its place."""
        require_integer("epoch", epoch, 0)
        check_consumer(has_position=False)
        if epoch != self.epoch:
            self._bookmark, self._resumes = None, False
            self._is_with_workers.zero_()
        self._epoch.fill_(epoch)
        self._is_epoch_set = True

    def __len__(self) -> int:
        check_consumer(for_length=True, has_position=False)
        if (epoch := self.epoch) not in self._steps:
            self._steps = {epoch: self._run().epoch_steps(Position(epoch))}
        return self._steps[epoch]

    def total_steps(self, epochs: int) -> int:
        """The steps of the first `epochs` epochs together."""
        require_integer("epochs", epochs, 0)
        return sum(self._run().epoch_steps(Position(epoch)) for epoch in range(epochs))

    def state_dict(self) -> dict[str, Any]:
        if self._is_with_workers and get_worker_info() is None:
            raise UsageError(
                "This dataset is read by a DataLoader's workers, and only they know its position. Save the state of a "
                "torchdata StatefulDataLoader in that DataLoader's place, or use stream.Loader."
            )
        return save_bookmark(self._bookmark or self._epoch_start(), self._run(), self._identity)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next iteration goes on from the state."""
        bookmark = load_bookmark(state, self._run())
        is_later = bookmark.epoch > self.epoch
        if bookmark.epoch == self.epoch or (is_later and not self._is_epoch_set):
            self._epoch.fill_(bookmark.epoch)
            self._bookmark, self._resumes = bookmark, True
        elif is_later or bookmark.has_batches_left(self._run()):
            raise UsageError(
                f"This state is from epoch {bookmark.epoch}, but the dataset is set to epoch {self.epoch}. "
                f"Call set_epoch({bookmark.epoch}) to finish that epoch. Save the epoch's number beside the state."
            )
        if get_worker_info() is None:
            self._is_with_workers.zero_()

    def __iter__(self) -> Iterator[Batch]:
        """No generator, since a StatefulDataLoader asks for the state before the first batch, or takes none."""
        check_consumer(has_position=False)
        self._ranks.checked()
        start = self._epoch_start()
        if self._resumes and self._bookmark and self._bookmark.epoch == start.epoch:
            if self._bookmark.workers != start.workers:
                raise UsageError(
                    f"This state was saved with num_workers={self._bookmark.workers}, and is now read with "
                    f"{start.workers}. Save and load it through a torchdata StatefulDataLoader with the same "
                    "num_workers, or use stream.Loader, whose state resumes with any."
                )
            start = self._bookmark
        self._bookmark, self._resumes = start, False
        self._is_with_workers.fill_(bool(start.workers))
        return self._batches(start)

    def _batches(self, start: Bookmark) -> Iterator[Batch]:
        check_consumer(has_position=False)  # Another function may have made this iterator.
        if start.is_over:
            return
        info = get_worker_info()
        worker, turn = info.id if info else 0, start.workers or 1
        if info:
            end_with_parent()
        run = self._run()
        if not (self.rank or worker or self._has_logged):
            self._has_logged.fill_(True)
            log_epoch(run)
        # The first worker downloads for all of them.
        room = self._cache.room() if self._cache and worker == 0 else None
        failures = FailureBudget(run.options.max_failures)
        with closing(Feed(run, windows(run, start.position, self.rank), room, lambda: _LEAD * turn, Counter())) as feed:
            for job, after in islice(feed, start.skip, None, turn):
                batch = finish(self._builder.build(job), self.recipe, None, _CPU)
                failures.count(batch)
                self._bookmark = Bookmark(start.epoch, after, turn - 1, start.workers)
                yield batch

    def _epoch_start(self) -> Bookmark:
        info, epoch = get_worker_info(), self.epoch
        return Bookmark(epoch, Position(epoch), *((info.id, info.num_workers) if info else (0, 0)))

    def _run(self) -> Run:
        run = self._builder.run()
        run.set_world_size(self.world_size)
        return run
