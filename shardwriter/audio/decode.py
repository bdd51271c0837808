"""The streaming decoder. The writer stores only audio that this reads in full."""

import io
from collections.abc import Iterator

import numpy as np
import soundfile
from numpy.typing import NDArray

from shardwriter.audio.claims import TRUSTED_VALUES
from shardwriter.audio.mp3 import decode_mp3
from shardwriter.errors import AudioError

Wave = NDArray[np.float32]

_VALUES_PER_READ = TRUSTED_VALUES

# glibc keeps free memory up to twice the largest block that it has freed. Until one this large has been, it returns
# each wave's pages to the system, and faulting them in again is a third of the time to decode, resample and stretch.
np.empty(8 << 20, np.uint8)


def decode_audio(data: bytes | memoryview) -> tuple[Wave, int]:
    """A stored audio member as a mono wave and its sample rate."""
    # numba is slow to import, and many runs read no audio.
    from shardwriter.audio.flac import decode_flac
    from shardwriter.audio.opus import decode_opus

    if decoded := decode_flac(data):
        return decoded
    if decoded := decode_mp3(data) or decode_opus(data):
        return mean_of(decoded[0]), decoded[1]
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as audio:
            return join([mean_of(piece) for piece in read_pieces(audio, audio.frames)]), audio.samplerate
    except soundfile.LibsndfileError as error:
        raise AudioError(f"the audio is damaged: {error.error_string}") from error


def read_pieces(audio: soundfile.SoundFile, frames: int) -> Iterator[Wave]:
    """Each is [T, C]. They come to less than `frames` if the audio ends first."""
    while True:
        wanted = min(frames, _VALUES_PER_READ // audio.channels)
        piece = _read_on(audio, wanted)
        yield piece
        frames -= wanted
        if not frames or len(piece) < wanted:
            return


def mean_of(samples: Wave) -> Wave:
    """[T, C] -> [T]."""
    if samples.shape[1] == 2:  # The same, but numpy is slow to reduce so short an axis.
        return (samples[:, 0] + samples[:, 1]) * np.float32(0.5)
    return np.ascontiguousarray(samples[:, 0]) if samples.shape[1] == 1 else samples.mean(axis=1, dtype=np.float32)


def join(pieces: list[Wave]) -> Wave:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _read_on(audio: soundfile.SoundFile, frames: int) -> Wave:
    """soundfile seeks after each read of a seekable file, which takes time and makes an mp3 decoder lose its state."""
    audio.seekable = lambda: False
    try:
        piece: Wave = audio.read(frames, dtype="float32", always_2d=True)
    finally:
        del audio.seekable
    return piece
