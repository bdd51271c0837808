"""Epochs of the run for any world size, planned once for all the ranks that ask."""

import asyncio
import json
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from threading import Lock
from typing import Generic, TypeVar

from shardwriter.errors import UsageError
from stream.pipeline.steps import Window, leg_windows
from stream.plan.planner import Leg
from stream.plan.position import Position
from stream.run.run import Run
from stream.run.state import identify, parse_state, resume
from stream.server.limits import check_position
from stream.server.refusals import Busy

T = TypeVar("T")

_KEPT_EPOCHS = 64
# A round can hold millions of samples.
_KEPT_ROUNDS = 4
_MOST_WAITING = 64
_THREADS = 2


class _Memo(Generic[T]):
    """Does once what many clients ask for. It keeps the `keep` results last asked for, and no failure."""

    def __init__(self, keep: int, most_waiting: float = float("inf")) -> None:
        self._keep, self._most_waiting = keep, most_waiting
        self._results: dict[Hashable, Future[T]] = {}
        self._lock = Lock()
        self.threads = ThreadPoolExecutor(_THREADS, "speechshards-plan")

    def get(self, key: Hashable, build: Callable[[], T]) -> Future[T]:
        """The future is shared, so it must not be cancelled."""
        with self._lock:
            future = self._results.pop(key, None)
            if future is None or (future.done() and future.exception()):
                done = [other for other, result in self._results.items() if result.done()]
                if len(self._results) - len(done) >= self._most_waiting:
                    raise Busy("The server is busy planning other epochs.")
                for other in done[: max(len(done) + 1 - self._keep, 0)]:
                    del self._results[other]
                future = self.threads.submit(build)
            self._results[key] = future
            return future

    async def result(self, key: Hashable, build: Callable[[], T]) -> T:
        return await asyncio.shield(asyncio.wrap_future(self.get(key, build)))


class Epoch:
    """An epoch from `origin` on, under any world size. Its streams share their rounds."""

    def __init__(self, run: Run, origin: Position, world_size: int, rounds: _Memo[Leg]) -> None:
        self.run, self.identity, self.origin, self.steps = run, identify(run), origin, origin.step
        self._layout, self._rounds = replace(run.layout, world_size=world_size), rounds
        self._starts: list[Position] = []
        start = origin
        for leg in run.planner.legs(origin, self._layout):
            self._starts.append(start)
            start, self.steps = leg.position_after(leg.round.steps - 1), leg.before.step + leg.round.steps
            del leg  # Or two rounds would be held while the next is planned.

    def leg(self, step: int) -> Leg:
        """The rest of the step's round."""
        planner, layout = self.run.planner, self._layout
        start = self._starts[bisect_right(self._starts, step, key=lambda start: start.step) - 1]
        leg = self._rounds.get((planner, start, layout), lambda: next(planner.legs(start, layout))).result()
        return replace(leg, first=step - leg.before.step)

    def windows(self, step: int, rank: int) -> Iterator[Window]:
        while step < self.steps:
            for window in leg_windows(self.run, self.leg(step), rank):
                step += len(window.steps)
                yield window


class Epochs:
    """A `state` is a loader's, as JSON."""

    def __init__(self, run: Run, max_world_size: int) -> None:
        self._run, self._max_world_size = run, max_world_size
        self._resumed = _Memo[tuple[Run, Position]](_KEPT_ROUNDS, _MOST_WAITING)
        self._epochs = _Memo[Epoch](_KEPT_EPOCHS, _MOST_WAITING)
        self._rounds = _Memo[Leg](_KEPT_ROUNDS)

    async def resume(self, state: str | None, allow_new_data: bool) -> tuple[Run, Position]:
        if state is None:
            return self._run, Position()
        try:
            given = json.loads(state)
        except (ValueError, RecursionError):
            raise UsageError("state must be a loader's state_dict(), as JSON.") from None
        saved, position = parse_state(given)
        check_position(self._run, position, self._max_world_size)
        key = (repr(saved), position, allow_new_data)
        return await self._resumed.result(key, lambda: resume(self._run, saved, position, allow_new_data))

    async def plan(self, world_size: int, epoch: int, state: str | None = None, allow_new_data: bool = False) -> Epoch:
        """A state from an earlier epoch is only checked, so that one URL pattern serves a whole resumed job."""
        run, origin = await self.resume(state, allow_new_data)
        if origin.epoch > epoch:
            raise UsageError(f"The state is from epoch {origin.epoch}, which comes after epoch {epoch}.")
        if origin.epoch < epoch:
            run, origin = self._run, Position(epoch)
        key = (repr(run.recipe), tuple(run.limits), origin, world_size)
        return await self._epochs.result(key, lambda: Epoch(run, origin, world_size, self._rounds))

    def close(self) -> None:
        for memo in (self._resumed, self._epochs, self._rounds):
            memo.threads.shutdown(wait=False, cancel_futures=True)
