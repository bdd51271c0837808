"""Reading a corpus's audio, in whatever format, into a wave."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from shardwriter.audio.containers import (
    mp3_states_its_length,
    ogg_has_one_stream,
    require_one_flac,
    require_one_wav,
    require_whole_pcm,
)
from shardwriter.audio.decode import Wave, read_mono
from shardwriter.audio.ffmpeg import transcode
from shardwriter.errors import AudioError, first_line

# Subtypes in which a seek lands on the exact sample, and the bits that FLAC needs for each.
_EXACT_SUBTYPES = dict.fromkeys(("PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW"), 16) | dict.fromkeys(
    ("PCM_24", "PCM_32", "FLOAT", "DOUBLE"), 24
)
_LOSSY_SUBTYPES = {"MPEG_LAYER_III": "mp3", "VORBIS": "ogg", "OPUS": "opus"}
_LOSSY_ENDINGS = (".mp3", ".ogg", ".opus", ".aac", ".amr", ".webm")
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
    gain: float = 1.0


def is_seekable(path: Path) -> bool:
    """Whether a span can be read without decoding what comes before it."""
    audio = _open(path)
    if audio is None:
        return False
    with audio:
        return _seeks_exactly(audio)


class AudioReader:
    """What soundfile can't read in full, ffmpeg decodes into the file `decoded`."""

    def __init__(self, decoded: Path, max_seconds: float) -> None:
        self._decoded, self._max_seconds = decoded, max_seconds
        self._recording: Path | None = None

    def open_recording(self, path: Path) -> None:
        """Decode once for all the spans that will be read from this file."""
        with _file_errors(path):
            if not is_seekable(path):
                transcode(path, self._decoded)
                self._recording = path

    def read(self, path: Path, start: float | None, end: float | None, channel: int | None) -> Clip:
        with _file_errors(path):
            clip = self._read(path, start, end, channel)
        if not len(clip.wave):
            raise AudioError("the audio has no samples", "empty")
        if not np.isfinite(clip.wave).all():
            raise AudioError("the audio holds NaN or infinite samples")
        return clip

    def _read(self, path: Path, start: float | None, end: float | None, channel: int | None) -> Clip:
        audio = None if path == self._recording else _open(path)
        if audio is None:
            return self._read_with_ffmpeg(path, start, end, channel)
        whole = start is None and end is None and (channel is None or (channel, audio.channels) == (0, 1))
        with audio:
            if _seeks_exactly(audio):
                require_whole_pcm(audio)
                wave = self._read_span(audio, start, end, channel)
                original = (audio.format.lower(), path.read_bytes()) if whole else None
                if original and audio.format == "FLAC":
                    require_one_flac(original[1])
                return Clip(wave, audio.samplerate, _EXACT_SUBTYPES[audio.subtype], original)
            format = _LOSSY_SUBTYPES.get(audio.subtype) if audio.format in ("MP3", "OGG") else None
        return self._read_lossy(path, format) if format and whole else self._read_with_ffmpeg(path, start, end, channel)

    def _read_lossy(self, path: Path, format: str) -> Clip:
        data = path.read_bytes()
        complete = mp3_states_its_length(data) if format == "mp3" else ogg_has_one_stream(data)
        with soundfile.SoundFile(io.BytesIO(data)) as audio:
            limit = int(self._max_seconds * audio.samplerate) + 1
            clip = Clip(read_mono(audio, min(audio.frames, limit)), audio.samplerate, 16, (format, data))
            self._check_length(len(clip.wave), audio.samplerate)
            if complete and len(clip.wave) == audio.frames:
                return clip
        second = self._read_with_ffmpeg(path, None, None, None)
        agree = second.sample_rate == clip.sample_rate and len(clip.wave) >= len(second.wave) - _MP3_SLACK
        return clip if format == "mp3" and agree else second

    def _read_with_ffmpeg(self, path: Path, start: float | None, end: float | None, channel: int | None) -> Clip:
        if path != self._recording:
            transcode(path, self._decoded, (start or 0) + self._max_seconds + 1)
        with soundfile.SoundFile(self._decoded) as audio:
            wave = self._read_span(audio, start, end, channel)
            # The source's depth is lost by now. 24 bits keep a lossless one whole.
            return Clip(wave, audio.samplerate, 16 if path.suffix.lower() in _LOSSY_ENDINGS else 24)

    def _read_span(
        self, audio: soundfile.SoundFile, start: float | None, end: float | None, channel: int | None
    ) -> Wave:
        rate = audio.samplerate
        first = round((start or 0) * rate)
        last = audio.frames if end is None else round(end * rate)
        if last > audio.frames + _OVERHANG_SECONDS * rate or (first and first >= audio.frames):
            raise AudioError(f"the span lies past the audio's end at {audio.frames / rate:.2f} s", "bad span")
        if (channel or 0) >= audio.channels:
            raise AudioError(f"it has no channel {channel}: its {audio.channels} count from 0", "no such channel")
        frames = min(last, audio.frames) - first
        self._check_length(frames, rate)
        if first:
            audio.seek(first)
        wave = read_mono(audio, frames, channel)
        if len(wave) < frames:
            raise AudioError(f"only {len(wave)} of its {frames} samples can be decoded")
        return wave

    def _check_length(self, frames: int, rate: int) -> None:
        if frames > self._max_seconds * rate:
            raise AudioError(f"longer than --max-seconds, which is {self._max_seconds:g}", "too long")


def _open(path: Path) -> soundfile.SoundFile | None:
    try:
        return soundfile.SoundFile(bytes(path))
    except (soundfile.LibsndfileError, TypeError, ValueError):  # TypeError is for a name that ends in .raw.
        return None


def _seeks_exactly(audio: soundfile.SoundFile) -> bool:
    return audio.subtype in _EXACT_SUBTYPES and audio.frames < _UNKNOWN_LENGTH


@contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    try:
        if not path.is_file():
            raise AudioError("no such file", "missing")
        if path.stat().st_size == 0:
            raise AudioError("the file has no bytes", "empty")
        require_one_wav(path)
        yield
    except OSError as error:
        raise AudioError(error.strerror or first_line(error)) from error
    except soundfile.LibsndfileError as error:
        raise AudioError(f"the file is damaged: {error.error_string}") from error
