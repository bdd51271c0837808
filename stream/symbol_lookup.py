"""Phoneme ids for a whole batch at once. A dictionary's look-up for each symbol would be a third of a batch's cost."""

from collections.abc import Mapping, Sequence

import numpy as np

from stream.plan.arrays import Ints

_WIDTH = 8
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(_WIDTH + 1)], np.uint64)
_MOST_BITS, _TRIES = 20, 20


class SymbolLookup:
    """A symbol's bytes, read as one integer, are multiplied into a table in which no two symbols collide."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        short = {
            int.from_bytes(data, "little"): id
            for symbol, id in ids.items()
            if 0 < len(data := symbol.encode()) <= _WIDTH and min(data) > ord(" ")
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

    def __call__(self, members: Sequence[bytes]) -> list[Ints] | None:
        """Each member's ids, or None if any symbol is not found."""
        joined = b" ".join([*members, b"!" * _WIDTH])
        if b"\0" in joined:
            return None
        ends = np.flatnonzero(np.frombuffer(joined, np.uint8) == ord(" "))
        starts = np.concatenate([[0], ends[:-1] + 1])
        sizes = ends - starts
        if sizes.max() > _WIDTH or not sizes.all():
            return None
        from_each_byte = np.ndarray(len(joined) - _WIDTH + 1, "<u8", joined, strides=(1,))
        keys = from_each_byte[starts] & _MASKS.take(sizes)
        slots = (keys * self._factor >> self._shift).view(np.int64)
        if (self._keys.take(slots) != keys).any():
            return None
        ids = self._ids.take(slots)
        stops = ends.searchsorted(np.cumsum([len(member) + 1 for member in members])).tolist()
        return [ids[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]
