"""Where a run stands. It is small, and the same on every rank."""

from dataclasses import dataclass
from itertools import chain

from stream.plan.budget import Budget

MOST_RANKS = MOST_STEPS_MULTIPLE = 10**6
MOST_PADDING, MOST_FRAMES = 10**9, 10**15


@dataclass(frozen=True)
class Batching:
    """All that may change when a run resumes."""

    world_size: int
    budget: Budget
    steps_multiple: int = 1
    largest_first: bool = False

    def is_possible(self) -> bool:
        """Whether a loader's arguments can have made it."""
        budget = self.budget
        limits = [budget.max_frames, budget.batch_size, budget.quadratic_frames, *chain(*budget.buckets)]
        return (
            all(limit is None or 1 <= limit <= MOST_FRAMES for limit in limits)
            and 1 <= budget.pad_to_multiple <= MOST_PADDING
            and 1 <= self.world_size <= MOST_RANKS
            and 1 <= self.steps_multiple <= MOST_STEPS_MULTIPLE
        )


@dataclass(frozen=True)
class Attempt:
    """Some steps of a round, taken under one layout."""

    layout: Batching
    steps: int


@dataclass(frozen=True)
class Position:
    """`step` counts the epoch's steps so far. `round_start` is a place in the epoch's order of samples.

    Replaying `attempts` tells which samples from there on have been seen. They are forgotten when the round ends.
    """

    epoch: int = 0
    step: int = 0
    round_start: int = 0
    attempts: tuple[Attempt, ...] = ()

    def is_possible(self) -> bool:
        return (
            max(self.epoch, self.step, self.round_start) < 2**63
            and sum(attempt.steps for attempt in self.attempts) <= self.step
            and all(attempt.steps >= 1 and attempt.layout.is_possible() for attempt in self.attempts)
        )
