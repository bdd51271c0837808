"""A loader's moving parts: its position, its workers, and its one live iteration."""

import warnings
import weakref
from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from typing import Any

import torch
from torch.utils.data import DataLoader

from shardwriter.errors import SpeechShardsError, UsageError, WorkerError, first_line
from shardwriter.format.manifest import MANIFEST
from shardwriter.storage.store import is_remote
from stream.delivery import Batch, deliver
from stream.failures import FailureBudget
from stream.feed import Feed
from stream.fetch.cache import CacheFolder
from stream.fetch.folders import cache_root
from stream.jobs import Job
from stream.lifelines import end_with_parent, end_workers, stop_reading_from_the_dead
from stream.plan.position import Position
from stream.recipes.base import timed
from stream.run import Run
from stream.starting import cause_of_death, start_workers
from stream.state import identify
from stream.worker import Builder, Built, load_run_codec


class _Jobs:
    """The DataLoader's sampler. It can't be replaced while workers persist, so what it gives is."""

    def __init__(self) -> None:
        self.current: Iterator[Job] = iter(())

    def __iter__(self) -> Iterator[Job]:
        return self.current


def _unchanged(built: Any) -> Any:
    return built


def cache_for(run: Run) -> CacheFolder | None:
    remote = any(
        is_remote(table.store.locate(path))
        for table in run.tables
        for path in (MANIFEST, *(shard.files["main"].path for shard in table.manifest.shards))
    )
    try:
        return CacheFolder(cache_root(run.options.cache_dir)) if remote else None
    except OSError as error:
        warnings.warn(f"There is no cache, so reading will be slow: {error}. Set cache_dir=.", stacklevel=1)
        return None


class Engine:
    """`epoch_run` differs from `run` only while an epoch from before the data grew is being finished."""

    def __init__(self, run: Run, rank: int, device: torch.device, **worker_options: Any) -> None:
        self.run, self.rank, self.device = run, rank, device
        self.tally: Counter[str] = Counter()
        self.epoch_run, self.identity, self.position = run, identify(run), Position()
        self._steps: int | None = None
        self._failures = FailureBudget(run.options)
        self._live: weakref.ref[Generator[Any]] | None = None
        self._cache = cache_for(run)
        self._cache_path = self._cache.path if self._cache else None
        codec = load_run_codec(run, device) if run.recipe.encodes else None
        on_gpu = device.type == "cuda"
        self._gpu_codec = codec if on_gpu else None
        # The codec is a chain of small kernels, each of which would else queue behind the trainer's large ones.
        self._stream = torch.cuda.Stream(device, priority=-1) if on_gpu else None
        if self._stream is not None:
            self._stream.wait_stream(torch.cuda.current_stream(device))  # For the codec's weights.
        self._jobs = _Jobs()
        self._builder = Builder(run, self._cache_path, None if on_gpu else codec, bool(worker_options) and not on_gpu)
        # With nothing to pin and no workers, a DataLoader would only add to each batch's cost.
        self._needs_torch = on_gpu or bool(worker_options)
        self._workers = DataLoader(
            self._builder,
            batch_size=None,
            sampler=self._jobs,
            collate_fn=_unchanged,
            pin_memory=on_gpu,
            worker_init_fn=end_with_parent,
            generator=torch.Generator(),  # Or each epoch would draw a seed from the trainer's random state.
            **worker_options,
        )

    def move_to(self, position: Position, epoch_run: Run) -> None:
        self.stop()
        self._steps, self._failures = None, FailureBudget(self.run.options)
        self._settle(position, epoch_run)

    def epoch_steps(self) -> int:
        if self._steps is None:
            self._steps = self.epoch_run.planner.epoch_steps(self.position, self.epoch_run.layout)
        return self._steps

    def __call__(self) -> Iterator[Batch]:
        """The rest of the epoch. The position moves as each batch is handed over, not as it is fetched."""
        self.stop()
        if not self.run.options.shuffle:
            self.position, self._failures = Position(self.position.epoch), FailureBudget(self.run.options)
        batches = self._batches()
        self._live = live = weakref.ref(batches)
        with closing(batches):
            while self._live is live:
                with timed(self.tally, "waited"):
                    batch, after = next(batches, (None, self.position))
                if batch is None:
                    # With a tight budget, a small epoch can hold no step at all.
                    self._settle(Position(self.position.epoch + 1), self.run)
                    return
                ends_epoch = after.epoch != self.position.epoch
                self._settle(after, self.run if ends_epoch else self.epoch_run)
                if ends_epoch:
                    # Callers that count to len(loader) never ask again, so the workers are let go now.
                    deque(batches, maxlen=0)
                    yield batch
                    return
                yield batch
        raise UsageError("This iteration was overtaken by a newer one, set_epoch or load_state_dict. Start another.")

    def stop(self) -> None:
        """End the live iteration's workers and downloads."""
        batches = self._live and self._live()
        self._live = None
        if batches:
            batches.close()

    def close(self) -> None:
        self.stop()
        self._workers._iterator = None  # Persistent workers end with their iterator.

    def _settle(self, position: Position, epoch_run: Run) -> None:
        if position.epoch != self.position.epoch:
            self._steps = None
        if epoch_run is not self.epoch_run:
            self.epoch_run, self.identity = epoch_run, identify(epoch_run)
        self.position = position

    def _batches(self) -> Generator[tuple[Batch | None, Position]]:
        in_flight = self._workers.num_workers * (self._workers.prefetch_factor or 0) + 1
        feed = Feed(self.epoch_run, self.position, self.rank, self._cache_path, in_flight, self.tally)
        positions: deque[Position] = deque()

        def jobs() -> Iterator[Job]:
            for job, after in feed:
                positions.append(after)
                yield job

        self._jobs.current = jobs()
        with closing(feed), closing(self._built()) as built:
            for batch, tally in deliver(built, self.run.recipe, self._gpu_codec, self._stream):
                self._failures.count(batch)
                self.tally.update(tally)
                yield batch, positions.popleft()

    def _built(self) -> Generator[Built]:
        # The thread that pins memory takes the current device, and would else open a context on GPU 0.
        with torch.cuda.device(self.device) if self._stream is not None else nullcontext():
            results = start_workers(self._workers) if self._needs_torch else map(self._builder.__getitem__, self._jobs)
        try:
            if self._workers.num_workers:
                stop_reading_from_the_dead(results)
            for result in results:
                if isinstance(result, SpeechShardsError):
                    raise result
                yield result
        except RuntimeError as error:
            if not str(error).startswith("DataLoader worker (pid"):
                raise
            self._workers._iterator = None  # Persistent workers are started anew.
            raise WorkerError(
                f"{first_line(error).strip('. ')}. {cause_of_death(self._workers, results)} "
                "The loader's state is sound, and iterating again goes on from it."
            ) from None
        finally:
            self._jobs.current = iter(())
            if self._workers.num_workers and not self._workers.persistent_workers:
                end_workers(results)
            del results  # A traceback may hold this frame.
