"""Ogg's pages (RFC 3533). Decoders pass over one that is damaged or missing."""

import zlib

from shardwriter.audio.containers.findings import CUT_SHORT, DAMAGED, Data, Findings
from shardwriter.audio.containers.scanning import let_go
from shardwriter.errors import AudioError

_HEADER_BYTES = 27
_FIRST, _LAST = 2, 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_UNENDED = (
    "the file is cut short, or was written with no end mark, as by `ffmpeg -f segment`. "
    "Fetch it again or, if it is whole, mend it with `ffmpeg -i IN -c copy OUT`"
)


def survey_ogg(data: Data, start: int, needs_end: bool) -> Findings:
    next_pages: dict[bytes, int] = {}
    streams, has_sound = 0, False
    while data[start : start + 4] == b"OggS":
        header = data[start : start + _HEADER_BYTES]
        table_end = start + _HEADER_BYTES + header[-1]
        end = table_end + sum(data[start + _HEADER_BYTES : table_end])
        if end > len(data):
            if needs_end:
                raise AudioError(CUT_SHORT)
            return Findings(parts=(slice(0, start),))
        flags, serial, number = header[5], header[14:18], int.from_bytes(header[18:22], "little")
        if _checksum(data[start:end]) != header[22:26] or (not flags & _FIRST and number != next_pages.get(serial)):
            raise AudioError(DAMAGED)
        if flags & _FIRST and has_sound and next_pages:
            raise AudioError(DAMAGED)  # A link of a chain begins, and the one before it hasn't ended.
        streams, has_sound, next_pages[serial] = streams + bool(flags & _FIRST), not flags & _FIRST, number + 1
        if flags & _LAST:
            del next_pages[serial]
        let_go(data, start, end)
        start = end
    if data.find(b"OggS\0", start) >= 0:
        raise AudioError(DAMAGED)
    if next_pages and needs_end:
        raise AudioError(_UNENDED)
    # Files joined end to end form a chain, of which soundfile reads the first link.
    return Findings(needs_ffmpeg=streams != 1)


def _checksum(page: bytes) -> bytes:
    """It is zlib's with the bits of each byte in the other order, and without zlib's two inversions."""
    blanked = page[:22] + bytes(4) + page[26:]
    return (zlib.crc32(blanked.translate(_MIRRORED), 0xFFFF_FFFF) ^ 0xFFFF_FFFF).to_bytes(4).translate(_MIRRORED)
