"""A numeric field as bars. Each bar has the filter that lists exactly its samples."""

import math
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_FEWEST_BARS, _MOST_BARS = 24, 48
# The outer bars are open, so that this share of outliers at each end doesn't squeeze the rest.
_TAIL = 0.001


def histogram(name: str, values: pa.ChunkedArray) -> dict[str, Any]:
    known = values.drop_null().to_numpy()
    known = known[~np.isnan(known)]
    return {"bars": _bars(name, known) if len(known) else [], "missing": len(values) - len(known)}


def _bars(name: str, known: NDArray[Any]) -> list[dict[str, Any]]:
    edges = _edges(known)
    counts = np.bincount(np.searchsorted(edges[1:-1], known, side="right"), minlength=len(edges) - 1)
    words = [f"{edge!r}".removesuffix(".0") for edge in edges]
    lower, upper = [f"{word} <= " for word in words[:-1]], [f" < {word}" for word in words[1:]]
    if known.min().item() < edges[0]:
        lower[0] = ""
    if known.max().item() >= edges[-1]:
        upper[-1] = ""
    filters = [f"{low}{name}{high or ('' if low else ' is not None')}" for low, high in zip(lower, upper, strict=True)]
    bars = zip(words, counts.tolist(), filters, strict=False)
    return [{"start": start, "count": count, "where": where} for start, count, where in bars]


def _edges(known: NDArray[Any]) -> list[Any]:
    """Multiples of a round width, of the values' own type. Decimals keep them round, and large integers exact."""
    finite, whole = known[np.isfinite(known)], known.dtype.kind != "f"
    ends = np.quantile(finite, [_TAIL, 1 - _TAIL], method="nearest").tolist() if len(finite) else [0, 0]
    low, high = (Decimal(repr(end)) for end in ends)
    bars = int(np.clip(2 * len(known) ** 0.5, _FEWEST_BARS, _MOST_BARS))
    least = (high - low) / bars or abs(low) / 1000 or Decimal(1)
    least = max(least, Decimal(1) if whole else abs(low) / 10**14)
    width = next(width for step in (1, 2, 5, 10) if (width := Decimal(step).scaleb(least.adjusted())) >= least)
    multiples = range(math.floor(low / width), math.floor(high / width) + 2)
    edges = [multiple * width for multiple in multiples]
    return list(map(int, edges)) if whole else list(np.nan_to_num(np.array(edges, float)).tolist())
