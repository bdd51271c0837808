"""Sizes and shares as people type them."""

import re

from shardwriter.errors import UsageError


def parse_size(name: str, size: int | str) -> int:
    """Bytes, from a number or from text such as "500MB" or "2GiB"."""
    found = re.fullmatch(r"\s*(\d{1,30}(?:\.\d+)?(?:e\+?\d\d?)?)\s*(?:([kmgt])(i)?)?b?\s*", str(size).lower())
    if found:
        unit = (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")
        if (count := int(float(found[1]) * unit)) > 0:
            return count
    raise UsageError(f"{name} must be a size above 0, such as 500MB or 2GiB, not {size!r}.")


def parse_share(name: str, share: float | str) -> float:
    """A fraction, from "5%" or 0.05."""
    text = str(share).strip()
    try:
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        fraction = -1
    if not 0 <= fraction <= 1:
        raise UsageError(f"{name} must be a share such as 5% or 0.05, not {share!r}.")
    return fraction
