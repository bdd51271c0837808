"""Changing speech's speed while keeping its pitch."""

import numpy as np
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave
from shardwriter.audio.ffmpeg import atempo
from shardwriter.audio.resample import fit_length
from shardwriter.errors import UsageError, require_integer, require_number

METHODS = ("wsola", "atempo")
SLOWEST, FASTEST = 0.25, 4.0


def stretched_lengths(num_samples: NDArray[np.int64], speeds: NDArray[np.float64]) -> NDArray[np.int64]:
    """What `time_stretch` will give. numpy and Python both round halves to even."""
    return np.rint(num_samples / speeds).astype(np.int64)


def check_method(method: str) -> None:
    if method not in METHODS:
        raise UsageError(f"The stretch method must be {' or '.join(METHODS)}, not {method!r}.")


def time_stretch(wave: Wave, sample_rate: int, speed: float, method: str = "wsola") -> Wave:
    """A 1-D wave, `speed` times as fast, with exactly round(len(wave) / speed) samples.

    "wsola" runs in this process. "atempo" starts an ffmpeg process for the call.
    """
    check_method(method)
    require_integer("sample_rate", sample_rate, 1)
    require_number("speed", speed, SLOWEST, FASTEST)
    if np.ndim(wave) != 1:
        raise UsageError(f"time_stretch takes a 1-D wave, not the shape {np.shape(wave)}. Downmix it first.")
    wave = np.ascontiguousarray(wave, dtype=np.float32)
    length = round(len(wave) / float(speed))
    if speed == 1 or length == 0:
        return wave[:length].copy()
    if method == "atempo":
        return fit_length(atempo(wave, int(sample_rate), float(speed)), length)
    from shardwriter.audio.wsola import wsola  # numba is slow to import, and only this method needs it.

    return wsola(wave, int(sample_rate), length)
