"""Dealing a round's samples to the ranks, and cutting every rank's share into the same number of batches."""

from dataclasses import dataclass

import numpy as np

from stream.plan.arrays import Ints
from stream.plan.cutter import Cutter
from stream.plan.random import Keys

_WORK_UNIT = 1 << 24
# With fewer batches a rank than this, one rank's unlucky share costs everyone a large part of the round.
_FEW_BATCHES = 8


@dataclass(frozen=True)
class Cut:
    """Batch b is members[bounds[b] : bounds[b + 1]], and `deal` has the [ranks, steps] numbers of the batches.

    `members` lists each sample once, and then any that had to be repeated.
    """

    members: Ints
    bounds: Ints
    deal: Ints


def cut_round(lengths: Ints, keys: Keys, cutter: Cutter, world_size: int, steps_multiple: int) -> Cut:
    """Every length must fit the budget. All ranks are computed together, a batch at a time."""
    if not len(lengths):
        return Cut(lengths, np.zeros(1, np.int64), np.zeros((world_size, 0), np.int64))
    # Each rank gets one stretch of the order, so it reads whole blocks, and all stretches need about as many batches.
    work = np.cumsum(_WORK_UNIT // cutter.capacity(lengths) + 1)
    if work[-1] >= _FEW_BATCHES * world_size * _WORK_UNIT:
        edges = np.searchsorted(work, np.arange(world_size + 1) * (int(work[-1]) // world_size), side="right")
        edges[-1] = len(lengths)
        del work
        shares = _Shares(lengths, keys, edges, cutter)
        steps = _round_up(int(shares.needed.max()), steps_multiple)
        if np.diff(edges).min() >= steps:
            bounds = np.append(shares.cut_into(steps)[:, :-1], len(lengths))
            return Cut(shares.members, bounds, np.arange(world_size * steps).reshape(world_size, steps))
    return _cut_together(lengths, keys, cutter, world_size, steps_multiple)


def _cut_together(lengths: Ints, keys: Keys, cutter: Cutter, world_size: int, steps_multiple: int) -> Cut:
    """Cut first and deal the batches. It needs the fewest steps, and so the fewest repeats, but scatters reads."""
    count = len(lengths)
    everything = _Shares(lengths, keys, np.array([0, count]), cutter)
    members, batches = everything.members, _round_up(int(everything.needed[0]), world_size * steps_multiple)
    if count >= batches:
        bounds = everything.cut_into(batches)[0]
    else:
        # The shortest samples are repeated, since they cost least.
        shortest_first = members[np.argsort(-lengths[members], kind="stable")[::-1]]
        members, bounds = np.append(members, np.resize(shortest_first, batches - count)), np.arange(batches + 1)
    return Cut(members, bounds, np.arange(batches).reshape(-1, world_size).T)


class _Shares:
    """Stretches of samples between `edges`, each in the cutter's order."""

    def __init__(self, lengths: Ints, keys: Keys, edges: Ints, cutter: Cutter) -> None:
        self._firsts, self._ends = edges[:-1], edges[1:]
        self.members = np.empty(len(lengths), np.int64)
        # Where the fullest batch that starts at each place would end.
        self._reach = np.empty(len(lengths) + 1, np.int64)
        self._reach[-1] = len(lengths)
        for first, end in zip(self._firsts.tolist(), self._ends.tolist(), strict=True):
            order, stops = cutter.arrange(lengths[first:end], keys[first:end])
            self.members[first:end], self._reach[first:end] = first + order, np.minimum(first + stops, end)
        self._check(cutter)
        bounds = [self._firsts]
        while (bounds[-1] < self._ends).any():
            bounds.append(np.minimum(self._reach[bounds[-1]], self._ends))
        self._greedy = np.stack(bounds, axis=1)
        self.needed = (self._greedy < self._ends[:, None]).sum(axis=1)

    def _check(self, cutter: Cutter) -> None:
        """A cutter may be the user's own, and a fault in it would lose samples unseen."""
        listed, reach = np.zeros(len(self.members), bool), self._reach
        listed[self.members] = True
        if not listed.all() or (reach[:-1] <= np.arange(len(listed))).any() or (reach[1:] < reach[:-1]).any():
            raise ValueError(
                f"{type(cutter).__name__}.arrange must list each item once, with stops that lie past their places "
                "and never fall."
            )

    def cut_into(self, steps: int) -> Ints:
        """[shares, steps + 1] bounds of non-empty batches within the budget, with any slack spread evenly."""
        if (self.needed == steps).all():
            return self._greedy
        # The earliest place from which the remaining batches can still reach the end.
        earliest = np.empty((len(self._ends), steps + 1), np.int64)
        earliest[:, steps] = self._ends
        for step in reversed(range(steps)):
            earliest[:, step] = np.maximum(np.searchsorted(self._reach, earliest[:, step + 1]), self._firsts)
        # The greedy bounds, thinned out to `steps` batches.
        whole, part = np.divmod(np.arange(steps + 1) * self.needed[:, None], steps)
        before = np.take_along_axis(self._greedy, whole, axis=1)
        after = np.take_along_axis(self._greedy, np.minimum(whole + 1, self.needed[:, None]), axis=1)
        bounds: Ints = before + (after - before) * part // steps
        for step in range(1, steps):
            previous = bounds[:, step - 1]
            low = np.maximum(earliest[:, step], previous + 1)
            high = np.minimum(self._reach[previous], self._ends - (steps - step))
            bounds[:, step] = np.minimum(np.maximum(bounds[:, step], low), high)
        return bounds


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
