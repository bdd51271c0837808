"""From the plan to jobs: everything that a worker needs to build one batch without seeing the index."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from shardwriter.format.reader import NO_SPAN, Wanted
from shardwriter.format.spans import MAX_GAP, NEIGHBOURS_GAP, Span, spans_in_tars
from stream.catalog.table import Arrays
from stream.plan.arrays import Ints, Mask
from stream.plan.cutter import Shapes
from stream.plan.order import Picks
from stream.plan.planner import Leg
from stream.plan.position import Position
from stream.recipes.base import NO_ROW, Draws, Read
from stream.run.run import Run

# A round that was planned for many more ranks is taken a part at a time.
_WINDOW_SAMPLES = 50_000


class Job(NamedTuple):
    """`wanted` has a place for each read of each item, item by item. `common` has the keys that every batch has.

    `counts` is what it adds to a loader's statistics. `extra` has what the catalog gives for `extra=`.
    """

    draws: Draws
    read_names: list[str]
    wanted: Wanted
    common: dict[str, Any]
    counts: dict[str, int]
    extra: Arrays


class Window:
    """Consecutive steps of one rank, with their byte ranges looked up and joined into spans."""

    def __init__(self, run: Run, leg: Leg, rank: int, steps: range) -> None:
        self.steps, chosen = steps, slice(steps.start, steps.stop)
        self._picks, self._repeated = run.batch_rows(*leg.round.batches(rank, chosen))
        self.samples = len(self._picks)
        sizes = leg.round.sizes[rank, chosen] * run.group_size
        self._bounds = [0, *np.cumsum(sizes).tolist()]
        self._global_frames = leg.round.frames[:, chosen].sum(axis=0).tolist()
        # Kept in place of the leg, which holds the whole round of all ranks.
        self.positions = [leg.position_after(step) for step in steps]
        self._epoch, self._first_number = leg.before.epoch, leg.before.step + steps.start
        types = [source.type for source in run.sources]
        self._types = None if set(types) == {None} else np.array([label or 0 for label in types])
        self._draws = leg.round.draws(rank, chosen) or run.draw(self._picks, run.cutter.longest)
        self._extra, extra_reads = run.extras.look_up(self._picks)
        reads = run.recipe.reads(self._picks.rows, self._draws) | extra_reads
        self._read_names, self._columns = list(reads), [read.column for read in reads.values()]
        self._sources = self._picks.sources.astype(np.int64)
        self._ids, self._member_ids, self._extents, spans = _locate(run, self._picks, list(reads.values()))
        self._step_spans = _number_spans_by_step(self._extents, spans, sizes * len(reads))
        self._counts = count_steps(run, self._bounds[:-1], self._draws, self._repeated, self._extents)

    def job(self, place: int) -> Job:
        first, stop, reads = self._bounds[place], self._bounds[place + 1], len(self._columns)
        items, members = slice(first, stop), slice(first * reads, stop * reads)
        common = {
            "ids": self._ids[items],
            "source": self._sources[items],
            "repeated": self._repeated[items],
            "global_frames": self._global_frames[place],
            "epoch": self._epoch,
            "step": self._first_number + place,
        }
        if self._types is not None:
            common["type"] = self._types[self._sources[items]]
        spans, columns = self._step_spans[place], self._columns * (stop - first)
        wanted = Wanted(self._extents[members], spans, self._member_ids[members], columns)
        draws = {name: values[items] for name, values in self._draws.items()}
        extra = {key: values[items] for key, values in self._extra.items()} if self._extra else self._extra
        return Job(draws, self._read_names, wanted, common, self._counts[place], extra)

    def spans_by_first_use(self) -> list[Span]:
        return list(dict.fromkeys(chain.from_iterable(self._step_spans)))


def count_steps(run: Run, firsts: Sequence[int], draws: Draws, repeated: Mask, extents: Ints) -> list[dict[str, int]]:
    """The `counts` of the steps that begin at these items."""
    lengths = draws["frames"].astype(np.int64)
    sizes, frames = np.diff([*firsts, len(lengths)]), np.add.reduceat(lengths, firsts)
    longest, fixed = np.maximum.reduceat(lengths, firsts).tolist(), run.recipe.fixed_frames
    widths = np.array([fixed or run.context.padded(length) for length in longest])
    counts = {
        "batches": np.ones_like(sizes),
        "samples": sizes,
        "frames": frames,
        "padded_frames": run.cutter.padded_frames(Shapes(sizes, widths, frames)),
        "repeated": np.add.reduceat(repeated, firsts, dtype=np.int64),
        "bytes": np.add.reduceat(extents[:, 2], np.multiply(firsts, len(extents) // len(lengths))),
    }
    for prefix, name in run.recipe.transform_prefixes.items():
        applied = np.add.reduceat(draws[f"{prefix}applied"], firsts, dtype=np.int64)
        counts[f"{name}/items"] = counts.get(f"{name}/items", 0) + applied
    return [dict(zip(counts, row, strict=True)) for row in np.column_stack([*counts.values()]).tolist()]


def _locate(run: Run, picks: Picks, reads: list[Read]) -> tuple[list[str], list[str | None], Ints, list[Span]]:
    """The items' ids. Then, for each read of each item, its sample's id and its extent in the spans that follow."""
    rows = np.stack([read.rows for read in reads], axis=1).ravel()
    others = {name: place for place, name in enumerate(run.others, len(run.sources))}
    homes = np.stack(
        [np.full(len(picks), others[r.dataset]) if r.dataset is not None else picks.sources for r in reads], axis=1
    )
    homes = np.where(rows == NO_ROW, -1, homes.ravel())
    names = list(dict.fromkeys(read.column for read in reads))
    columns = np.tile([names.index(read.column) for read in reads], len(picks))
    ids, member_ids = np.empty(len(picks), object), np.full(len(rows), None)
    extents = np.zeros((len(rows), 4), np.int64)
    extents[:, 0] = NO_SPAN
    files: dict[tuple[int, str], int] = {}
    for source, items in (*picks.by_source(), *((place, rows[:0]) for place in others.values())):
        samples, own = run.samples[source], np.flatnonzero(homes == source)
        distinct, places = np.unique(np.append(rows[own], picks.rows[items]), return_inverse=True)
        located = samples.locate(distinct, [names[n] for n in np.flatnonzero(np.bincount(columns[own])).tolist()])
        member_ids[own], ids[items] = located.ids[places[: len(own)]], located.ids[places[len(own) :]]
        for column, found in located.extents.items():
            chosen = np.flatnonzero(columns[own] == names.index(column))
            found = found.take(places[chosen], axis=0)
            numbers = np.bincount(found[:, 0])
            for tar in np.flatnonzero(numbers).tolist():
                numbers[tar] = files.setdefault((source, samples.path(tar, column)), len(files))
            found[:, 0] = numbers[found[:, 0]]
            extents[own[chosen]] = found
    wanted = np.flatnonzero(homes >= 0)
    gaps = np.where(homes[wanted] < len(run.sources), MAX_GAP, NEIGHBOURS_GAP) if others else None
    extents[wanted, 0], spans = spans_in_tars(dict(enumerate(files)), extents.take(wanted, axis=0), gaps)
    return ids.tolist(), member_ids.tolist(), extents, spans


def _number_spans_by_step(extents: Ints, spans: list[Span], members: Ints) -> list[list[Span]]:
    """Each step's own spans, to which its `members` rows of `extents` are changed to point."""
    wanted = np.flatnonzero(extents[:, 0] != NO_SPAN)
    steps = np.arange(len(members)).repeat(members)[wanted]
    pairs, places = np.unique(steps * len(spans) + extents[wanted, 0], return_inverse=True)
    firsts = np.searchsorted(pairs, np.arange(len(members) + 1) * len(spans))
    extents[wanted, 0] = places - firsts[steps]
    listed = [spans[number] for number in (pairs % max(len(spans), 1)).tolist()]
    return [listed[first:stop] for first, stop in pairwise(firsts.tolist())]


def leg_windows(run: Run, leg: Leg, rank: int) -> Iterator[Window]:
    groups = np.cumsum(leg.round.sizes[rank, leg.first :]) // _WINDOW_SAMPLES
    edges = [leg.first, *(leg.first + np.flatnonzero(np.diff(groups)) + 1).tolist(), leg.round.steps]
    return (Window(run, leg, rank, range(first, stop)) for first, stop in pairwise(edges))


def windows(run: Run, position: Position, rank: int) -> Iterator[Window]:
    """The rest of the position's epoch."""
    for leg in run.planner.legs(position, run.layout):
        yield from leg_windows(run, leg, rank)
        del leg  # Or two rounds would be held while the next is planned.
