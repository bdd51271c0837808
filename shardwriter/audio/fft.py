"""A mixed-radix Fourier transform of eight signals at once, one in each lane of a vector.

A point is eight real parts, then eight imaginary ones. The transform works in place and leaves its results
out of order; `Plan.places` says where.
"""

import cmath
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwriter.simd.vectors import Code, Value, compiled, traced

LANES = 8
POINT = 2 * LANES
_RADICES = (8, 4, 2, 3, 5, 7, 11)


class Plan(NamedTuple):
    radices: NDArray[np.int64]
    twiddles: NDArray[np.float32]
    places: NDArray[np.int64]


def plan_transform(size: int) -> Plan | None:
    """None if `size` has a prime factor above 11, which a speed of 1.1 needs."""
    radices, twiddles, span = [], [], size
    places, rest = np.zeros(size, np.int64), np.arange(size)
    for radix in _RADICES:
        while span % radix == 0:
            radices.append(radix)
            twiddles.append(np.exp(-2j * np.pi / span * np.outer(np.arange(span // radix), np.arange(radix))).ravel())
            span //= radix
            places += rest % radix * span * POINT
            rest //= radix
    if span > 1:
        return None
    return Plan(np.array(radices), np.concatenate(twiddles).astype(np.complex64).view(np.float32), places)


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: "Complex | complex") -> "Complex":
        if isinstance(other, complex) and abs(other.imag) < 1e-12:
            return Complex(self.real * other.real, self.imag * other.real)
        if isinstance(other, complex) and abs(other.real) < 1e-12:
            return Complex(self.imag * -other.imag, self.real * other.imag)
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)


def load_point(points: Value, place: Value) -> Complex:
    return Complex(points.load(place, LANES), points.load(place + LANES, LANES))


def store_point(points: Value, place: Value, point: Complex) -> None:
    points[place], points[place + LANES] = point.real, point.imag


def _butterfly(points: list[Complex]) -> list[Complex]:
    """The transform of a few points, written out."""
    size, half = len(points), len(points) // 2
    roots = [cmath.exp(-2j * cmath.pi * n / size) for n in range(size)]
    if size == 1:
        return points
    if size % 2 == 0:
        even = _butterfly(points[::2])
        odd = [point * root for point, root in zip(_butterfly(points[1::2]), roots, strict=False)]
        return [even[n] + odd[n] for n in range(half)] + [even[n] - odd[n] for n in range(half)]
    sums = [points[n] + points[-n] for n in range(1, half + 1)]
    differences = [points[n] - points[-n] for n in range(1, half + 1)]
    result = [sum(sums, points[0])] * size
    for k in range(1, half + 1):
        turns = [roots[k * n % size] for n in range(1, half + 1)]
        cosines = sum((point * complex(turn.real) for point, turn in zip(sums, turns, strict=True)), points[0])
        first, *others = (point * (1j * turn.imag) for point, turn in zip(differences, turns, strict=True))
        sines = sum(others, first)
        result[k], result[-k] = cosines + sines, cosines - sines
    return result


@traced
def _pass(code: Code, points: Value, size: Value, radix: Value, count: Value, twiddles: Value) -> None:
    """Split each run of radix x count points into `radix` runs, to be transformed on their own."""
    stride = count * POINT
    for known in _RADICES:
        with code.when(radix.equals(known)):
            for run in code.range(0, size * POINT, stride * known):
                for n in code.range(0, count):
                    places = [run + n * POINT + stride * k for k in range(known)]
                    results = _butterfly([load_point(points, place) for place in places])
                    turns = twiddles.at(n * (2 * known))
                    with code.when(n.equals(0)):
                        for place, result in zip(places, results, strict=True):
                            store_point(points, place, result)
                    with code.when(n > 0):
                        store_point(points, places[0], results[0])
                        for k in range(1, known):
                            store_point(points, places[k], results[k] * Complex(turns[2 * k], turns[2 * k + 1]))


@compiled
def transform(points: NDArray[np.float32], radices: Any, twiddles: Any) -> None:
    size = span = len(points) // POINT
    used = 0
    for radix in radices:
        _pass(points, size, radix, span // radix, twiddles[used:])
        used, span = used + 2 * span, span // radix
