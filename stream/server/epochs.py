"""Epochs of the run for any world size, planned once for all the ranks that ask."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from shardwriter.errors import UsageError
from stream.plan.planner import Leg, Plan
from stream.plan.position import Batching, Position
from stream.run.run import Run
from stream.run.state import Identity, identify, resume
from stream.server.limits import check_position
from stream.server.memo import Memo

T = TypeVar("T")

_KEPT_EPOCHS = 64
# A round can hold millions of samples.
_KEPT_ROUNDS = 4
_MOST_WAITING = 64


class _RunView(Run):
    """A run that is already open, under another layout and planner."""

    def __init__(self, run: Run, layout: Batching, planner: Plan) -> None:
        vars(self).update(vars(run), layout=layout, planner=planner)


class Epoch(Plan):
    """An epoch from `origin` on. It is the planner of its `run`, whose streams therefore share their rounds."""

    def __init__(self, run: Run, origin: Position, world_size: int, rounds: Memo[Leg]) -> None:
        layout = replace(run.layout, world_size=world_size)
        self.run: Run = _RunView(run, layout, self)
        self.identity, self.origin, self.steps = identify(run), origin, origin.step
        self._planner, self._rounds = run.planner, rounds
        self._starts: list[Position] = []
        start = origin
        for leg in run.planner.legs(origin, layout):
            self._starts.append(start)
            start, self.steps = leg.position_after(leg.round.steps - 1), leg.before.step + leg.round.steps
            del leg  # Or two rounds would be held while the next is planned.

    def legs(self, position: Position, layout: Batching) -> Iterator[Leg]:
        """Of the position, only the step counts."""
        first = bisect_right(self._starts, position.step, key=lambda start: start.step) - 1
        for start in self._starts[first:] if position.step < self.steps else ():
            yield self._leg(start, position.step)

    def _leg(self, start: Position, from_step: int) -> Leg:
        planner, layout = self._planner, self.run.layout
        leg = self._rounds.get((planner, start, layout), lambda: next(planner.legs(start, layout))).result()
        return replace(leg, first=max(leg.first, from_step - leg.before.step))


class Epochs:
    def __init__(self, run: Run, max_world_size: int) -> None:
        self._run, self._max_world_size = run, max_world_size
        self._resumed: Memo[tuple[Run, Position]] = Memo(_KEPT_ROUNDS, _MOST_WAITING)
        self._epochs: Memo[Epoch] = Memo(_KEPT_EPOCHS, _MOST_WAITING)
        self._rounds: Memo[Leg] = Memo(_KEPT_ROUNDS)

    async def resume(self, saved: Identity, position: Position, allow_new_data: bool) -> tuple[Run, Position]:
        check_position(self._run, position, self._max_world_size)
        key = (repr(saved), position, allow_new_data)
        return await _shared(self._resumed, key, lambda: resume(self._run, saved, position, allow_new_data))

    async def plan(
        self, world_size: int, epoch: int, state: tuple[Identity, Position] | None = None, allow_new_data: bool = False
    ) -> Epoch:
        """A state from an earlier epoch is only checked, so that one URL pattern serves a whole resumed job."""
        run, origin = await self.resume(*state, allow_new_data) if state else (self._run, Position(epoch))
        if origin.epoch > epoch:
            raise UsageError(f"The state is from epoch {origin.epoch}, which comes after epoch {epoch}.")
        if origin.epoch < epoch:
            run, origin = self._run, Position(epoch)
        key = (repr(run.recipe), tuple(run.limits), origin, world_size)
        return await _shared(self._epochs, key, lambda: Epoch(run, origin, world_size, self._rounds))

    def close(self) -> None:
        for memo in (self._resumed, self._epochs, self._rounds):
            memo.close()


async def _shared(memo: Memo[T], key: tuple[object, ...], build: Callable[[], T]) -> T:
    return await asyncio.shield(asyncio.wrap_future(memo.get(key, build)))
