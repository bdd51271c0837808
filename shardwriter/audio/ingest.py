"""Reading a corpus's audio, in whatever format, into a wave."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from shardwriter.audio.containers import mp3_states_its_length, ogg_has_one_stream, pcm_is_cut_short
from shardwriter.audio.decode import Wave, read_mono
from shardwriter.audio.ffmpeg import transcode
from shardwriter.errors import AudioError, first_line

# Subtypes in which a seek lands on the exact sample, and whether each fits in 16 bits.
_EXACT_SUBTYPES = dict.fromkeys(("PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW"), True) | dict.fromkeys(
    ("PCM_24", "PCM_32", "FLOAT", "DOUBLE"), False
)
_LOSSY_SUBTYPES = {"MPEG_LAYER_III": "mp3", "VORBIS": "ogg", "OPUS": "opus"}
_UNKNOWN_LENGTH = 2**62
# Two decoders may disagree on an mp3's priming and padding by this many samples.
_MP3_SLACK = 3 * 1152
_OVERHANG_SECONDS = 0.1


@dataclass(frozen=True)
class Clip:
    """`original` is the source's own format and bytes, if the streaming decoder gets `wave` from them."""

    wave: Wave
    sample_rate: int
    bits: int
    original: tuple[str, bytes] | None = None


class AudioReader:
    """Keeps its last ffmpeg decode, so that neighbouring spans of one recording share it."""

    def __init__(self, scratch: Path, max_seconds: float) -> None:
        self._decoded = scratch / "decoded.w64"
        self._decoded_from: Path | None = None
        self._max_seconds = max_seconds

    def read(self, path: Path, start: float | None = None, end: float | None = None) -> Clip:
        try:
            if path.stat().st_size == 0:
                raise AudioError("the file has no bytes", "empty")
            clip = self._read(path, start, end)
        except FileNotFoundError:
            raise AudioError("no such file", "missing") from None
        except OSError as error:
            raise AudioError(error.strerror or first_line(error)) from error
        except soundfile.LibsndfileError as error:
            raise AudioError(f"the file is damaged: {error.error_string}") from error
        if not len(clip.wave):
            raise AudioError("the audio has no samples", "empty")
        if not np.isfinite(clip.wave).all():
            raise AudioError("the audio holds NaN or infinite samples")
        return clip

    def _read(self, path: Path, start: float | None, end: float | None) -> Clip:
        whole = start is None and end is None
        try:
            audio = soundfile.SoundFile(bytes(path))
        except (soundfile.LibsndfileError, TypeError):  # TypeError is for a name that ends in .raw.
            return self._read_with_ffmpeg(path, start, end)
        with audio:
            if audio.subtype in _EXACT_SUBTYPES and audio.frames < _UNKNOWN_LENGTH:
                if pcm_is_cut_short(audio):
                    raise AudioError("the file is shorter than its header says")
                wave = self._read_span(audio, start, end)
                original = ("flac", path.read_bytes()) if whole and audio.format == "FLAC" else None
                return Clip(wave, audio.samplerate, 16 if _EXACT_SUBTYPES[audio.subtype] else 24, original)
            format = _LOSSY_SUBTYPES.get(audio.subtype) if audio.format in ("MP3", "OGG") else None
        if format and whole:
            return self._read_lossy(path, format)
        return self._read_with_ffmpeg(path, start, end)

    def _read_lossy(self, path: Path, format: str) -> Clip:
        data = path.read_bytes()
        complete = mp3_states_its_length(data) if format == "mp3" else ogg_has_one_stream(data)
        with soundfile.SoundFile(io.BytesIO(data)) as audio:
            limit = int(self._max_seconds * audio.samplerate) + 1
            clip = Clip(read_mono(audio, min(audio.frames, limit)), audio.samplerate, 16, (format, data))
            self._check_length(len(clip.wave), audio.samplerate)
            if complete and len(clip.wave) == audio.frames:
                return clip
        second = self._read_with_ffmpeg(path, None, None)
        agree = second.sample_rate == clip.sample_rate and len(clip.wave) >= len(second.wave) - _MP3_SLACK
        return clip if format == "mp3" and agree else second

    def _read_with_ffmpeg(self, path: Path, start: float | None, end: float | None) -> Clip:
        whole = start is None and end is None
        if whole or self._decoded_from != path:
            self._decoded_from = None
            transcode(path, self._decoded, self._max_seconds + 1 if whole else None)
            self._decoded_from = None if whole else path
        with soundfile.SoundFile(self._decoded) as audio:
            wave = self._read_span(audio, start, end)
            # The source's depth is lost by now. 24 bits keep a lossless one whole.
            return Clip(wave, audio.samplerate, 16 if _is_lossy(path) else 24)

    def _read_span(self, audio: soundfile.SoundFile, start: float | None, end: float | None) -> Wave:
        rate = audio.samplerate
        first = round((start or 0) * rate)
        last = audio.frames if end is None else round(end * rate)
        if last > audio.frames + _OVERHANG_SECONDS * rate or (first and first >= audio.frames):
            raise AudioError(f"the span lies past the audio's end at {audio.frames / rate:.2f} s", "bad span")
        frames = min(last, audio.frames) - first
        self._check_length(frames, rate)
        if first:
            audio.seek(first)
        wave = read_mono(audio, frames)
        if len(wave) < frames:
            raise AudioError(f"only {len(wave)} of its {frames} samples can be decoded")
        return wave

    def _check_length(self, frames: int, rate: int) -> None:
        if frames > self._max_seconds * rate:
            raise AudioError(f"longer than --max-seconds, which is {self._max_seconds:g}", "too long")


def _is_lossy(path: Path) -> bool:
    return path.suffix.lower() in (".mp3", ".ogg", ".opus", ".aac", ".amr", ".webm")
