"""Counts by reason, in words."""

from collections.abc import Mapping


def describe_counts(counts: Mapping[str, int]) -> str:
    """Such as "3 (missing: 2, too long: 1)"."""
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in sorted(counts.items()))
    return f"{sum(counts.values()):,} ({reasons})" if counts else "0"
