"""Pitch, by pYIN: what `librosa.pyin` gives, without its loop in Python or its dense Viterbi."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave
from shardwriter.audio.resample import resample
from shardwriter.common.extras import require_extra

Floats = NDArray[np.float64]

_RATE, _FRAME, _HOP = 22_050, 1024, 256
_C2_HERTZ, _C7_HERTZ = 65.406, 2093.005
FRAME_RATE = _RATE / _HOP
_SHORTEST_LAG, _LONGEST_LAG = int(_RATE / _C7_HERTZ), int(np.ceil(_RATE / _C2_HERTZ))
_BINS_AN_OCTAVE = 120
_BINS = int(_BINS_AN_OCTAVE * np.log2(_C7_HERTZ / _C2_HERTZ)) + 1
# The most bins that the pitch moves from one frame to the next.
_REACH = 25
_SWITCH_CHANCE = 0.01
_FRAMES_AT_ONCE = 256
# Beta(2, 18), in a hundred steps.
_EDGES = np.linspace(0, 1, 101)
_THRESHOLD_PRIOR = -np.diff((1 - _EDGES) ** 18 * (1 + 18 * _EDGES))


def require_librosa() -> None:
    require_extra("pitch", "Pitch", "librosa")


def pitch(wave: Wave, sample_rate: int) -> Wave:
    """Hertz for each frame, with 0 where it is unvoiced."""
    from shardwriter.audio.pyin import IMPOSSIBLE, best_path, candidates  # numba is slow to import.

    wave = np.pad(resample(wave, sample_rate, _RATE), _FRAME // 2)
    frames = np.lib.stride_tricks.sliding_window_view(wave, _FRAME)[::_HOP]
    # Voiced states, then unvoiced ones, which remember a pitch too.
    chances = np.zeros((len(frames), 2, _BINS))
    for first in range(0, len(frames), _FRAMES_AT_ONCE):
        own, lags, found = candidates(_differences(frames[first : first + _FRAMES_AT_ONCE]), _THRESHOLD_PRIOR)
        bins = np.rint(_BINS_AN_OCTAVE * np.log2(_RATE / (_SHORTEST_LAG + lags) / _C2_HERTZ)).astype(int).clip(0)
        chances[first + own[bins < _BINS], 0, bins[bins < _BINS]] = found[bins < _BINS]
    chances[:, 1] = (1 - chances[:, 0].sum(axis=1, keepdims=True).clip(0, 1)) / _BINS
    scores = np.log(chances, out=np.full_like(chances, IMPOSSIBLE), where=chances > 0)
    path = best_path(scores, _moves(), np.log(1 - _SWITCH_CHANCE), np.log(_SWITCH_CHANCE))
    return np.where(path < _BINS, _C2_HERTZ * 2 ** (path / _BINS_AN_OCTAVE), 0).astype(np.float32)


def _differences(frames: Wave) -> Floats:
    """YIN's difference between a frame and itself at each lag, over its mean at the lags up to there."""
    import librosa

    correlations = librosa.autocorrelate(frames, max_size=_LONGEST_LAG + 1)
    energies = np.cumsum(np.square(frames[:, :_LONGEST_LAG]), axis=1)
    energies[:, 0] = 0  # As librosa has it.
    differences = (2 * (correlations[:, :1] - correlations[:, 1:]) - energies).astype(np.float32)
    means = np.cumsum(differences, axis=1) / np.arange(1, _LONGEST_LAG + 1)
    return np.ascontiguousarray((differences / (means + np.finfo(float).tiny))[:, _SHORTEST_LAG - 1 :])


@cache
def _moves() -> Floats:
    """For `best_path`: a triangle around each bin, scaled to 1 where the range cuts it."""
    steps = np.arange(-_REACH, _REACH + 1)
    triangle = 1 - np.abs(steps) / (_REACH + 1)
    totals = np.convolve(np.ones(_BINS), triangle, "same")
    return np.log(triangle[:, None] / totals.take(np.arange(_BINS) + steps[:, None], mode="clip"))
