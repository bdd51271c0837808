"""Whether two waves are the same speech, however much a codec has changed its sound."""

import numpy as np
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave

SAMPLE_RATE = 16_000
_FRAME = 1024
_BAND_EDGES = np.geomspace(100, 4000, 13) * _FRAME / SAMPLE_RATE
_RANGE_DECIBELS = 40


def likeness(one: Wave, other: Wave) -> float:
    """How their energies in a dozen bands rise and fall together: near 1 for the same speech, and 0 for noise."""
    frames = max(min(len(one), len(other)) // _FRAME, 1)
    ours, theirs = _movements(one, frames), _movements(other, frames)
    return float(ours @ theirs) / max(float(np.linalg.norm(ours) * np.linalg.norm(theirs)), 1e-9)


def _movements(wave: Wave, frames: int) -> NDArray[np.float64]:
    spectra = np.fft.rfft(np.resize(wave, (frames, _FRAME)) * np.hanning(_FRAME))
    bands = np.add.reduceat(np.square(np.abs(spectra)), _BAND_EDGES.astype(int), axis=1)[:, :-1]
    levels = np.log(bands + bands.max() * 10 ** (-_RANGE_DECIBELS / 10) + 1e-20)
    movements: NDArray[np.float64] = (levels - levels.mean(axis=0)).ravel()
    return movements
