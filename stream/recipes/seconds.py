"""A recipe's limits on how long its samples last."""

from typing import Any

from shardwriter.errors import UsageError
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.recipes.base import Recipe
from stream.recipes.unasked import Unasked, default_limit


def checked_range(name: str, value: Any) -> tuple[float, float]:
    """A (least, most) pair as floats. None for the most means no limit."""
    try:
        low, high = value
        low, high = float(low or 0), float("inf" if high is None else high)
    except (TypeError, ValueError):
        low, high = 1, 0
    if isinstance(value, str) or not 0 <= low <= high:
        raise UsageError(f"{name} must be a pair (least, most) with 0 <= least <= most, not {value!r}.")
    # A pair that is right already stays the same object, by which `Recipe.__new__` knows a default.
    return value if type(value) is tuple and set(map(type, value)) == {float} else (low, high)


def default_seconds(recipe: Recipe, seconds: tuple[float, float]) -> dict[str, Unasked]:
    """The reasons of `outside_seconds`, unless the user set the recipe's `seconds`."""
    limits = {"too short": seconds[0] > 0, "too long": seconds[1] < float("inf")}
    reasons = [reason for reason, limited in limits.items() if limited and not recipe.was_set("seconds")]
    return dict.fromkeys(reasons, default_limit(recipe, "seconds"))


def outside_seconds(table: Table, rows: Ints, seconds: tuple[float, float]) -> dict[str, Mask]:
    lengths = table.seconds(rows)
    return {"too short": lengths < seconds[0], "too long": lengths > seconds[1]}
