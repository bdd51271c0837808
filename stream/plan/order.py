"""The order of an epoch's samples: shuffled blocks of neighbours. It is the same for any world size or budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.plan.arrays import Ints, Mask, expand_ranges
from stream.plan.random import Keys, key_of, keys_for, permutation

_BLOCK_SAMPLES = 64
# Blocks shrink, down to one sample, until an epoch has this many from the source.
_FEWEST_BLOCKS = 256
_MOST_BLOCKS = 1 << 21


@dataclass(frozen=True)
class Supply:
    """What one source offers: its usable `rows`, ascending, of which an epoch takes `quota`."""

    rows: NDArray[np.integer[Any]]
    run_starts: Ints
    quota: int

    def block_bounds(self) -> Ints:
        """Cuts of `rows`. They fall between runs where blocks are large enough, so prompts stay in the block."""
        count = len(self.rows)
        size = max(min(min(count, self.quota) // _FEWEST_BLOCKS, _BLOCK_SAMPLES), count // _MOST_BLOCKS, 1)
        starts = np.arange(0, count, size)
        if size >= _BLOCK_SAMPLES // 4:
            runs = np.searchsorted(self.run_starts, self.rows[starts].astype(np.int64), side="right") - 1
            starts = np.unique(np.searchsorted(self.rows, self.run_starts[runs].astype(self.rows.dtype)))
        return np.append(starts, count)


@dataclass(frozen=True)
class Picks:
    """Samples by their source's place and their row in it, each with the key of its random draws."""

    sources: NDArray[np.int32]
    rows: Ints
    keys: Keys

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Ints | Mask | slice) -> "Picks":
        return Picks(self.sources[chosen], self.rows[chosen], self.keys[chosen])

    def __add__(self, other: "Picks") -> "Picks":
        if not len(self):
            return other
        return Picks(
            np.append(self.sources, other.sources), np.append(self.rows, other.rows), np.append(self.keys, other.keys)
        )

    def by_source(self) -> list[tuple[int, Ints]]:
        return [(int(source), np.flatnonzero(self.sources == source)) for source in np.unique(self.sources)]


class EpochOrder:
    def __init__(self, pools: Sequence[Supply], seed: int, epoch: int, shuffle: bool) -> None:
        self._pools = pools
        blocks = [_blocks(pool, source, seed, epoch) for source, pool in enumerate(pools)]
        sources = np.repeat(np.arange(len(pools), dtype=np.int32), [block.shape[1] for block in blocks])
        starts, counts, laps = np.concatenate(blocks, axis=1)
        source_keys = np.array([key_of(seed, epoch, "draws", source) for source in range(len(pools))])
        order = permutation(len(starts), seed, epoch, "blocks") if shuffle else np.arange(len(starts))
        self._sources, self._starts, self._counts = sources[order], starts[order], counts[order]
        self._keys = keys_for(laps, source_keys[sources])[order]
        self._ends = np.cumsum(self._counts)

    def __len__(self) -> int:
        return int(self._ends[-1])

    def picks(self, start: int, stop: int) -> Picks:
        """The samples at these places in the order."""
        first, last = np.searchsorted(self._ends, [start + 1, stop])
        held = slice(first, last + 1 if stop > start else first)
        begins = self._ends[held] - self._counts[held]
        skipped = np.maximum(start - begins, 0)
        counts = np.minimum(self._ends[held], stop) - begins - skipped
        places = expand_ranges(self._starts[held] + skipped, counts)
        sources = np.repeat(self._sources[held], counts)
        rows = np.empty(len(places), np.int64)
        for source in np.unique(self._sources[held]):
            own = sources == source
            rows[own] = self._pools[source].rows[places[own]]
        return Picks(sources, rows, keys_for(rows, np.repeat(self._keys[held], counts)))


def _blocks(pool: Supply, source: int, seed: int, epoch: int) -> Ints:
    """[3, blocks]: start, count, and which lap over the source a block belongs to."""
    if not pool.quota:
        return np.zeros((3, 0), np.int64)
    bounds = pool.block_bounds()
    starts, counts = bounds[:-1], np.diff(bounds)
    laps, rest = divmod(pool.quota, len(pool.rows))
    parts = [np.stack([np.tile(starts, laps), np.tile(counts, laps), np.repeat(np.arange(laps), len(starts))])]
    if rest:
        # The part of a lap is a window that moves round one fixed cycle, so successive epochs cover the source.
        cycle = np.tile(permutation(len(starts), seed, "cycle", source), 2)
        ends = np.cumsum(counts[cycle]) - epoch * rest % len(pool.rows)
        begins = ends - counts[cycle]
        low, high = np.maximum(begins, 0), np.minimum(ends, rest)
        window = np.stack([starts[cycle] + low - begins, high - low, np.full(len(cycle), laps)])
        parts.append(window[:, high > low])
    return np.concatenate(parts, axis=1)
