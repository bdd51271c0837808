"""How many samples each source gives to an epoch."""

from collections.abc import Sequence


def quotas(
    counts: Sequence[int],
    seconds: Sequence[float],
    weights: Sequence[float] | None,
    *,
    by_hours: bool,
    epoch_samples: int | None,
    epoch_hours: float | None,
) -> list[int]:
    """With no weights, sources keep their proportions. With no size, an epoch is as large as all of them."""
    mean_seconds = [total / count for total, count in zip(seconds, counts, strict=True)]
    if weights is None:
        shares = [float(count) for count in counts]
    else:
        shares = [weight / (mean if by_hours else 1) for weight, mean in zip(weights, mean_seconds, strict=True)]
    shares = [share / sum(shares) for share in shares]
    if epoch_hours is not None:
        mixed_mean = sum(share * mean for share, mean in zip(shares, mean_seconds, strict=True))
        epoch_samples = max(round(epoch_hours * 3600 / mixed_mean), 1)
    total = epoch_samples or sum(count for count, share in zip(counts, shares, strict=True) if share)
    if weights is None and total == sum(counts):
        return list(counts)
    result = [int(share * total) for share in shares]
    # Sources that rounded down to nothing come first, and then the largest remainders.
    claims = sorted(range(len(shares)), key=lambda n: (not shares[n], result[n] > 0, result[n] - shares[n] * total))
    for source in claims[: total - sum(result)]:
        result[source] += 1
    return result
