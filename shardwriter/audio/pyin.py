"""The two loops of pYIN (Mauch and Dixon, 2014), compiled with numba."""

import numba
import numpy as np
from numpy.typing import NDArray

from shardwriter.simd.cache import cached

Floats = NDArray[np.float64]

# What stands for the logarithm of 0, so that a path always exists.
IMPOSSIBLE = float(np.log(np.finfo(np.float64).tiny))
# Under a threshold, each trough is this much less likely than the one before it.
_DECAY = float(np.exp(-2.0))
# Of a threshold's weight, the share that the deepest trough gets if none lies under it.
_FALLBACK = 0.01


@cached
@numba.njit(nogil=True)
def candidates(differences: Floats, weights: Floats) -> tuple[NDArray[np.int64], Floats, Floats]:
    """The frame, refined lag and probability of each likely trough of `differences` [frames, lags].

    `weights` has the prior of each of evenly spaced thresholds up to 1.
    """
    count, lags = len(weights), differences.shape[1]
    frames, places, chances = [], [], []
    troughs, lowest = np.empty(lags, np.int64), np.empty(lags, np.int64)
    thresholds = np.linspace(0, 1, count + 1)[1:]
    for frame, d in enumerate(differences):
        found = 0
        for lag in range(lags):
            if d[0] < d[1] if lag == 0 else d[lag] < d[lag - 1] and (lag == lags - 1 or d[lag] <= d[lag + 1]):
                troughs[found], lowest[found] = lag, np.searchsorted(thresholds, d[lag], side="right")
                found += 1
        if not found:
            continue
        deepest = np.argmin(d[troughs[:found]])
        # For each threshold, the share of the next trough that lies under it.
        under = np.cumsum(np.bincount(lowest[:found], minlength=count + 1))[:count]
        shares = weights * (1 - _DECAY) / (1 - _DECAY ** np.maximum(under, 1))
        for number, lag in enumerate(troughs[:found]):
            chance = _FALLBACK * weights[: lowest[number]].sum() if number == deepest else 0.0
            for threshold in range(lowest[number], count):
                chance += shares[threshold]
                shares[threshold] *= _DECAY
            if chance > 0:
                slope, bend = 0.0, 0.0
                if 0 < lag < lags - 1:
                    slope, bend = (d[lag + 1] - d[lag - 1]) / 2, d[lag + 1] + d[lag - 1] - 2 * d[lag]
                frames.append(frame)
                places.append(lag - slope / bend if abs(slope) < abs(bend) else float(lag))
                chances.append(chance)
    return np.array(frames), np.array(places), np.array(chances)


@cached
@numba.njit(nogil=True, fastmath={"nnan", "nsz"})
def best_path(scores: Floats, moves: Floats, stay: float, switch: float) -> NDArray[np.int64]:
    """The likeliest state of each frame, as voicing x bins + bin. `scores` [frames, 2, bins] is overwritten.

    All are logarithms. `moves[k, b]` is that of reaching bin b from b + k - reach, and `stay` and `switch` are those of
    the voicing. A move of any other size is IMPOSSIBLE, so a frame costs bins x band and not bins squared.
    """
    frames, _, bins = scores.shape
    reach = len(moves) // 2
    before, best = np.full(bins + 2 * reach, -1e300), np.empty(bins)
    for frame in range(1, frames):
        earlier = scores[frame - 1]
        leap = earlier.max() + IMPOSSIBLE
        for voicing in range(2):
            for b in range(bins):
                before[reach + b] = max(earlier[voicing, b] + stay, earlier[1 - voicing, b] + switch)
            best[:] = leap
            for k in range(len(moves)):
                sources, move = before[k:], moves[k]
                for b in range(bins):
                    best[b] = max(best[b], sources[b] + move[b])
            scores[frame, voicing] += best
    path = np.empty(frames, np.int64)
    path[-1] = scores[-1].argmax()
    for frame in range(frames - 2, -1, -1):
        voicing, b = divmod(path[frame + 1], bins)
        arrivals = scores[frame] + IMPOSSIBLE
        for source in range(max(b - reach, 0), min(b + reach + 1, bins)):
            move = moves[source - b + reach, b]
            arrivals[voicing, source] = scores[frame, voicing, source] + stay + move
            arrivals[1 - voicing, source] = scores[frame, 1 - voicing, source] + switch + move
        path[frame] = arrivals.argmax()
    return path
