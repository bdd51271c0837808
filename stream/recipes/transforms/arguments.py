"""Checks on a transform's arguments. Each gives floats or integers in a tuple, so a run file's list serves too."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from shardwriter.errors import UsageError

_MOST_DECIBELS = 120


def decibel_range(name: str, given: object, example: str) -> tuple[float, float]:
    """One number stands for a range that holds only that number."""
    bounds = (given, given) if isinstance(given, Real) else _listed(given)
    if not (len(bounds) == 2 and _are_within(bounds, Real, -_MOST_DECIBELS, _MOST_DECIBELS) and bounds[0] <= bounds[1]):
        raise UsageError(
            f"{name} takes (low, high) in dB with low <= high, such as {example}, or one number. "
            f"Each must lie from -{_MOST_DECIBELS} to {_MOST_DECIBELS}. It was given {given!r}."
        )
    return float(bounds[0]), float(bounds[1])


def choices(name: str, given: object, kind: type, low: float, high: float, example: str) -> tuple[Any, ...]:
    """One number stands for a list of it."""
    values = (given,) if isinstance(given, Real) else _listed(given)
    if not values or not _are_within(values, kind, low, high):
        raise UsageError(
            f"{name} takes a list of {'whole ' * (kind is Integral)}numbers from {low:g} to {high:g} to choose from, "
            f"such as {example}. It was given {given!r}."
        )
    return tuple(map(int if kind is Integral else float, values))


def _listed(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, list | tuple | range) or np.ndim(given) == 1 else ()


def _are_within(values: tuple[Any, ...], kind: Any, low: float, high: float) -> bool:
    are_numbers = all(isinstance(one, kind) and not isinstance(one, bool) for one in values)
    return are_numbers and all(low <= one <= high for one in values)
