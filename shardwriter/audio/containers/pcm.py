"""WAV, RF64, Wave64, AIFF, CAF, AU and SPHERE, whose headers state a size that decoders stop at."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from shardwriter.audio.containers.findings import CUT_SHORT, JOINED, Data, Findings
from shardwriter.audio.containers.tags import end_before_tags, skip_tags
from shardwriter.errors import AudioError

# Some writers miscount by a header's length.
_MISCOUNT_BYTES = 1024
_STALE = (
    "its header covers only {} of its {} bytes, as when a recorder is stopped before it finishes the file. "
    "Write it anew; for a WAV, `ffmpeg -ignore_length 1 -i` reads all of it"
)
_NAME = re.compile(rb"[A-Za-z0-9_(\xa9][ -~]{3}")
_EXTENSIBLE_FLOATS = re.compile(rb"\xfe\xff.{22}\x03\x00", re.DOTALL)
_UNCLOSED_WAV = b"RIFF\x08\0\0\0"
_TAG_NAMES = (b"LIST", b"id3 ", b"ID3 ")


@dataclass(frozen=True)
class _Chunks:
    """How a format lays out its chunks. `counted` is how much of a chunk's own header its size includes."""

    first: int
    order: Literal["little", "big"]
    sound: bytes = b"data"
    name_bytes: int = 4
    size_bytes: int = 4
    alignment: int = 2
    counted: int = 0

    def walk(self, data: Data, start: int) -> Iterator[tuple[bytes, int, int]]:
        """Each chunk's name, and the start and size of its body."""
        while (body := start + self.name_bytes + self.size_bytes) <= len(data):
            size = max(int.from_bytes(data[body - self.size_bytes : body], self.order) - self.counted, 0)
            yield data[start : start + 4], body, size
            start = body + size + -size % self.alignment


_RIFF = _Chunks(12, "little")
CHUNKED = {
    b"RIFF": _RIFF,
    b"RF64": _RIFF,
    b"BW64": _RIFF,
    b"RIFX": replace(_RIFF, order="big"),
    b"FORM": _Chunks(12, "big", b"SSND"),
    b"caff": _Chunks(8, "big", size_bytes=8, alignment=1),
    b"riff": _Chunks(40, "little", name_bytes=16, size_bytes=8, alignment=8, counted=24),
}


def survey_chunks(data: Data, start: int, needs_end: bool) -> Findings:
    magic = data[start : start + 4]
    chunks, large, is_misread = CHUNKED[magic], None, False
    for name, body, size in chunks.walk(data, start + chunks.first):
        if name == b"ds64":
            large = int.from_bytes(data[body + 8 : body + 16], "little")
        is_misread |= name == b"fmt " and bool(_EXTENSIBLE_FLOATS.match(data, body))
        if name == chunks.sound:
            _check_size(data, magic, body, size if large is None else large, chunks)
            return _wave64(data, body + size if size else len(data), is_misread) if magic == b"riff" else Findings()
        if not _NAME.fullmatch(name):
            break
        if name == b"LIST" and data[body : body + 4] == b"movi" and _overruns(data, body, size):  # An AVI's sound.
            raise AudioError(CUT_SHORT)
    return Findings()


def survey_au(data: Data, start: int, needs_end: bool) -> Findings:
    magic = data[start : start + 4]
    order: Literal["little", "big"] = "big" if magic == b".snd" else "little"
    body, size = (int.from_bytes(data[start + place : start + place + 4], order) for place in (4, 8))
    _check_size(data, magic, start + body, size, None)
    return Findings()


def survey_sphere(data: Data, start: int, needs_end: bool) -> Findings:
    """Decoders read to the end of the file, whatever count it states."""
    header = data[start : start + 1024]
    stated = {name: int(value) for name, value in re.findall(rb"(\w+) -i (\d{1,18})", header)}
    count, rate = stated.get(b"sample_count", 0), stated.get(b"sample_rate", 0)
    if b"embedded-" in header:
        return Findings(count / rate if rate else 0)
    end = start + len(header) + count * stated.get(b"channel_count", 1) * stated.get(b"sample_n_bytes", 1)
    if _overruns(data, 0, end):
        raise AudioError(CUT_SHORT)
    if data[end : end + 7] == b"NIST_1A":
        raise AudioError(JOINED)
    return Findings()


def _wave64(data: Data, end: int, is_misread: bool) -> Findings:
    """soundfile takes an extensible header's floats for integers, and plays the chunks that follow the sound."""
    has_more = end + -end % 8 < len(data)
    return Findings(0, is_misread or has_more, (slice(0, end),) if has_more else ())


def _check_size(data: Data, magic: bytes, body: int, size: int, chunks: _Chunks | None) -> None:
    if _overruns(data, body, size):
        raise AudioError(CUT_SHORT)
    end = body + size
    # In these, decoders take a size of 0 for unknown, and give all or nothing.
    if end >= len(data) or (size == 0 and (magic in (b"FORM", b"riff", b".snd") or data[:8] == _UNCLOSED_WAV)):
        return
    ends = {end, end + -size % chunks.alignment} if chunks else {end}  # Not every writer pads a chunk.
    if any(data[place : place + 4] == magic for place in ends):
        raise AudioError(JOINED)
    if not any(_holds_no_sound(data, place, magic, chunks) for place in ends):
        raise AudioError(_STALE.format(end, len(data)))


def _overruns(data: Data, body: int, size: int) -> bool:
    """A program that writes to a pipe states about the largest signed or unsigned size, since it can't know."""
    is_placeholder = any(abs(2**bits - size) <= 2**24 for bits in (31, 32)) or size >= 2**62
    return body + size > len(data) + _MISCOUNT_BYTES and not is_placeholder


def _holds_no_sound(data: Data, start: int, magic: bytes, chunks: _Chunks | None) -> bool:
    """Whether there are only chunks, tags and padding from `start` on."""
    for name, body, size in chunks.walk(data, start) if chunks else ():
        assert chunks is not None
        if name == magic:
            raise AudioError(JOINED)
        if name in _TAG_NAMES and body + size > len(data):
            return True
        if name == chunks.sound or not _NAME.fullmatch(name) or body + size > len(data):
            break
        start = body + size + -size % chunks.alignment
        if size % chunks.alignment and _NAME.fullmatch(data[body + size : body + size + 4]):
            return _holds_no_sound(data, body + size, magic, replace(chunks, alignment=1))
    start, end = skip_tags(data, start), end_before_tags(data)
    return end - start <= _MISCOUNT_BYTES or not re.compile(rb"[^\0]").search(data, start, end)
