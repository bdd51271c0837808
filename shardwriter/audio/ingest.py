"""Reading a corpus's audio, in whatever format, into a wave."""

import io
import mmap
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from shardwriter.audio.channels import mend_mix
from shardwriter.audio.containers import survey
from shardwriter.audio.containers.findings import Findings
from shardwriter.audio.decode import Wave, join, mean_of, read_pieces
from shardwriter.audio.ffmpeg import piped_recording, transcode
from shardwriter.audio.recording import Recording
from shardwriter.errors import AudioError, first_line

# Subtypes in which a seek lands on the exact sample, and the bits that FLAC needs for each.
_EXACT_SUBTYPES = dict.fromkeys(("PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW"), 16) | dict.fromkeys(
    ("PCM_24", "PCM_32", "FLOAT", "DOUBLE"), 24
)
_LOSSY_SUBTYPES = {"MPEG_LAYER_III": "mp3", "VORBIS": "ogg", "OPUS": "opus"}
_LOSSY_ENDINGS = (".mp3", ".ogg", ".opus", ".aac", ".amr", ".webm")
_UNKNOWN_LENGTH = 2**62
_OVERHANG_SECONDS = 0.1
_COPIED_BYTES = 1 << 20


class Cut(NamedTuple):
    start: float | None
    end: float | None
    channel: int | None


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
    """What soundfile can't read in full, ffmpeg decodes into a pipe or the file `decoded`, at times from a `copy`."""

    def __init__(self, decoded: Path, max_seconds: float, copy: Path | None = None) -> None:
        self._decoded, self._max_seconds, self._copy = decoded, max_seconds, copy or decoded.with_suffix(".copy")

    def read(self, path: Path, start: float | None, end: float | None, channel: int | None) -> Clip:
        with _file_errors(path):
            return _not_empty(self._read(path, start, end, channel))

    def read_spans(self, path: Path, spans: Mapping[int, Cut]) -> Iterator[tuple[int, Clip | AudioError]]:
        """It decodes once for them all. If it raises AudioError, those that it has given are void."""
        if is_seekable(path):
            yield from ((number, _or_error(partial(self.read, path, *span))) for number, span in spans.items())
            return
        with _file_errors(path), self._piped(path, _survey(path, needs_end=False)) as recording:
            too_long = []
            for number, span in sorted(spans.items(), key=lambda pair: pair[1].start or 0):
                if span.end is not None and span.end - (span.start or 0) > self._max_seconds + 1:
                    too_long.append((number, span))  # Or past the end, which is still unknown.
                else:
                    yield number, self._cut(path, recording, span)
            deque(recording, maxlen=0)
            yield from ((number, self._cut(path, recording, span)) for number, span in too_long)

    def read_blocks(self, path: Path, channel: int | None) -> Iterator[Clip]:
        """All of a file of any length, as its spans are read, some seconds at a time."""
        with _file_errors(path), ExitStack() as stack:
            findings = _survey(path, needs_end=True)
            if not findings.needs_ffmpeg and is_seekable(path):
                recording = Recording.of(stack.enter_context(soundfile.SoundFile(bytes(path))))
            else:
                recording = stack.enter_context(self._piped(path, findings))
            _require_channel(channel, recording.channels)
            for block in recording:
                yield _mono_clip(_of_channel(block, channel), recording.sample_rate, _decoded_bits(path))
        if not recording.frames:
            raise AudioError("the audio has no samples", "empty")

    def _cut(self, path: Path, recording: Recording, span: Cut) -> Clip | AudioError:
        rate = recording.sample_rate
        first = round((span.start or 0) * rate)
        most = first + round((self._max_seconds + 2) * rate)
        samples = recording.take(first, most if span.end is None else min(round(span.end * rate), most))

        def clip() -> Clip:
            if span.end is None:
                _survey(path, needs_end=True)
            self._check_span(span, rate, recording.frames, recording.channels)
            return _not_empty(_mono_clip(_of_channel(samples, span.channel), rate, _decoded_bits(path)))

        return _or_error(clip)

    def _read(self, path: Path, start: float | None, end: float | None, channel: int | None) -> Clip:
        findings = _survey(path, needs_end=end is None)
        if not findings.needs_ffmpeg and (clip := self._read_directly(path, findings, start, end, channel)):
            return clip
        self._decoded.touch()  # From here on, a full disk may be at fault.
        limit = (start or 0) + self._max_seconds + 1
        transcode(self._only_sound(path, findings), self._decoded, limit, findings.seconds)
        with soundfile.SoundFile(self._decoded) as audio:
            return _mono_clip(self._read_span(audio, start, end, channel), audio.samplerate, _decoded_bits(path))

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

    def _piped(self, path: Path, findings: Findings) -> AbstractContextManager[Recording]:
        return piped_recording(self._only_sound(path, findings), findings.seconds)

    def _only_sound(self, path: Path, findings: Findings) -> Path:
        if not findings.parts:
            return path
        with path.open("rb") as source, self._copy.open("wb") as target:
            for part in findings.parts:
                source.seek(part.start)
                for start in range(part.start, part.stop, _COPIED_BYTES):
                    target.write(source.read(min(part.stop - start, _COPIED_BYTES)))
        return self._copy

    def _read_span(
        self, audio: soundfile.SoundFile, start: float | None, end: float | None, channel: int | None
    ) -> Wave:
        """[T, C], where C is 1 if a `channel` is chosen."""
        first, frames = self._check_span(Cut(start, end, channel), audio.samplerate, audio.frames, audio.channels)
        if first:
            audio.seek(first)
        samples = join([_of_channel(piece, channel) for piece in read_pieces(audio, frames)])
        if len(samples) < frames:
            raise AudioError(f"only {len(samples)} of its {frames} samples can be decoded")
        return samples

    def _check_span(self, span: Cut, rate: int, frames: int, channels: int) -> tuple[int, int]:
        """Its first frame and its length, in audio that has so many `frames`."""
        first = round((span.start or 0) * rate)
        last = frames if span.end is None else round(span.end * rate)
        if last > frames + _OVERHANG_SECONDS * rate or (first and first >= frames):
            raise AudioError(f"the span lies past the audio's end at {frames / rate:.2f} s", "bad span")
        _require_channel(span.channel, channels)
        self._check_length(min(last, frames) - first, rate)
        return first, min(last, frames) - first

    def _check_length(self, frames: int, rate: int) -> None:
        if frames > self._max_seconds * rate:
            way_out = "--segment cuts a recording that has no text at its pauses"
            raise AudioError(f"longer than --max-seconds, which is {self._max_seconds:g}. {way_out}", "too long")


def _or_error(read: Callable[[], Clip]) -> Clip | AudioError:
    try:
        return read()
    except AudioError as error:
        return error


def _not_empty(clip: Clip) -> Clip:
    if not len(clip.wave):
        raise AudioError("the audio has no samples", "empty")
    return clip


def _require_channel(channel: int | None, channels: int) -> None:
    if (channel or 0) >= channels:
        raise AudioError(f"it has no channel {channel}: its {channels} count from 0", "no such channel")


def _of_channel(samples: Wave, channel: int | None) -> Wave:
    return samples if channel is None else samples[:, [channel]]


def _decoded_bits(path: Path) -> int:
    """ffmpeg's floats don't show the source's depth. 24 bits keep a lossless one whole."""
    return 16 if path.suffix.lower() in _LOSSY_ENDINGS else 24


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
