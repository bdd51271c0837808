"""Phoneme ids for a whole batch at once. A dictionary's look-up for each symbol would be a third of a batch's cost."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from stream.plan.arrays import Ints

_WIDTH = 8
# By a symbol's width with its space. One that is empty or too long gets the key 0, which no symbol has.
_MASKS = np.array([0, *((1 << 8 * size) - 1 for size in range(_WIDTH + 1)), 0], np.uint64)
_MOST_BITS, _TRIES = 20, 20


class SymbolLookup:
    """A symbol's bytes, read as one integer, are multiplied into a table in which no two symbols collide."""

    def __init__(self, ids: Mapping[bytes, int]) -> None:
        short = {
            int.from_bytes(symbol, "little"): id
            for symbol, id in ids.items()
            if 0 < len(symbol) <= _WIDTH and min(symbol) > ord(" ")
        }
        keys = np.array(list(short), np.uint64)
        bits = min(2 * len(keys).bit_length() + 1, _MOST_BITS)
        self._shift = np.uint64(64 - bits)
        factors = np.random.default_rng(0).integers(2**64, size=_TRIES, dtype=np.uint64) | np.uint64(1)
        # In a huge vocabulary some still collide. The loser is then not found, like a long symbol.
        self._factor = max(factors, key=lambda factor: len(np.unique(keys * factor >> self._shift)))
        self._keys, self._ids = np.zeros(1 << bits, np.uint64), np.zeros(1 << bits, np.int64)
        slots, winners = np.unique(keys * self._factor >> self._shift, return_index=True)
        self._keys[slots], self._ids[slots] = keys[winners], np.array(list(short.values()), np.int64)[winners]

    def __call__(self, texts: Sequence[bytes]) -> tuple[Ints, Ints] | None:
        """The ids of all texts in a row, and how many each has. None if any symbol is not found."""
        joined = b" ".join([b"", *texts, b"!" * _WIDTH])
        if b"\0" in joined:
            return None
        spaces = (np.frombuffer(joined, np.uint8) == ord(" ")).nonzero()[0]
        widths = spaces[1:] - spaces[:-1]
        after_each_byte = np.ndarray(len(joined) - _WIDTH, "<u8", joined, 1, (1,))
        keys = after_each_byte[spaces[:-1]]
        keys &= _MASKS.take(widths, mode="clip")
        slots = keys * self._factor
        slots >>= self._shift
        if not keys.all() or (self._keys.take(slots.view(np.int64)) != keys).any():
            return None
        bounds = spaces.searchsorted([0, *accumulate(len(text) + 1 for text in texts)])
        return self._ids.take(slots.view(np.int64)), bounds[1:] - bounds[:-1]
