"""Filling rows with items, and numbering their positions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.simd.vectors import compiled
from stream.plan.arrays import Ints

NONE = -1
_TRIES = 24


@compiled
def fill_rows(sizes: Ints, width: int, pool: Ints, places: Ints, below: Ints, rows: Ints) -> None:
    """Gives each item a row: the longest one that is left, then random ones, and last those that close the gap best.

    An item is named by its place in `sizes`, which ascend.
    `pool` lists the items in random order, and `places` has each one's place there. `below` counts from 0 up to the
    number of items. All three are used up.
    """
    left, cursor, row, gap = len(sizes), 0, 0, 2 * sizes[len(sizes) // 2]
    while left:
        room: Any = width
        item = _longest_within(sizes, below, width)
        while item != NONE:
            room, left, rows[item], below[item + 1] = room - sizes[item], left - 1, row, item
            pool[places[item]] = pool[left]
            places[pool[left]] = places[item]
            item = _longest_within(sizes, below, room)
            if item != NONE and sizes[item] < room:
                cursor = (cursor + 1) % left
                if room - sizes[pool[cursor]] >= gap:
                    item = pool[cursor]
                else:
                    item = _first_of_best_pair(sizes, below, pool[:left], cursor, room, item)
        row += 1


@compiled
def count_positions(
    starts: Ints, lengths: Ints, width: int, longest: int, positions: Ints, edges: NDArray[np.int32]
) -> int:
    """Counts from 0 in each item, and in pieces of padding no longer than `longest`. Gives the number of `edges`."""
    item = count = place = 0
    while place < len(positions):
        size = min(width - place % width, longest)
        if item < len(starts) and starts[item] == place:
            size, item = lengths[item], item + 1
        own = positions[place : place + size]
        for n in range(len(own)):
            own[n] = n
        edges[count], count, place = place, count + 1, place + size
    edges[count] = place
    return count + 1


@compiled
def _first_of_best_pair(sizes: Ints, below: Ints, pool: Ints, cursor: int, room: int, alone: int) -> int:
    """Of some random items, the one whose best partner leaves the least room, or `alone` if that leaves less."""
    best, waste = alone, room - sizes[alone]
    for attempt in range(min(_TRIES, len(pool))):
        item = pool[(cursor + attempt) % len(pool)]
        partner = _longest_within(sizes, below, room - sizes[item])
        if partner != NONE and partner != item and room - sizes[item] - sizes[partner] < waste:
            best, waste = item, room - sizes[item] - sizes[partner]
        if not waste:
            break
    return best


@compiled
def _longest_within(sizes: Ints, below: Ints, room: int) -> int:
    """Among those that have no row yet. below[item + 1] leads down from an item that has one."""
    low, high = 0, len(sizes) if room >= sizes[0] else 0
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sizes[middle] <= room else (low, middle)
    while below[low] != low:
        below[low] = below[below[low]]
        low = below[low]
    return int(low - 1)
