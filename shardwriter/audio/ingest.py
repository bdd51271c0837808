"""Reading a corpus's audio, in whatever format, into a wave."""

import io
import mmap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from shardwriter.audio.channels import mend_mix
from shardwriter.audio.containers import survey
from shardwriter.audio.containers.findings import Findings
from shardwriter.audio.decode import Wave, join, mean_of, read_pieces
from shardwriter.audio.ffmpeg import transcode
from shardwriter.errors import AudioError, first_line

# Subtypes in which a seek lands on the exact sample, and the bits that FLAC needs for each.
_EXACT_SUBTYPES = dict.fromkeys(("PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW"), 16) | dict.fromkeys(
    ("PCM_24", "PCM_32", "FLOAT", "DOUBLE"), 24
)
_LOSSY_SUBTYPES = {"MPEG_LAYER_III": "mp3", "VORBIS": "ogg", "OPUS": "opus"}
_LOSSY_ENDINGS = (".mp3", ".ogg", ".opus", ".aac", ".amr", ".webm")
_UNKNOWN_LENGTH = 2**62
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
    if (audio := _open(path)) is not None:
        with audio, suppress(AudioError, OSError):
            return _seeks_exactly(audio) and not _survey(path, needs_end=False).needs_ffmpeg
    return False


class AudioReader:
    """What soundfile can't read in full, ffmpeg decodes into the file `decoded`, at times from the file `copy`."""

    def __init__(self, decoded: Path, max_seconds: float, copy: Path | None = None) -> None:
        self._decoded, self._max_seconds, self._copy = decoded, max_seconds, copy or decoded.with_suffix(".copy")
        self._recording: Path | None = None

    def open_recording(self, path: Path) -> None:
        """Decode once for all the spans that will be read from this file."""
        with _file_errors(path):
            if not is_seekable(path):
                self._transcode(path, _survey(path, needs_end=False), None)
                self._recording = path

    def read(self, path: Path, start: float | None, end: float | None, channel: int | None) -> Clip:
        with _file_errors(path):
            clip = self._read(path, start, end, channel)
        if not len(clip.wave):
            raise AudioError("the audio has no samples", "empty")
        return clip

    def _read(self, path: Path, start: float | None, end: float | None, channel: int | None) -> Clip:
        if path != self._recording:
            findings = _survey(path, needs_end=end is None)
            if not findings.needs_ffmpeg and (clip := self._read_directly(path, findings, start, end, channel)):
                return clip
            self._transcode(path, findings, (start or 0) + self._max_seconds + 1)
        elif end is None:
            _survey(path, needs_end=True)
        with soundfile.SoundFile(self._decoded) as audio:
            # The source's depth is lost by now. 24 bits keep a lossless one whole.
            bits = 16 if path.suffix.lower() in _LOSSY_ENDINGS else 24
            return _mono_clip(self._read_span(audio, start, end, channel), audio.samplerate, bits)

    def _read_directly(
        self, path: Path, findings: Findings, start: float | None, end: float | None, channel: int | None
    ) -> Clip | None:
        """With soundfile, if it gives all of the sound, and a span at its exact place."""
        if (audio := _open(path)) is None:
            return None
        whole = start is None and end is None and (channel is None or (channel, audio.channels) == (0, 1))
        with audio:
            if _seeks_exactly(audio):
                samples = self._read_span(audio, start, end, channel)
                original = (audio.format.lower(), path.read_bytes()) if whole else None
                return _mono_clip(samples, audio.samplerate, _EXACT_SUBTYPES[audio.subtype], original)
            format = _LOSSY_SUBTYPES.get(audio.subtype) if audio.format in ("MP3", "OGG") else None
        if not (format and whole) or (format == "mp3" and not findings.seconds):
            return None
        data = path.read_bytes()
        if (audio := _open(data)) is None:  # As the loader opens it, with no name to go by.
            return None
        with audio:
            rate = audio.samplerate
            samples = join(list(read_pieces(audio, min(audio.frames, int(self._max_seconds * rate) + 1))))
            self._check_length(len(samples), rate)
            # For an mp3 with no length header, soundfile's count is a guess from the first frame.
            if len(samples) < (findings.seconds * rate if format == "mp3" else audio.frames):
                return None
        return _mono_clip(samples, rate, 16, (format, data))

    def _transcode(self, path: Path, findings: Findings, max_seconds: float | None) -> None:
        self._decoded.touch()  # From here on, a full disk may be at fault.
        if findings.parts:
            with path.open("rb") as source, self._copy.open("wb") as target:
                for part in findings.parts:
                    source.seek(part.start)
                    target.write(source.read(part.stop - part.start))
        transcode(self._copy if findings.parts else path, self._decoded, max_seconds, findings.seconds)

    def _read_span(
        self, audio: soundfile.SoundFile, start: float | None, end: float | None, channel: int | None
    ) -> Wave:
        """[T, C], where C is 1 if a `channel` is chosen."""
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
        samples = join([piece if channel is None else piece[:, [channel]] for piece in read_pieces(audio, frames)])
        if len(samples) < frames:
            raise AudioError(f"only {len(samples)} of its {frames} samples can be decoded")
        return samples

    def _check_length(self, frames: int, rate: int) -> None:
        if frames > self._max_seconds * rate:
            raise AudioError(f"longer than --max-seconds, which is {self._max_seconds:g}", "too long")


def _mono_clip(samples: Wave, rate: int, bits: int, original: tuple[str, bytes] | None = None) -> Clip:
    """The loader takes the mean of an original's channels, so one whose mean is wrong is not kept."""
    if not np.isfinite(samples).all():
        raise AudioError("the audio holds NaN or infinite samples")
    mended = mend_mix(samples, rate)
    return Clip(mean_of(samples), rate, bits, original) if mended is None else Clip(mended, rate, bits)


def _survey(path: Path, needs_end: bool) -> Findings:
    """Only a little of most files is looked at. Some file systems can't share a mapping."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ) as data:
        return survey(data, needs_end)


def _open(file: Path | bytes) -> soundfile.SoundFile | None:
    try:
        return soundfile.SoundFile(bytes(file) if isinstance(file, Path) else io.BytesIO(file))
    except (soundfile.LibsndfileError, TypeError, ValueError):  # TypeError is for a name that ends in .raw.
        return None


def _seeks_exactly(audio: soundfile.SoundFile) -> bool:
    return audio.subtype in _EXACT_SUBTYPES and 0 < audio.frames < _UNKNOWN_LENGTH


@contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    try:
        if not path.is_file():
            raise AudioError("no such file", "missing")
        if path.stat().st_size == 0:
            raise AudioError("the file has no bytes", "empty")
        yield
    except OSError as error:
        raise AudioError(error.strerror or first_line(error)) from error
    except soundfile.LibsndfileError as error:
        raise AudioError(f"the file is damaged: {error.error_string}") from error
