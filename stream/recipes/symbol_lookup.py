"""Phoneme ids for a whole batch at once. A dictionary's look-up for each symbol would be most of a batch's cost."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from shardwriter.format.reader import Members
from shardwriter.simd.vectors import compiled
from stream.plan.arrays import Ints

_WIDTH = 8
_SPACE = ord(" ")
_FACTOR = 0x9E3779B97F4A7C15
# So many that a second slot is seldom tried.
_SLOTS_A_SYMBOL = 32
_KEY, _SIZE, _ID = range(3)


class SymbolLookup:
    """A hash table whose keys are symbols of up to 8 bytes, each read as one integer."""

    def __init__(self, ids: Mapping[bytes, int]) -> None:
        bits = (_SLOTS_A_SYMBOL * (len(ids) + 1)).bit_length()
        self._shift, self._table = 64 - bits, np.zeros((1 << bits, 3), np.int64)
        for symbol, id in ids.items():
            if len(symbol) <= _WIDTH and symbol.split() == [symbol]:
                key = int.from_bytes(symbol, "little")
                slot = key * _FACTOR % 2**64 >> self._shift
                while self._table[slot, _SIZE]:
                    slot = (slot + 1) % len(self._table)
                self._table[slot] = np.uint64(key).view(np.int64), len(symbol), id

    def __call__(self, texts: Members, most: Ints) -> tuple[Ints, Ints] | None:
        """The first `most` ids of all texts in a row, and the offsets of each one's. None if any is not found."""
        ids, offsets = np.empty(_room(texts.bounds), np.int64), np.empty(len(most) + 1, np.int64)
        found = _look_up(texts.buffer, texts.bounds, most, self._table, self._shift, ids, offsets)
        return (ids[: offsets[-1]], offsets) if found else None


@compiled
def _room(bounds: Ints) -> int:
    size = 0
    for n in range(len(bounds)):
        size += bounds[n, 1] - bounds[n, 0] + 1
    return size


@compiled
def _look_up(
    buffer: NDArray[np.uint8], bounds: Ints, most: Ints, table: Ints, shift: int, ids: Ints, offsets: Ints
) -> bool:
    """Indexes are unsigned, or each would be tested for counting from the end."""
    offsets[0], one, last_slot = 0, np.uint64(1), np.uint64(len(table) - 1)
    for item in range(len(most)):
        size, count, own = bounds[item, 1] - bounds[item, 0], np.uint64(0), ids[offsets[item] :]
        text = buffer[max(bounds[item, 0], 0) :]  # Each member has 8 bytes or more after it.
        if size:
            # First where each symbol ends. A branch at each space would be mispredicted.
            for place in range(size):
                own[count] = place
                count += np.uint64(text[place] == _SPACE)
            own[count] = size
            count = min(count + one, np.uint64(most[item]))
        start = np.uint64(0)
        for n in range(count):
            end = np.uint64(own[n])
            width, key = np.int64(end - start), np.uint64(0)
            if not 0 < width <= _WIDTH:
                return False
            for byte in range(_WIDTH):
                key |= np.uint64(text[start + np.uint64(byte)]) << np.uint64(8 * byte)
            key &= ~np.uint64(0) >> np.uint64(64 - 8 * width)
            slot = key * np.uint64(_FACTOR) >> np.uint64(shift)
            while table[slot, _KEY] != np.int64(key) or table[slot, _SIZE] != width:
                if not table[slot, _SIZE]:
                    return False
                slot = (slot + one) & last_slot
            own[n], start = table[slot, _ID], end + one
        offsets[item + 1] = offsets[item] + np.int64(count)
    return True
