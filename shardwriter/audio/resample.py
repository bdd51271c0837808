"""Resampling to a length that is known beforehand."""

from typing import TypeVar

import numpy as np
import soxr
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave

Count = TypeVar("Count", int, NDArray[np.int64])


def resampled_length(num_samples: Count, rate: Count, new_rate: int) -> Count:
    """The exact ratio rounded half up, and at least 1."""
    length = (2 * num_samples * new_rate + rate) // (2 * rate)
    length += length == 0
    return length


def resample(wave: Wave, rate: int, new_rate: int) -> Wave:
    """What soxr gives at its high quality, to within rounding."""
    if rate == new_rate:
        return wave
    from shardwriter.audio.spectral import apply_filter, design_filter  # numba is slow to import.

    length = resampled_length(len(wave), int(rate), int(new_rate))
    if wave.ndim == 1 and wave.dtype == np.float32 and (filter := design_filter(int(rate), int(new_rate))):
        return apply_filter(np.require(wave, requirements=("C", "W", "A")), filter, length)
    return fit_length(soxr.resample(wave, rate, new_rate), length)


def fit_length(wave: Wave, length: int) -> Wave:
    return wave[:length] if len(wave) >= length else np.pad(wave, (0, length - len(wave)))
