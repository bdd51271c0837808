"""From a position to the rest of its epoch, a round at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import chain, pairwise

import numpy as np

from stream.plan.arrays import slices
from stream.plan.budget import Budget
from stream.plan.cutter import Cutter
from stream.plan.order import EpochOrder, Picks, Supply
from stream.plan.position import Attempt, Batching, Position
from stream.plan.round import Measured, Round

# It is given samples, and the longest length that the budget allows.
Measure = Callable[[Picks, int], Measured]

# Samples for each rank in a round. Fewer would raise the padding and leave batches with fewer speakers.
RANK_SAMPLES = (5000, 32_768)
_STEPS_PER_ROUND = 100
# Every rank plans the whole round, so its size is capped however many ranks there are.
_ROUND_SAMPLES = 4_000_000
_PROBE_SAMPLES = 2048
_MEASURED_AT_ONCE = 1 << 16
# After this many changes of layout, a round stops taking in the next, so that it ends and the state stays small.
_MOST_MERGES = 8


@dataclass(frozen=True)
class Leg:
    """What is left of a round: its steps from `first` on. `before` is the position before its step 0."""

    round: Round
    first: int
    before: Position
    layout: Batching
    ends_epoch: bool

    def position_after(self, step: int) -> Position:
        before, taken = self.before, step + 1
        if taken < self.round.steps:
            attempts = (*before.attempts, Attempt(self.layout, taken))
            return Position(before.epoch, before.step + taken, before.round_start, attempts)
        if self.ends_epoch:
            return Position(before.epoch + 1)
        return Position(before.epoch, before.step + taken, self.round.end)


class Planner:
    """`cutter` is asked for each budget, since a state's round is replayed under the budgets that it had."""

    def __init__(
        self, pools: Sequence[Supply], measure: Measure, cutter: Callable[[Budget], Cutter], seed: int, shuffle: bool
    ) -> None:
        self._pools, self._measure, self._seed, self._shuffle = pools, measure, seed, shuffle
        self._cutter = lru_cache(cutter)

    def legs(self, position: Position, layout: Batching) -> Iterator[Leg]:
        """Nothing before the position's round is computed."""
        epoch = position.epoch if self._shuffle else 0
        order = EpochOrder(self._pools, self._seed, epoch, self._shuffle)
        sizes = cache(partial(self._round_size, order))
        attempts, first = position.attempts, 0
        if attempts and attempts[-1].layout == layout:
            attempts, first = attempts[:-1], attempts[-1].steps
        before = Position(position.epoch, position.step - first, position.round_start, attempts)
        while before.round_start < len(order):
            round = self._replay(order, sizes, epoch, before, layout)
            if first < round.steps:
                yield Leg(round, first, before, layout, not self._any_fits(order, round.end, layout))
            before, first = Position(before.epoch, before.step + round.steps, round.end), 0

    def epoch_steps(self, position: Position, layout: Batching) -> int:
        """The steps taken in the position's epoch, and those still to come."""
        return position.step + sum(leg.round.steps - leg.first for leg in self.legs(position, layout))

    def _replay(
        self, order: EpochOrder, sizes: Callable[[Batching], int], epoch: int, before: Position, layout: Batching
    ) -> Round:
        unseen, end = order.picks(0, 0), before.round_start
        for number, attempt in enumerate(before.attempts):
            round = self._round(order, sizes(attempt.layout), epoch, unseen, end, attempt.layout, number)
            unseen, end = round.unseen_after(attempt.steps), round.end
            del round
        return self._round(order, sizes(layout), epoch, unseen, end, layout, len(before.attempts))

    def _round(
        self, order: EpochOrder, size: int, epoch: int, unseen: Picks, start: int, layout: Batching, attempt: int
    ) -> Round:
        """A round of `unseen`, filled up from `start` on if that is little."""
        end, cutter = start, self._cutter(layout.budget)
        remaining = len(order) - start + len(unseen)
        if len(unseen) < size // 2 and attempt <= _MOST_MERGES:
            end += max(remaining // max(round(remaining / size), 1) - len(unseen), 0)
        while True:
            picks = unseen + order.picks(start, end)
            key = (self._seed, epoch, start, attempt) if self._shuffle else None
            planned = Round(picks, self._measured(picks, cutter), end, layout, cutter, key)
            if not planned.repeats or end == len(order):
                return planned
            end = min(end + planned.repeats, len(order))  # Samples still to come take the repeats' places.

    def _round_size(self, order: EpochOrder, layout: Batching) -> int:
        cutter = self._cutter(layout.budget)
        capacity = cutter.capacity(self._measured(order.picks(0, min(len(order), _PROBE_SAMPLES)), cutter).lengths)
        # The harmonic mean, in whole numbers so that every machine agrees.
        batch = len(capacity) * 2**30 // int((2**30 // np.maximum(capacity, 1) + 1).sum())
        share = min(max(_STEPS_PER_ROUND * batch, RANK_SAMPLES[0]), RANK_SAMPLES[1])
        share = max(min(share, _ROUND_SAMPLES // layout.world_size), 8 * batch * layout.steps_multiple, 1)
        return share * layout.world_size

    def _measured(self, picks: Picks, cutter: Cutter) -> Measured:
        """A large round's draws would take too much memory, and a rank needs few of them."""
        if 0 < len(picks) <= _MEASURED_AT_ONCE:
            return self._measure(picks, cutter.longest)
        lengths = np.empty(len(picks), np.int64)
        for piece in slices(len(picks), _MEASURED_AT_ONCE):
            lengths[piece] = self._measure(picks[piece], cutter.longest).lengths
        return Measured(lengths)

    def _any_fits(self, order: EpochOrder, start: int, layout: Batching) -> bool:
        """Whether the epoch has another step from `start` on. The first few samples nearly always tell."""
        cutter = self._cutter(layout.budget)
        edges = chain([start], range(start + 8, len(order), 1024), [len(order)])
        return any(
            (self._measured(order.picks(low, high), cutter).lengths <= cutter.longest).any()
            for low, high in pairwise(edges)
        )
