"""Where a run stands. It is small, and the same on every rank."""

from dataclasses import dataclass

from stream.plan.budget import Budget


@dataclass(frozen=True)
class Layout:
    """All that may change when a run resumes."""

    world_size: int
    budget: Budget
    steps_multiple: int = 1
    largest_first: bool = False


@dataclass(frozen=True)
class Attempt:
    """Some steps of a round, taken under one layout."""

    layout: Layout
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
