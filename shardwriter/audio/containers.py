"""Signs, in a file's own structure, that a decoder would give only part of it without saying so."""

import re
from pathlib import Path

import soundfile

from shardwriter.errors import AudioError

# A WAV written to a pipe declares a huge size in place of the one it couldn't know.
_PLACEHOLDER_SIZE = 0x7F00_0000
# Some writers miscount by a header's length.
_MISCOUNT_BYTES = 1024
_ID3V1_BYTES = 128
_CUT_SHORT = "the file is shorter than its header says"
_JOINED = "it is several files joined end to end; join them with ffmpeg instead"


def mp3_states_its_length(data: bytes) -> bool:
    """Whether a Xing header covers the whole file. Without one, soundfile guesses from the first frame."""
    start = 0
    if data[:3] == b"ID3":
        start = 10 + sum(byte << shift for byte, shift in zip(data[6:10], (21, 14, 7, 0), strict=False))
    found = re.search(b"Xing|Info", data[start : start + 48])
    fields = data[start + found.end() : start + found.end() + 12] if found else b""
    if len(fields) < 12 or fields[3] & 3 != 3:  # It must count both frames and bytes.
        return False
    size = int.from_bytes(fields[8:])
    if size > len(data) + _MISCOUNT_BYTES:
        raise AudioError(_CUT_SHORT)
    tail = data[start + size :]
    return start + size <= len(data) and (not tail or (len(tail) == _ID3V1_BYTES and tail.startswith(b"TAG")))


def ogg_has_one_stream(data: bytes) -> bool:
    """Files joined end to end form a chain, of which soundfile reads the first link."""
    expected: dict[bytes, int] = {}
    start = streams = 0
    while data.startswith(b"OggS", start):
        header = data[start : start + 27]
        table_end = start + 27 + header[-1]
        start = table_end + sum(data[start + 27 : table_end])
        if start > len(data):
            raise AudioError("the file ends within a page")
        serial, number = header[14:18], int.from_bytes(header[18:22], "little")
        streams += bool(header[5] & 2)
        if not header[5] & 2 and number != expected.get(serial):
            raise AudioError("pages are missing from the file")
        expected[serial] = number + 1
    if data.find(b"OggS", start) >= 0:
        raise AudioError("the file is damaged between its pages")
    return streams == 1


def require_whole_pcm(audio: soundfile.SoundFile) -> None:
    if found := re.search(r"(?:data|SSND) *: (\d+) \(should be (\d+)\)", audio.extra_info):
        declared, present = int(found[1]), int(found[2])
        if present + _MISCOUNT_BYTES < declared < _PLACEHOLDER_SIZE:
            raise AudioError(_CUT_SHORT)


def require_one_wav(path: Path) -> None:
    with path.open("rb") as file:
        header = file.read(8)
        file.seek(8 + int.from_bytes(header[4:], "little"))
        if header.startswith(b"RIFF") and re.search(rb"RIFF....WAVE", file.read(13), re.DOTALL):
            raise AudioError(_JOINED)


def require_one_flac(data: bytes) -> None:
    if data.count(b"fLaC\x00\x00\x00\x22") + data.count(b"fLaC\x80\x00\x00\x22") > 1:
        raise AudioError(_JOINED)
