"""soxr's high-quality filter, applied to sixteen blocks of a wave at once.

Each block is transformed, weighted, cut or extended to the new rate's size, and transformed back (overlap-save).
The weights are measured from soxr's response to an impulse, so the two agree to within rounding. The filter is
real, so one block travels as a lane's real part and another as its imaginary part.
"""

from functools import lru_cache
from math import gcd
from typing import Any, NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave
from shardwriter.audio.fft import LANES, POINT, Complex, Plan, load_point, plan_transform, store_point, transform
from shardwriter.simd.vectors import Code, Value, aligned_empty, compiled, copy, traced, transpose

# How far soxr's filter reaches each way, and the least size of a block, in samples at the lower rate.
_REACH = 104
_BLOCK = 1000
_LARGEST_BLOCK = 16_384
_LARGEST_RATIO = 6


class Filter(NamedTuple):
    """Margins are the samples at each end of a block that its neighbours cover. `weights` go from 0 Hz up.

    soxr treats a wave's start in a way of its own. `opening[n]` is what sample n adds to the first results there.
    """

    before: Plan
    after: Plan
    margin: int
    new_margin: int
    weights: NDArray[np.float32]
    opening: NDArray[np.float32]


@lru_cache(maxsize=64)
def design_filter(rate: int, new_rate: int) -> Filter | None:
    """None for rates that are too far apart, or whose ratio is too awkward for a transform."""
    common = gcd(rate, new_rate)
    down, up = rate // common, new_rate // common
    margin, periods = -(-_REACH // min(down, up)), 8
    while periods * min(down, up) < _BLOCK or periods < 8 * margin:
        periods *= 2
    if periods * max(down, up) > _LARGEST_BLOCK or max(down, up) > _LARGEST_RATIO * min(down, up):
        return None
    before, after = plan_transform(periods * down), plan_transform(periods * up)
    if before is None or after is None:
        return None
    impulse = np.zeros(periods * down, np.float32)
    impulse[len(impulse) // 2] = 1
    response = np.fft.ifftshift(soxr.resample(impulse, rate, new_rate).astype(np.float64))
    weights = np.fft.rfft(response)[: periods * min(down, up) // 2] / len(response)
    impulses = np.eye(2 * _REACH * down // min(down, up), dtype=np.float32)
    opening = soxr.resample(impulses, rate, new_rate)[: _REACH * up // min(down, up)].T.copy()
    return Filter(before, after, margin * down, margin * up, weights.astype(np.complex64).view(np.float32), opening)


def apply_filter(wave: Wave, filter: Filter, length: int) -> Wave:
    result = np.empty(length, np.float32)
    points, new_points = (aligned_empty(len(plan.places) * POINT) for plan in (filter.before, filter.after))
    spare = aligned_empty(max(len(points), len(new_points)))
    _resample(wave, result, points, new_points, spare, *filter.before, *filter.after, *filter[2:])
    return result


@traced
def _gather(code: Code, points: Value, size: Value, wave: Value, hop: Value) -> None:
    for n in code.range(0, size, LANES):
        for half in (0, LANES):
            columns = transpose([wave.load(hop * (half + block) + n, LANES) for block in range(LANES)])
            for step, column in enumerate(columns):
                points[(n + step) * POINT + half] = column


@traced
def _weigh(code: Code, new: Value, size: Value, old: Value, places: Value, last: Value, *weighting: Value) -> None:
    """Frequencies change sign on the way, which makes the next forward transform an inverse one."""
    weights, count = weighting
    store_point(new, size * 0, load_point(old, places[0]) * Complex(weights[0], weights[1]))
    for k in code.range(1, count):
        real, imag = weights[2 * k], weights[2 * k + 1]
        store_point(new, (size - k) * POINT, load_point(old, places[k]) * Complex(real, imag))
        store_point(new, k * POINT, load_point(old, places[last - k]) * Complex(real, -imag))
    for k in code.range(count, size - count + 1):
        new[k * POINT] = code.constant([0.0] * POINT)


@traced
def _scatter(code: Code, wave: Value, hop: Value, points: Value, places: Value) -> None:
    for start in code.range(0, hop, LANES):
        n = start.at_most(hop - LANES)
        for half in (0, LANES):
            rows = transpose([points.load(places[n + step] + half, LANES) for step in range(LANES)])
            for block, row in enumerate(rows):
                wave[hop * (half + block) + n] = row


@compiled
def _resample(wave: Wave, result: Wave, points: Wave, new_points: Wave, spare: Wave, *filter: Any) -> None:
    radices, twiddles, places, new_radices, new_twiddles, new_places, margin, new_margin, weights, opening = filter
    size, new_size = len(places), len(new_places)
    hop, new_hop = size - 2 * margin, new_size - 2 * new_margin
    start, span = -margin, POINT * hop + 2 * margin
    for done in range(0, len(result), POINT * new_hop):
        # At the wave's ends, blocks pass through `spare`, which has room for all sixteen.
        source, target = wave[max(start, 0) : start + span], result[done : done + POINT * new_hop]
        if len(source) == span:
            _gather(points, size, source, hop)
        else:
            spare[:span] = 0
            copy(spare[max(-start, 0) :], source, len(source))
            _gather(points, size, spare, hop)
        transform(points, radices, twiddles)
        _weigh(new_points, new_size, points, places, size, weights, len(weights) // 2)
        transform(new_points, new_radices, new_twiddles)
        is_whole = len(target) == POINT * new_hop
        _scatter(target if is_whole else spare, new_hop, new_points, new_places[new_margin:])
        if not is_whole:
            copy(target, spare, len(target))
        start += POINT * hop
    first = result[: opening.shape[1]]
    first[:] = 0
    for n in range(min(len(wave), len(opening))):
        sample, response = wave[n], opening[n]
        for k in range(len(first)):
            first[k] += sample * response[k]
