"""Waveform-similarity overlap-add (Verhelst and Roelands, 1993), compiled with numba.

The output is a chain of cross-faded pieces of the input. Each piece starts near where the speed says it
should, at the offset that best continues the piece before, so that pitch periods line up.
"""

from functools import lru_cache

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.simd.vectors import Code, Value, Variable, compiled, traced

_HOP_SECONDS = 0.016
# Both ways, so that the search spans a whole period of any voice above 50 Hz.
_SEARCH_SECONDS = 0.010
_COARSE_RATE = 4000
_LANES, _STARTS, _TURNS = 8, 16, 2


def wsola(wave: Wave, sample_rate: int, length: int) -> Wave:
    """`wave`, stretched to `length` samples."""
    # A very short input gets shorter pieces, to leave room for the search.
    hop = min(max(round(_HOP_SECONDS * sample_rate), 1), len(wave) // 6)
    if hop == 0:
        return np.resize(wave, length)
    search = min(round(_SEARCH_SECONDS * sample_rate), (len(wave) - 2 * hop) // 2)
    factor = max(min(sample_rate // _COARSE_RATE, hop // 16), 1)
    result = np.empty(length, np.float32)
    coarse, sums = np.empty(len(wave) // factor, np.float32), np.empty(2 * _STARTS, np.float32)
    _overlap_add(wave, result, _fade(hop), search, factor, coarse, sums)
    return result


@lru_cache(maxsize=16)
def _fade(hop: int) -> Wave:
    return (0.5 - 0.5 * np.cos(np.pi * (np.arange(hop) + 0.5) / hop)).astype(np.float32)


@traced
def _correlate(code: Code, sums: Value, signal: Value, pattern: Value, count: Value) -> None:
    """Products with the pattern, then energies, for `_STARTS` starts in a row. `count` is a multiple of `_TURNS`."""
    zeros = code.constant([0.0] * _LANES)
    # Samples take turns at several sums, so that none waits for the one before.
    totals = [[Variable(zeros) for _ in range(_TURNS)] for _ in range(2 * _STARTS // _LANES)]
    products, energies = totals[: _STARTS // _LANES], totals[_STARTS // _LANES :]
    for n in code.range(0, count, _TURNS):
        for turn in range(_TURNS):
            for vector, (product, energy) in enumerate(zip(products, energies, strict=True)):
                values = signal.load(n + (turn + vector * _LANES), _LANES)
                product[turn].set(product[turn] + values * pattern[n + turn])
                energy[turn].set(energy[turn] + values * values)
    for vector, turns in enumerate(totals):
        sums[vector * _LANES] = sum(turns, zeros)


@compiled
def _best_match(signal: Wave, pattern: Wave, low: int, high: int, sums: Wave) -> int:
    """The start, from `low` to `high`, whose normalised correlation with `pattern` is highest."""
    best, best_score = (low + high) // 2, np.float32(0)
    for first in range(low, high + 1, _STARTS):
        shared = max(min(len(pattern), len(signal) - first - _STARTS), 0) // _TURNS * _TURNS
        _correlate(sums, signal[first:], pattern, shared)
        count = min(_STARTS, high + 1 - first)
        for lane in range(count if shared < len(pattern) else 0):
            for n in range(shared, min(len(pattern), len(signal) - first - lane)):
                value = signal[first + lane + n]
                sums[lane] += value * pattern[n]
                sums[_STARTS + lane] += value * value
        for lane in range(_STARTS):
            sums[lane] /= np.sqrt(sums[_STARTS + lane] + np.float32(1e-20))
        for lane in range(count):
            if sums[lane] > best_score:
                best, best_score = first + lane, sums[lane]
    return best


@traced
def _add_up(code: Code, totals: Value, count: Value, wave: Value, factor: Value) -> None:
    """Each total is that of `factor` samples. `count` is a multiple of `_LANES`, which are summed side by side."""
    for first in code.range(0, count, _LANES):
        runs = [wave.at((first + lane) * factor) for lane in range(_LANES)]
        sums = [Variable(run[0]) for run in runs]
        for n in code.range(1, factor):
            for total, run in zip(sums, runs, strict=True):
                total.set(total + run[n])
        for lane, total in enumerate(sums):
            totals[first + lane] = total


@compiled
def _coarsen(wave: Wave, coarse: Wave, factor: int) -> None:
    most = len(coarse) // _LANES * _LANES
    _add_up(coarse, most, wave, factor)
    for n in range(most, len(coarse)):
        coarse[n] = wave[n * factor : (n + 1) * factor].sum()


@compiled
def _overlap_add(wave: Wave, result: Wave, fade: Wave, search: int, factor: int, coarse: Wave, sums: Wave) -> None:
    hop = len(fade)
    _coarsen(wave, coarse, factor)
    for i in range(min(hop, len(result))):
        result[i] = wave[i]
    follows = hop
    for written in range(hop, len(result), hop):
        # The piece after this one fades out over the input's next hop, if the output goes on that long.
        latest = len(wave) - max(hop, min(2 * hop, len(result) - written))
        ideal = (2 * written + hop) * len(wave) // (2 * len(result)) - hop // 2
        high = min(max(ideal + search, 2 * search), latest)
        low = max(high - 2 * search, 0)
        span = min(hop, len(wave) - follows)
        if low <= follows <= high:
            start = follows
        else:
            rough = coarse[follows // factor : (follows + span) // factor]
            near = _best_match(coarse, rough, low // factor, high // factor, sums) * factor + follows % factor
            near = min(max(near, low + factor), high - factor)
            pattern = wave[follows : follows + span]
            start = _best_match(wave, pattern, max(near - factor, low), min(near + factor, high), sums)
        old, new, out = wave[follows : follows + hop], wave[start : start + hop], result[written : written + hop]
        for i in range(len(out)):
            out[i] = old[i] + fade[i] * (new[i] - old[i])
        follows = start + hop
