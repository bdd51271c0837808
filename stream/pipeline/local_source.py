"""A loader's moving parts: its position, its workers, and its one live iteration."""

import math
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch.utils.data import DataLoader

from shardwriter.codecs.device import resolve_device
from shardwriter.codecs.protocol import Codec
from shardwriter.errors import SpeechShardsError, UsageError, WorkerError, first_line
from shardwriter.format.manifest import MANIFEST, CodecInfo
from shardwriter.storage.store import is_remote
from stream.fetch.cache import CacheFolder
from stream.fetch.folders import cache_root
from stream.pipeline.builder import Builder, Built, load_run_codec
from stream.pipeline.delivery import Batch, deliver
from stream.pipeline.failures import FailureBudget
from stream.pipeline.feed import Feed
from stream.pipeline.starting import cause_of_death, start_workers
from stream.pipeline.stats import summarise
from stream.pipeline.steps import Job
from stream.pipeline.worker_exit import end_with_parent, end_workers, stop_reading_from_the_dead
from stream.plan.position import Position
from stream.recipes.base import timed
from stream.run.ranks import Ranks
from stream.run.run import Run
from stream.run.shortfall import log_epoch
from stream.run.state import identify, load_state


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
    """A `BatchSource`. `epoch_run` differs from `run` only while an epoch from before the data grew is finished."""

    def __init__(self, run: Run, ranks: Ranks, device: str | torch.device | None, **worker_options: Any) -> None:
        self.run, self._ranks, self._wanted_device = run, ranks, device
        self._has_logged = False
        self.tally: Counter[str] = Counter()
        self.epoch_run, self.identity, self.position = run, identify(run), Position()
        self._steps: int | None = None
        self._failures = FailureBudget(run.options)
        self._live: weakref.ref[Generator[Any]] | None = None
        self._cache = cache_for(run)
        self._cache_path = self._cache.path if self._cache else None
        self._on_gpu = on_gpu = resolve_device(device).type == "cuda"
        codec = load_run_codec(run, self.device) if run.recipe.encodes and not on_gpu else None
        self._jobs = _Jobs()
        self._builder = Builder(run, self._cache_path, codec, bool(worker_options) and not on_gpu)
        # With nothing to pin and no workers, a DataLoader would only add to each batch's cost.
        self._needs_torch = on_gpu or bool(worker_options)
        self._worker_options = worker_options

    @cached_property
    def _workers(self) -> DataLoader[Any]:
        """Made late, since its generator can't be sent to a spawned rank."""
        return DataLoader(
            self._builder,
            batch_size=None,
            sampler=self._jobs,
            collate_fn=_unchanged,
            pin_memory=self._on_gpu,
            worker_init_fn=end_with_parent,
            generator=torch.Generator(),  # Or each epoch would draw a seed from the trainer's random state.
            **self._worker_options,
        )

    @cached_property
    def device(self) -> torch.device:
        """Which GPU is this rank's may not be known when the loader is built."""
        return resolve_device(self._wanted_device)

    @cached_property
    def _gpu(self) -> "tuple[Codec | None, torch.cuda.Stream | None]":
        if not self._on_gpu:
            return None, None
        codec = load_run_codec(self.run, self.device) if self.run.recipe.encodes else None
        # The codec is a chain of small kernels, each of which would else queue behind the trainer's large ones.
        stream = torch.cuda.Stream(self.device, priority=-1)
        stream.wait_stream(torch.cuda.current_stream(self.device))  # For the codec's weights.
        return codec, stream

    @property
    def vocab(self) -> Mapping[str, int]:
        return self.run.context.vocabulary.ids

    @property
    def codec_info(self) -> CodecInfo | None:
        return self.run.context.codec

    def start_epoch(self, epoch: int) -> None:
        self._move_to(self.run, Position(epoch))

    def load(self, state: Mapping[str, Any], allow_new_data: bool) -> None:
        self._move_to(*load_state(self.run, state, allow_new_data))

    def replan(self, accumulation: int) -> None:
        multiple = math.lcm(self.run.layout.steps_multiple, accumulation)
        self.run.layout, self._steps = replace(self.run.layout, steps_multiple=multiple), None

    def stats(self) -> dict[str, float]:
        return summarise(self.tally, self.run)

    def epoch_steps(self) -> int:
        if self._steps is None:
            self._steps = self._on_ranks(self.epoch_run).epoch_steps(self.position)
        return self._steps

    def whole_epoch_steps(self, epoch: int) -> int:
        return self._on_ranks(self.run).epoch_steps(Position(epoch))

    def __call__(self) -> Iterator[Batch]:
        self.stop()
        if not (self._ranks.checked().rank or self._has_logged):
            log_epoch(self.run)
        self._has_logged = True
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
        self._end_persistent_workers()

    def _end_persistent_workers(self) -> None:
        """The next iteration starts new ones."""
        results, self._workers._iterator = self._workers._iterator, None
        if results is not None:
            end_workers(results)

    def _move_to(self, epoch_run: Run, position: Position) -> None:
        self.stop()
        self._steps, self._failures = None, FailureBudget(self.run.options)
        self._settle(position, epoch_run)

    def _on_ranks(self, run: Run) -> Run:
        self.run.set_world_size(self._ranks.place.world_size)
        run.layout = self.run.layout
        return run

    def _settle(self, position: Position, epoch_run: Run) -> None:
        if position.epoch != self.position.epoch:
            self._steps = None
        if epoch_run is not self.epoch_run:
            self.epoch_run, self.identity = epoch_run, identify(epoch_run)
        self.position = position

    def _batches(self) -> Generator[tuple[Batch | None, Position]]:
        in_flight = self._workers.num_workers * (self._workers.prefetch_factor or 0) + 1
        run, rank, gpu = self._on_ranks(self.epoch_run), self._ranks.place.rank, self._gpu
        feed = Feed(run, self.position, rank, self._cache_path, in_flight, self.tally)
        positions: deque[Position] = deque()

        def jobs() -> Iterator[Job]:
            for job, after in feed:
                positions.append(after)
                yield job

        self._jobs.current = jobs()
        with closing(feed), closing(self._built()) as built:
            for batch, tally in deliver(built, self.run.recipe, *gpu):
                self._failures.count(batch)
                self.tally.update(tally)
                yield batch, positions.popleft()

    def _built(self) -> Generator[Built]:
        # The thread that pins memory takes the current device, and would else open a context on GPU 0.
        with torch.cuda.device(self.device) if self._on_gpu else nullcontext():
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
            cause = cause_of_death(self._workers, results)
            self._end_persistent_workers()
            raise WorkerError(
                f"{first_line(error).strip('. ')}. {cause} "
                "The loader's state is sound, and iterating again goes on from it."
            ) from None
        finally:
            self._jobs.current = iter(())
            if self._workers.num_workers and not self._workers.persistent_workers:
                end_workers(results)
            del results  # A traceback may hold this frame.
