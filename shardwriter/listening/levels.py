"""Measures of a recording that need no model. Each is a finite number, also for silence and for a single sample."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardwriter.audio.decode import Wave
from shardwriter.audio.shaping import loud_span, loudness

# ITU-R BS.1770 counts nothing below this.
SILENT_LUFS = -70.0
_LOWEST_PEAK_DB = -100.0
_SHORTEST_SOUND_SECONDS = 0.01

_FRAME_SECONDS, _FRAMES_AT_ONCE = 0.04, 1024
_HUM_HERTZ, _BAND_DECIBELS = 100, 60

# Amplitudes are counted in steps of 0.2% down from the peak. Resampling or a codec spreads a flat top over many.
_STEP, _STEPS = 0.002, 768
_PILE_WIDTHS = (1, 4, 16, 32, 64, 128)
# Coarse quantisation makes piles too, but then there is a larger one within this many steps.
_NEIGHBOURHOOD = 96
_DEVIATIONS = 3


class Levels(NamedTuple):
    """In LUFS, dB of full scale, a share of the samples, hertz, and seconds. The last is None without phonemes."""

    loudness: float
    peak: float
    clipped_share: float
    bandwidth: float
    leading_silence: float
    trailing_silence: float
    phonemes_per_second: float | None

    def known(self) -> dict[str, float]:
        return {name: value for name, value in self._asdict().items() if value is not None}


def measure_levels(wave: Wave, rate: int, phonemes: Sequence[str] | None = None) -> Levels:
    seconds = len(wave) / rate
    peak = max(20 * float(np.log10(np.abs(wave).max(initial=1e-9))), _LOWEST_PEAK_DB)
    sound = wave - wave.mean() if len(wave) else wave
    if (lufs := loudness(sound, rate)) <= SILENT_LUFS:
        return Levels(SILENT_LUFS, peak, 0.0, 0.0, seconds, seconds, _pace(phonemes, 0))
    first, stop = loud_span(sound, rate)
    clipped, pace = (_clipped(wave) + _clipped(-wave)) / len(wave), _pace(phonemes, (stop - first) / rate)
    return Levels(lufs, peak, clipped, _bandwidth(sound, rate), first / rate, (len(wave) - stop) / rate, pace)


def _pace(phonemes: Sequence[str] | None, seconds: float) -> float | None:
    """Word breaks, punctuation and marks of stress or length don't count."""
    if not phonemes:
        return None
    sounds = sum(any(unicodedata.category(one) in ("Ll", "Lu", "Lo") for one in symbol) for symbol in phonemes)
    return sounds / max(seconds, _SHORTEST_SOUND_SECONDS)


def _bandwidth(wave: Wave, rate: int) -> float:
    """The highest frequency at which the mean spectrum comes within 60 dB of its maximum."""
    size = max(round(_FRAME_SECONDS * rate), 2)
    frames = sliding_window_view(np.pad(wave, (0, max(size - len(wave), 0))), size)[:: size // 2]
    window, hertz = np.hanning(size + 2)[1:-1].astype(np.float32), np.fft.rfftfreq(size, 1 / rate)
    power = np.zeros(len(hertz))
    for first in range(0, len(frames), _FRAMES_AT_ONCE):
        power += np.square(np.abs(np.fft.rfft(frames[first : first + _FRAMES_AT_ONCE] * window))).sum(axis=0)
    floor = power[hertz >= _HUM_HERTZ].max(initial=0) * 10 ** (-_BAND_DECIBELS / 10)
    return float(hertz[power >= floor][-1])


def _clipped(wave: Wave) -> float:
    """How many of the positive samples were clipped, at whatever level.

    Speech has ever fewer samples as the amplitude rises. Clipping leaves a pile of them at or just under the peak.
    """
    if (peak := wave.max()) <= 0:
        return 0.0
    steps = (np.log(peak / wave[wave > peak * np.exp(-_STEP * _STEPS)]) / _STEP).astype(np.intp)
    above = np.concatenate([[0], np.cumsum(np.bincount(steps, minlength=_STEPS))])
    surest, count = float(_DEVIATIONS), 0.0
    for width in _PILE_WIDTHS:
        bands = above[width:] - above[:-width]
        lower = sliding_window_view(bands[width:], max(_NEIGHBOURHOOD - width, width // 2)).max(axis=1)
        piles, louder = bands[: len(lower)], above[: len(lower)]
        deviations = np.where(louder <= piles / 2, (piles - lower) / np.sqrt(piles + lower + 1), 0)
        if deviations[best := deviations.argmax()] > surest:
            surest, count = deviations[best], float(louder[best] + piles[best])
    return count
