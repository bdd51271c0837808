"""From the plan to jobs: everything that a worker needs to build one batch without seeing the index."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.format.reader import Wanted
from shardwriter.format.spans import Span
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
        self._draws = run.draw(self._picks, run.cutter.longest)
        reads = run.recipe.reads(self._picks.rows, self._draws)
        self._read_names = list(reads)
        self._ids, self._slots, self._wanted = _locate(run, self._picks, list(reads.values()))

    def job(self, place: int) -> Job:
        first, stop = self._bounds[place : place + 2].tolist()
        items, members = slice(first, stop), slice(*np.searchsorted(self._slots[:, 1], [first, stop]))
        whole, extents = self._wanted, self._wanted.extents[members]
        spans = {number: whole.spans[number] for number in extents[:, 0].tolist()}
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
        wanted = Wanted(extents, spans, whole.ids[members], whole.columns[members])
        draws = {name: values[items].copy() for name, values in self._draws.items()}
        return Job(draws, self._read_names, self._slots[members] - (0, first), wanted, common)

    def spans_by_first_use(self) -> list[Span]:
        return [self._wanted.spans[number] for number in dict.fromkeys(self._wanted.extents[:, 0].tolist())]


def _locate(run: Run, picks: Picks, reads: list[Read]) -> tuple[NDArray[Any], Ints, Wanted]:
    """The items' ids, and the slots and places of their members."""
    columns = np.array([read.column for read in reads], object)
    wanted_rows = np.stack([read.rows for read in reads], axis=1)
    items, numbers = np.nonzero(wanted_rows != NO_ROW)
    rows = wanted_rows[items, numbers]
    ids, member_ids = np.empty(len(picks), object), np.empty(len(rows), object)
    extents = np.empty((len(rows), 4), np.int64)
    files: dict[tuple[int, str], int] = {}
    others = {name: place for place, name in enumerate(run.others, len(run.sources))}
    homes = picks.sources[items].astype(np.int64)
    for number, read in enumerate(reads):
        if read.dataset is not None:
            homes[numbers == number] = others[read.dataset]
    for source, own_items in (*picks.by_source(), *((place, items[:0]) for place in others.values())):
        samples, own = run.samples[source], np.flatnonzero(homes == source)
        distinct = np.union1d(picks.rows[own_items], rows[own])
        located = samples.locate(distinct, set(columns[np.unique(numbers[own])]))
        ids[own_items] = located.ids[np.searchsorted(distinct, picks.rows[own_items])]
        for column, found in located.extents.items():
            members = own[(columns == column)[numbers[own]]]
            places = np.searchsorted(distinct, rows[members])
            own_tars, nth = np.unique(found[places, 0], return_inverse=True)
            tars = [files.setdefault((source, samples.path(tar, column)), len(files)) for tar in own_tars.tolist()]
            extents[members] = np.column_stack([np.array(tars)[nth], found[places, 1:]])
            member_ids[members] = located.ids[places]
    wanted = Wanted.in_tars(dict(enumerate(files)), extents, member_ids.tolist(), columns[numbers].tolist())
    return ids, np.stack([numbers, items], axis=1), wanted


def leg_windows(run: Run, leg: Leg, rank: int) -> Iterator[Window]:
    groups = np.cumsum(leg.round.sizes[rank, leg.first :]) // _WINDOW_SAMPLES
    edges = [leg.first, *(leg.first + np.flatnonzero(np.diff(groups)) + 1).tolist(), leg.round.steps]
    return (Window(run, leg, rank, range(first, stop)) for first, stop in pairwise(edges))


def windows(run: Run, position: Position, rank: int) -> Iterator[Window]:
    """The rest of the position's epoch."""
    for leg in run.planner.legs(position, run.layout):
        yield from leg_windows(run, leg, rank)
        del leg  # Or two rounds would be held while the next is planned.
