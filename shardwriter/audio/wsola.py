"""Waveform-similarity overlap-add (Verhelst and Roelands, 1993), compiled with numba.

The output is a chain of cross-faded pieces of the input. Each piece starts near where the speed says it
should, at the offset that best continues the piece before, so that pitch periods line up.
"""

import numba
import numpy as np

from shardwriter.audio.decode import Wave

_HOP_SECONDS = 0.016
# Both ways, so that the search spans a whole period of any voice above 50 Hz.
_SEARCH_SECONDS = 0.010
_COARSE_RATE = 4000


def wsola(wave: Wave, sample_rate: int, length: int) -> Wave:
    """`wave`, stretched to `length` samples."""
    # A very short input gets shorter pieces, to leave room for the search.
    hop = min(max(round(_HOP_SECONDS * sample_rate), 1), len(wave) // 6)
    if hop == 0:
        return np.resize(wave, length)
    search = min(round(_SEARCH_SECONDS * sample_rate), (len(wave) - 2 * hop) // 2)
    factor = max(min(sample_rate // _COARSE_RATE, hop // 16), 1)
    fade = (0.5 - 0.5 * np.cos(np.pi * (np.arange(hop) + 0.5) / hop)).astype(np.float32)
    result = np.empty(length, np.float32)
    _overlap_add(wave, result, fade, search, factor)
    return result


@numba.njit(cache=True, nogil=True, fastmath=True)
def _best_match(signal: Wave, pattern: Wave, low: int, high: int) -> int:
    """The start, from `low` to `high`, whose normalised correlation with `pattern` is highest."""
    best, best_score = (low + high) // 2, 0.0
    for start in range(low, high + 1):
        product, energy = np.float32(0), np.float32(1e-20)
        for i in range(min(len(pattern), len(signal) - start)):
            value = signal[np.uint64(start + i)]  # Unsigned, which spares a test for a negative index.
            product += value * pattern[i]
            energy += value * value
        score = float(product / np.sqrt(energy))
        if score > best_score:
            best, best_score = start, score
    return best


@numba.njit(cache=True, nogil=True, fastmath=True)
def _overlap_add(wave: Wave, result: Wave, fade: Wave, search: int, factor: int) -> None:
    hop = len(fade)
    coarse = np.zeros(len(wave) // factor, np.float32)
    for i in range(len(coarse)):
        total, place = np.float32(0), i * factor
        while place < (i + 1) * factor:
            total += wave[np.uint64(place)]
            place += 1
        coarse[i] = total
    result[:hop] = wave[: min(hop, len(result))]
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
            near = _best_match(coarse, rough, low // factor, high // factor) * factor + follows % factor
            near = min(max(near, low + factor), high - factor)
            pattern = wave[follows : follows + span]
            start = _best_match(wave, pattern, max(near - factor, low), min(near + factor, high))
        old, new, out = (
            wave[follows : follows + hop],
            wave[start : start + hop],
            result[written : written + hop],
        )
        for i in range(len(out)):
            out[i] = old[i] + fade[i] * (new[i] - old[i])
        follows = start + hop
