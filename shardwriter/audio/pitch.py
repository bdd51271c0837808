"""Pitch, by pYIN."""

import importlib.util

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.audio.resample import resample
from shardwriter.errors import UsageError

_RATE, _FRAME, _HOP = 22_050, 1024, 256
_C2_HERTZ, _C7_HERTZ = 65.406, 2093.005
FRAME_RATE = _RATE / _HOP


def require_librosa() -> None:
    if importlib.util.find_spec("librosa") is None:
        raise UsageError("Pitch needs librosa. Install it with `pip install '.[pitch]'` in speechshards' folder.")


def pitch(wave: Wave, sample_rate: int) -> Wave:
    """Hertz for each frame, with 0 where it is unvoiced."""
    import librosa

    hertz = librosa.pyin(
        resample(wave, sample_rate, _RATE),
        fmin=_C2_HERTZ,
        fmax=_C7_HERTZ,
        sr=_RATE,
        frame_length=_FRAME,
        hop_length=_HOP,
        fill_na=0.0,
    )[0]
    return np.asarray(hertz, np.float32)
