"""The streaming decoder. The writer stores only audio that this reads in full."""

import io

import numpy as np
import soundfile
from numpy.typing import NDArray

Wave = NDArray[np.float32]


def decode_audio(data: bytes | memoryview) -> tuple[Wave, int]:
    """A stored audio member as a mono wave and its sample rate."""
    from shardwriter.audio.flac import decode_flac  # numba is slow to import, and many runs read no audio.

    if decoded := decode_flac(data):
        return decoded
    with soundfile.SoundFile(io.BytesIO(data)) as audio:
        return read_mono(audio, audio.frames), audio.samplerate


def read_mono(audio: soundfile.SoundFile, frames: int) -> Wave:
    wave: Wave = audio.read(frames, dtype="float32")
    return wave if wave.ndim == 1 else wave.mean(axis=1, dtype=np.float32)
