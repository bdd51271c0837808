"""Turning a clip into the audio member that is stored."""

import io
from dataclasses import dataclass

import numpy as np
import soundfile

from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.ingest import Clip
from shardwriter.audio.resample import resample
from shardwriter.errors import AudioError

# A format's container, subtype, and the only sample rates that it allows, if it restricts them.
_LOSSY: dict[str, tuple[str, str, tuple[int, ...]]] = {
    "mp3": ("MP3", "MPEG_LAYER_III", (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)),
    "ogg": ("OGG", "VORBIS", ()),
    "opus": ("OGG", "OPUS", (8000, 12000, 16000, 24000, 48000)),
}
FORMATS = ("flac", *_LOSSY)
# libsndfile's Vorbis encoder overflows the stack on one long write.
_SAMPLES_PER_WRITE = 1 << 16


@dataclass(frozen=True)
class StoredAudio:
    """`wave` is what `data` decodes to. `gain` is what the source was multiplied by, and `origin` stands for it."""

    data: bytes
    format: str
    wave: Wave
    sample_rate: int
    gain: float = 1.0
    is_original: bool = False
    trimmed_seconds: float = 0.0
    untrimmed_seconds: float = 0.0
    origin: int | None = None


def encode_clip(clip: Clip, format: str | None, keep_any: bool = False) -> StoredAudio:
    """With no `format`, compressed audio stays as it came and the rest becomes FLAC, unless `keep_any`."""
    if clip.original and format in (None, clip.original[0]) and (keep_any or clip.original[0] in FORMATS):
        return StoredAudio(clip.original[1], clip.original[0], clip.wave, clip.sample_rate, is_original=True)
    gain = 1 / max(float(np.abs(clip.wave).max()), 1.0)
    wave, rate = clip.wave * np.float32(gain), clip.sample_rate
    gain *= clip.gain
    if format is None or format == "flac":
        scale = np.float32(2 ** (clip.bits - 1))
        levels = np.clip(np.rint(wave * scale), -scale, scale - 1)
        data = _write(levels.astype(np.int32) << (32 - clip.bits), rate, "FLAC", f"PCM_{clip.bits}")
        return StoredAudio(data, "flac", levels / scale, rate, gain)
    container, subtype, rates = _LOSSY[format]
    new_rate = next((allowed for allowed in rates if allowed >= rate), max(rates, default=rate))
    data = _write(resample(wave, rate, new_rate), new_rate, container, subtype)
    stored, new_rate = decode_audio(data)
    if not len(stored):
        raise AudioError(f"too short to store as {format}", "empty")
    return StoredAudio(data, format, stored, new_rate, gain)


def _write(samples: np.ndarray, rate: int, container: str, subtype: str) -> bytes:
    buffer = io.BytesIO()
    try:
        with soundfile.SoundFile(buffer, "w", rate, 1, subtype, format=container) as audio:
            for start in range(0, len(samples), _SAMPLES_PER_WRITE):
                audio.write(samples[start : start + _SAMPLES_PER_WRITE])
    except soundfile.LibsndfileError as error:
        raise AudioError(f"{container} can't hold audio at {rate} Hz: {error.error_string}") from error
    return buffer.getvalue()
