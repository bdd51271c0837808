"""Batches that are planned, read and built on the rank's own machine."""

import math
import warnings
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from shardwriter.codecs.protocol import Codec
from shardwriter.common.launchers import Place
from shardwriter.common.units import parse_size
from shardwriter.format.manifest import MANIFEST
from shardwriter.storage.urls import is_remote
from stream.fetch.cache import CacheFolder, cache_root
from stream.pipeline.builder import Builder, load_run_codec
from stream.pipeline.delivery import deliver
from stream.pipeline.feed import Feed
from stream.pipeline.source import BatchSource, Delivered
from stream.pipeline.steps import Job, windows
from stream.pipeline.workers import Workers
from stream.plan.position import Position
from stream.run.description import describe
from stream.run.epoch_log import log_epoch
from stream.run.ranks import Ranks
from stream.run.run import Run
from stream.run.state import Identity, identify, load_state


def cache_for(run: Run) -> CacheFolder | None:
    remote = any(
        is_remote(table.store.locate(path))
        for table in (*run.tables, *(other.table for other in run.others.values()))
        for path in (MANIFEST, *(shard.files["main"].path for shard in table.manifest.shards))
    )
    capacity = parse_size("cache_size", run.options.cache_size)
    try:
        return CacheFolder(cache_root(run.options.cache_dir), capacity, run.options.keep_cache) if remote else None
    except OSError as error:
        warnings.warn(f"There is no cache, so reading will be slow: {error}. Set cache_dir=.", stacklevel=1)
        return None


class LocalSource(BatchSource):
    def __init__(self, run: Run, ranks: Ranks, device: str | torch.device | None, workers: Workers) -> None:
        super().__init__(describe(run), ranks, device)
        self.run = self._epoch_run = run
        self._workers, self._has_logged = workers, False
        self._cache = cache_for(run)
        codec = load_run_codec(run, self.device) if run.recipe.encodes and not self._on_gpu else None
        self._builder = Builder(
            run, self._cache, codec, finishes=workers.count > 0 and not self._on_gpu, narrow=self._on_gpu
        )

    @cached_property
    def _gpu(self) -> "tuple[Codec | None, torch.cuda.Stream | None]":
        if not self._on_gpu:
            return None, None
        codec = load_run_codec(self.run, self.device) if self.run.recipe.encodes else None
        # The codec is a chain of small kernels, each of which would else queue behind the trainer's large ones.
        stream = torch.cuda.Stream(self.device, priority=-1)
        stream.wait_stream(torch.cuda.current_stream(self.device))  # For the codec's weights.
        return codec, stream

    def close(self) -> None:
        super().close()
        self._workers.close()

    def whole_epoch_steps(self, epoch: int) -> int:
        return self._on_ranks(self.run).epoch_steps(Position(epoch))

    def _count_steps(self) -> int:
        return self._on_ranks(self._epoch_run).epoch_steps(self.position)

    def _batches(self, place: Place) -> Generator[Delivered]:
        if not (place.rank or self._has_logged):
            log_epoch(self.run)
        self._has_logged = True
        run, gpu = self._on_ranks(self._epoch_run), self._gpu
        room = self._cache.room() if self._cache else None
        positions: deque[Position] = deque()
        feed = Feed(
            run,
            windows(run, self.position, place.rank),
            room,
            lambda: len(positions) + 1,
            self.tally,
            not self._workers.count,
        )

        def jobs() -> Iterator[Job]:
            for job, after in feed:
                positions.append(after)
                yield job

        with closing(feed), closing(self._workers.build(self._builder, jobs())) as built:
            for batch, tally in deliver(built, self.run.recipe, *gpu):
                yield batch, tally, positions.popleft()

    def _resume(self, state: Mapping[str, Any], allow_new_data: bool) -> tuple[Identity, Position]:
        self._epoch_run, position = load_state(self.run, state, allow_new_data)
        return identify(self._epoch_run), position

    def _forget_resume(self) -> None:
        self._epoch_run = self.run

    def _accumulate(self, steps: int) -> None:
        self.run.layout = replace(self.run.layout, steps_multiple=math.lcm(self.run.layout.steps_multiple, steps))

    def _on_ranks(self, run: Run) -> Run:
        self.run.set_world_size(self.ranks.place.world_size)
        run.layout = self.run.layout
        return run
