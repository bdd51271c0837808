"""A loader's worker processes: how they start, how long they stay, and what to tell a user when one fails."""

import multiprocessing
import pickle
import random
import re
import weakref
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import islice
from multiprocessing.context import BaseContext
from typing import Any

import numpy as np
import torch

from shardwriter.common.pool import ProcessPool, WorkerDied, sendable
from shardwriter.common.shared import MOST_BORROWED
from shardwriter.errors import UsageError, WorkerError, first_line, require_integer
from stream.pipeline.builder import Builder, Built
from stream.pipeline.starting import GUARD, prepare_start
from stream.pipeline.steps import Job
from stream.pipeline.task_size import TaskSize

_OR_FORK = ' On Linux, multiprocessing_context="fork" also works.'
_TASK_BATCHES, _TASK_BYTES, _TASK_SECONDS = 16, 24_000_000, 0.01

# An error ends the list.
_Results = list[Built | Exception]


class Workers:
    """The arguments mean what they do to torch's DataLoader. With a `count` of 0, the caller does the work."""

    def __init__(self, count: int, prefetch_factor: int, persistent: bool, context: str | BaseContext | None) -> None:
        require_integer("num_workers", count, 0)
        require_integer("prefetch_factor", prefetch_factor, 1)
        if not (context is None or isinstance(context, BaseContext) or context in ("fork", "spawn", "forkserver")):
            raise UsageError(f"multiprocessing_context must be fork, spawn or forkserver, not {context!r}.")
        self.count = count
        self._depth, self._persistent, self._given_context = prefetch_factor, persistent, context
        self._pool: ProcessPool[list[Job], _Results] | None = None
        self._finalizer: Callable[[], object] | None = None

    def build(self, builder: Builder, jobs: Iterable[Job]) -> Generator[Built]:
        if not self.count:
            yield from map(builder.build, jobs)
            return
        if not (self._pool and self._pool.is_open):
            self.close()
            self._pool = self._start(builder)
            self._finalizer = weakref.finalize(self, self._pool.close)
        try:
            yield from _in_tasks(self._pool, iter(jobs), self.count * self._depth, builder.makes_new_arrays)
        except WorkerDied as death:
            self.close()
            raise WorkerError(
                f"{death}. {self._cause(death.was_killed)} The loader's state is sound, and iterating again goes on "
                "from it."
            ) from None
        finally:
            if not self._persistent:
                self.close()

    def close(self) -> None:
        finalizer, self._finalizer, self._pool = self._finalizer, None, None
        if finalizer:
            finalizer()

    @property
    def _context(self) -> Any:
        """Asked for late, since that fixes the process's start method."""
        given = self._given_context
        return given if isinstance(given, BaseContext) else multiprocessing.get_context(given)

    def _start(self, builder: Builder) -> ProcessPool[list[Job], _Results]:
        prepare_start(method := self._context.get_start_method(), _OR_FORK)
        if method == "fork":
            builder.warm_up()
        try:
            return ProcessPool(partial(_get_ready, builder), self.count, self._context.Process, self._depth)
        except (ConnectionError, EOFError) as error:
            raise WorkerError(f"A worker ended at its start. {self._cause(was_killed=False)}") from error
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            if not isinstance(error, pickle.PicklingError) and not re.search("pickle|local object", str(error)):
                raise
            raise UsageError(
                f"A worker that is started by {method} is sent the recipe and the options, and pickle refuses them: "
                f"{first_line(error)}. Define classes and functions at the top level of a file.{_OR_FORK}"
            ) from error

    def _cause(self, was_killed: bool) -> str:
        if was_killed:
            return "If nobody killed it, memory ran out: lower num_workers or the budget."
        if (method := self._context.get_start_method()) == "fork":
            return "It ended by itself. Use num_workers=0 to see where."
        return (
            f"Its own error is printed above. A worker that is started by {method} runs your script again and imports "
            f"the recipe's class. Put the script's work under {GUARD}, and define the class outside that, in a file "
            f"and not in a notebook.{_OR_FORK}"
        )


def _in_tasks(
    pool: ProcessPool[list[Job], _Results], jobs: Iterator[Job], ahead: int, several: bool
) -> Iterator[Built]:
    # Half of what may be borrowed is left for the batches that the trainer keeps.
    size = TaskSize(min(_TASK_BATCHES, MOST_BORROWED // 2 // ahead) if several else 1, _TASK_SECONDS)
    for results in pool.map(iter(lambda: list(islice(jobs, size.batches)), []), ahead):
        if isinstance(results[0], Built):
            size.adapt(results[0].tally, results[0].size, _TASK_BYTES)
        while results:  # Each is let go as it is taken, which frees its place in the worker's arena.
            if isinstance(result := results.pop(0), Exception):
                raise result
            yield result


def _get_ready(builder: Builder) -> Callable[[list[Job]], _Results]:
    torch.set_num_threads(1)
    return partial(_build_all, builder)


def _build_all(builder: Builder, jobs: list[Job]) -> _Results:
    results: _Results = []
    try:
        results.extend(_build(builder, job) for job in jobs)
    except Exception as error:  # noqa: BLE001 - raised at its own step
        results.append(sendable(error))
    return results


def _build(builder: Builder, job: Job) -> Built:
    """Should a recipe draw from a global generator, forked workers would else all draw the same, in every epoch."""
    seed = zlib.crc32(repr((job.common["epoch"], job.common["step"], job.common["ids"][0])).encode())
    for reseed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
        reseed(seed)
    return builder.build(job)
