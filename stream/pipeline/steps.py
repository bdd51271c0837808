"""From the plan to jobs: everything that a worker needs to build one batch without seeing the index."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.fetch.reader import Wanted
from stream.fetch.spans import Span, join_ranges
from stream.plan.arrays import Ints
from stream.plan.order import Picks
from stream.plan.planner import Leg
from stream.plan.position import Position
from stream.recipes.base import NO_ROW, Draws, Read
from stream.run.run import Run

# A round that was planned for many more ranks is taken a part at a time.
_WINDOW_SAMPLES = 50_000


@dataclass(frozen=True)
class Job:
    """`slots` gives each wanted member's read and item. `common` holds the keys that every recipe's batch has."""

    draws: Draws
    read_names: list[str]
    slots: Ints
    wanted: Wanted
    common: dict[str, Any]


class Window:
    """Consecutive steps of one rank, with their byte ranges looked up and joined into spans."""

    def __init__(self, run: Run, leg: Leg, rank: int, steps: range) -> None:
        self.steps, chosen = steps, slice(steps.start, steps.stop)
        self._picks, self._repeated = run.batch_rows(*leg.round.batches(rank, chosen))
        self.samples = len(self._picks)
        self._bounds = np.concatenate([[0], np.cumsum(leg.round.sizes[rank, chosen])]) * run.group_size
        self._global_frames = leg.round.frames[:, chosen].sum(axis=0).tolist()
        # Kept in place of the leg, which holds the whole round of all ranks.
        self.positions = [leg.position_after(step) for step in steps]
        self._epoch, self._first_number = leg.before.epoch, leg.before.step + steps.start
        types = [source.type for source in run.sources]
        self._types = None if set(types) == {None} else np.array([label or 0 for label in types])
        self._draws = run.draw(self._picks, run.cutter.longest // run.group_size)
        reads = run.recipe.reads(self._picks.rows, self._draws)
        self._read_names, self._columns = list(reads), np.array([read.column for read in reads.values()], object)
        self._locate(run, self._picks, list(reads.values()))

    def job(self, place: int) -> Job:
        first, stop = self._bounds[place : place + 2].tolist()
        items, members = slice(first, stop), slice(*np.searchsorted(self._slots[:, 1], [first, stop]))
        extents, slots = self._extents[members], self._slots[members] - (0, first)
        spans = {number: self._spans[number] for number in extents[:, 0].tolist()}
        sources = self._picks.sources[items].astype(np.int64)
        common = {
            "ids": self._ids[items].tolist(),
            "source": sources,
            "repeated": self._repeated[items].copy(),
            "global_frames": self._global_frames[place],
            "epoch": self._epoch,
            "step": self._first_number + place,
        }
        if self._types is not None:
            common["type"] = self._types[sources]
        wanted = Wanted(extents, spans, self._member_ids[members].tolist(), self._columns[slots[:, 0]].tolist())
        draws = {name: values[items].copy() for name, values in self._draws.items()}
        return Job(draws, self._read_names, slots, wanted, common)

    def spans_by_first_use(self) -> list[Span]:
        return [self._spans[number] for number in dict.fromkeys(self._extents[:, 0].tolist())]

    def _locate(self, run: Run, picks: Picks, reads: list[Read]) -> None:
        wanted_rows = np.stack([read.rows for read in reads], axis=1)
        items, numbers = np.nonzero(wanted_rows != NO_ROW)
        rows = wanted_rows[items, numbers]
        self._slots = np.stack([numbers, items], axis=1)
        self._ids: NDArray[Any] = np.empty(len(picks), object)
        self._member_ids: NDArray[Any] = np.empty(len(rows), object)
        self._extents = np.empty((len(rows), 4), np.int64)
        files: dict[tuple[int, str], int] = {}
        for source, own_items in picks.by_source():
            locator = run.locators[source]
            own = np.flatnonzero(picks.sources[items] == source)
            distinct = np.union1d(picks.rows[own_items], rows[own])
            located = locator.locate(distinct, set(self._columns[np.unique(numbers[own])]))
            self._ids[own_items] = located.ids[np.searchsorted(distinct, picks.rows[own_items])]
            for column, extents in located.extents.items():
                members = own[(self._columns == column)[numbers[own]]]
                places = np.searchsorted(distinct, rows[members])
                own_tars, nth = np.unique(extents[places, 0], return_inverse=True)
                tars = [files.setdefault((source, locator.path(tar, column)), len(files)) for tar in own_tars.tolist()]
                self._extents[members] = np.column_stack([np.array(tars)[nth], extents[places, 1:]])
                self._member_ids[members] = located.ids[places]
        self._extents[:, 0], joined = join_ranges(*self._extents[:, :3].T)
        names = list(files)
        self._spans = [Span(names[file][0], names[file][1], offset, size) for file, offset, size in joined.tolist()]


def leg_windows(run: Run, leg: Leg, rank: int) -> Iterator[Window]:
    groups = np.cumsum(leg.round.sizes[rank, leg.first :]) // _WINDOW_SAMPLES
    edges = [leg.first, *(leg.first + np.flatnonzero(np.diff(groups)) + 1).tolist(), leg.round.steps]
    return (Window(run, leg, rank, range(first, stop)) for first, stop in pairwise(edges))


def windows(run: Run, position: Position, rank: int) -> Iterator[Window]:
    """The rest of the position's epoch."""
    for leg in run.planner.legs(position, run.layout):
        yield from leg_windows(run, leg, rank)
        del leg  # Or two rounds would be held while the next is planned.
