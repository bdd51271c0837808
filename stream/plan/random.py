"""Counter-based random numbers: a draw depends on what it is for, never on what was drawn before.

The mixing function is SplitMix64's. numpy's own generators don't promise the same numbers in every version.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream.plan.arrays import Floats, Ints, Mask

Keys = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def key_of(*parts: int | str) -> np.uint64:
    """Hashed as text, so that seed 1 in epoch 0 has nothing to do with seed 0 in epoch 1."""
    return np.uint64(int.from_bytes(hashlib.sha256("/".join(map(str, parts)).encode()).digest()[:8]))


def mix(keys: Keys) -> Keys:
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def keys_for(counters: Ints, key: np.uint64 | Keys) -> Keys:
    return mix(counters.astype(np.uint64) * _GOLDEN + key)


def permutation(count: int, *parts: int | str) -> Ints:
    # `mix` is one to one, so there are no ties for the sort to settle.
    return np.argsort(keys_for(np.arange(count), key_of(*parts)))


def scattered(count: int, most: int) -> Ints:
    """All places below `count`, or `most` of them at random. Even steps could fall in with a pattern in the data."""
    places = np.arange(min(count, most))
    return places if count <= most else (keys_for(places, key_of("scattered")) % np.uint64(count)).astype(np.int64)


@dataclass(frozen=True)
class Random:
    """A generator for each of some samples. The same name gives the same draw again."""

    keys: Keys

    def __getitem__(self, chosen: Ints | Mask | slice) -> "Random":
        return Random(self.keys[chosen])

    def uniform(self, name: str) -> Floats:
        """In [0, 1)."""
        return _fractions(mix(self.keys ^ key_of(name)))

    def uniforms(self, name: str, count: int) -> Floats:
        """[samples, count] in [0, 1). A larger count only adds columns."""
        return _fractions(keys_for(np.arange(count), mix(self.keys ^ key_of(name))[:, None]))

    def chance(self, name: str, probability: float) -> Mask:
        return self.uniform(name) < probability if probability else np.zeros(len(self.keys), bool)

    def below(self, name: str, bounds: Ints | int) -> Ints:
        """Integers from 0 up to, but not including, `bounds`."""
        return (self.uniform(name) * bounds).astype(np.int64)


def _fractions(keys: Keys) -> Floats:
    return (keys >> np.uint64(11)).astype(np.float64) * 2.0**-53
