"""Measures of a wave for each frame: RMS energy, WADA SNR and SRMR.

A wave of N samples has N // hop frames, and frame t is centred on sample (t + 1/2) x hop, as a mel's is. A window
is cut short where it passes an end of the wave.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave

Floats = NDArray[np.float64]

_SPEECH_SHAPE = 0.4
_DECIBELS = np.arange(-20, 100.25, 0.5)
# The geometric mean of the amplitudes that 16 bits round to 0, whose logarithm would be infinite.
_ZERO_AMPLITUDE = 2.0**-16 / np.e

_CHANNELS, _LOWEST_HERTZ, _HIGHEST_HERTZ = 23, 125.0, 8000.0
# An auditory filter's equivalent rectangular bandwidth is _LEAST_ERB + f / _EAR_Q (Glasberg and Moore, 1990).
_LEAST_ERB, _EAR_Q = 24.7, 9.26449
_MODULATION_HERTZ, _MODULATION_Q = np.geomspace(4, 128, 8), 2
# The bandwidths, in hertz, that are kept of each channel and of its envelope.
_CHANNEL_RATE, _ENVELOPE_RATE = 2700, 640
# Lets the slowest modulation filter ring out, or a wave's end would reach round to its start.
_TAIL_SECONDS = 1.0


def rms_energy(wave: Wave, hop: int, window: int) -> Wave:
    return np.sqrt(_window_means(np.square(wave), hop, window)).astype(np.float32)


def wada_snr(wave: Wave, hop: int, window: int) -> Wave:
    """Decibels from -20 to 100, by waveform amplitude distribution analysis (Kim and Stern, 2008).

    Speech is taken to have gamma-distributed amplitudes and noise to be Gaussian. The ratio of the arithmetic to the
    geometric mean of their sum's amplitudes then rises with the SNR alone.
    """
    amplitudes = np.where(wave == 0, np.float32(_ZERO_AMPLITUDE), np.abs(wave))
    ratios = np.log(_window_means(amplitudes, hop, window)) - _window_means(np.log(amplitudes), hop, window)
    return np.asarray(np.interp(ratios, _log_ratios(), _DECIBELS), np.float32)


@cache
def _log_ratios() -> Floats:
    """ln E|z| - E ln|z| at each of _DECIBELS, for z = speech + noise of unit variance.

    Both are integrals of z's characteristic function, which is known. Each is taken as its difference from the
    noise's alone, on a logarithmic grid.
    """
    step = 0.02
    t = np.exp(np.arange(-30, 3, step))
    scales = np.sqrt(10 ** (_DECIBELS[:, None] / 10) / (_SPEECH_SHAPE * (_SPEECH_SHAPE + 1)))
    speech = np.cos(_SPEECH_SHAPE * np.arctan(scales * t)) * (1 + (scales * t) ** 2) ** (-_SPEECH_SHAPE / 2)
    differences = np.exp(-(t**2) / 2) * (1 - speech) * step
    mean = np.sqrt(2 / np.pi) + 2 / np.pi * (differences / t).sum(axis=1)
    ratios: Floats = np.log(mean) + (np.euler_gamma + np.log(2)) / 2 - differences.sum(axis=1)
    return ratios


def srmr(wave: Wave, sample_rate: int, hop: int, window_seconds: float = 0.256) -> Wave:
    """The speech-to-reverberation modulation energy ratio (Falk, Zheng and Chan, 2010), and 0 in digital silence.

    The envelopes of 23 gammatone channels go through 8 modulation filters. Speech moves them slowly, in the first
    four bands, and reverberation adds to the faster ones. The filters are applied to the wave's spectrum.
    """
    size = _smooth_size(len(wave) + round(_TAIL_SECONDS * sample_rate))
    seconds = size / sample_rate
    widths, envelopes = _envelopes(np.fft.rfft(wave, size), sample_rate, seconds)
    points = _smooth_size(round(_ENVELOPE_RATE * seconds))
    spectra = np.fft.rfft(envelopes)[:, 1 : points // 2]
    hertz = np.arange(1, points // 2) / seconds
    # [bands, points], summed over the channels, and the same summed over bands and time.
    power, by_channel = np.empty((len(_MODULATION_HERTZ), points)), np.zeros(_CHANNELS)
    for band, centre in enumerate(_MODULATION_HERTZ):
        response = (1 / (1 + 1j * _MODULATION_Q * (hertz / centre - centre / hertz))).astype(np.complex64)
        squares = np.square(np.fft.irfft(np.pad(spectra * response, ((0, 0), (1, 0))), points))
        power[band] = squares.sum(axis=0)
        by_channel += squares.sum(axis=1)
    # A channel can't be modulated faster than it is wide. The one that completes 90% of the energy sets the limit.
    width = widths[np.searchsorted(np.cumsum(by_channel), 0.9 * by_channel.sum())]
    last = max(np.count_nonzero(width > _MODULATION_HERTZ * (1 - 1 / (2 * _MODULATION_Q))), 5)
    taper = np.hamming(2 * round(window_seconds * points / seconds / 2) + 1) ** 2
    centres = (np.arange(len(wave) // hop) + 0.5) * hop * points / size
    slow, fast = (
        np.interp(centres + len(taper) // 2, np.arange(points + len(taper) - 1), np.convolve(bands.sum(axis=0), taper))
        for bands in (power[:4], power[4:last])
    )
    return np.asarray(np.divide(slow, fast, out=np.zeros_like(slow), where=fast > 0), np.float32)


def _envelopes(spectrum: NDArray[Any], sample_rate: int, seconds: float) -> tuple[Floats, NDArray[np.float32]]:
    """Each channel's bandwidth and Hilbert envelope, lowest first. Only the bins around a channel are transformed."""
    offset = _EAR_Q * _LEAST_ERB
    highest = min(_HIGHEST_HERTZ, sample_rate / 2)
    centres = np.geomspace(_LOWEST_HERTZ + offset, highest + offset, _CHANNELS, endpoint=False) - offset
    widths = _LEAST_ERB + centres / _EAR_Q
    points = _smooth_size(round(_CHANNEL_RATE * seconds))
    bins = np.maximum(np.rint(centres * seconds).astype(np.int64) - points // 2, 1)[:, None] + np.arange(points)
    detuning = ((bins / seconds - centres[:, None]) / (1.019 * widths[:, None])).astype(np.float32)
    # A gammatone filter of the fourth order.
    filtered = np.pad(spectrum, (0, points))[bins] / np.square(np.square(1 + 1j * detuning))
    return widths, np.abs(np.fft.ifft(filtered))


def _smooth_size(least: int) -> int:
    """A length from `least` on whose FFT is quick."""
    return min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5, 9, 15))


def _window_means(values: Wave, hop: int, window: int) -> Floats:
    starts = np.arange(len(values) // hop) * hop - (window - hop) // 2
    edges = np.clip([starts, starts + window], 0, len(values))
    # Summing the stretches between edges first leaves little to accumulate.
    cuts = np.union1d(edges, [0, len(values)])
    totals = np.concatenate([[0], np.cumsum(np.add.reduceat(values, cuts[:-1]), dtype=np.float64)])
    first, last = totals[np.searchsorted(cuts, edges)]
    means: Floats = (last - first) / (edges[1] - edges[0])
    return means
