"""FLAC (RFC 9639). soundfile stops at the total in its header, and gives silence for a missing frame."""

import re

from shardwriter.audio.containers.findings import JOINED, Data, Findings
from shardwriter.audio.containers.scanning import places_of
from shardwriter.audio.containers.tags import end_before_tags
from shardwriter.errors import AudioError

_STREAM = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")
_BLOCK_SIZES = (0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << shift for shift in range(8)))
_RATE_BYTES = {12: 1, 13: 2, 14: 2}
_LONGEST_HEADER_BYTES = 16


def survey_flac(data: Data, start: int, needs_end: bool) -> Findings:
    if needs_end and any(places_of(_STREAM, data, start + 4)):
        raise AudioError(JOINED)
    facts, block_size = int.from_bytes(data[start + 18 : start + 26]), int.from_bytes(data[start + 10 : start + 12])
    rate, total = facts >> 44, facts & (2**36 - 1)
    end = end_before_tags(data)
    first, is_last = start + 4, False
    while not is_last and first < end:
        is_last = data[first] >= 128
        first += 4 + int.from_bytes(data[first + 1 : first + 4])
    # Bytes of sound can look like a frame's header. That costs only a slower decoder.
    last = _last_frames_end(data, first, end, block_size)
    is_true = total == last
    if is_true and needs_end and not data[first + 1] & 1:
        # There are far more frames where streams were joined under the first one's header.
        is_true = total - block_size <= _count_full_frames(data, first) * block_size < 1.5 * total + block_size
    # A stream that was cut out of a longer one may keep its frames' numbers.
    head = _read_header(data[first : first + _LONGEST_HEADER_BYTES].ljust(_LONGEST_HEADER_BYTES, b"\0"))
    least = total or (last if last and head and head[0] == 0 else 0)
    return Findings(least / rate if rate else 0, not is_true, (slice(start, end),) if end < len(data) else ())


def _count_full_frames(data: Data, first: int) -> int:
    """Their headers differ from the first's only in the way that channels are coded."""
    fourths = bytes(channels << 4 | data[first + 3] & 15 for channels in range(11))
    header = re.compile(re.escape(data[first : first + 3]) + b"[%b]" % re.escape(fourths))
    return sum(1 for _ in places_of(header, data, first))


def _last_frames_end(data: Data, first: int, end: int, block_size: int) -> int | None:
    model = data[first : first + 4]
    while len(model) == 4 and (end := data.rfind(model[:2], first, end)) >= 0:
        header = data[end : end + _LONGEST_HEADER_BYTES].ljust(_LONGEST_HEADER_BYTES, b"\0")
        same_rate_and_depth = not (header[2] ^ model[2]) & 15 and not (header[3] ^ model[3]) & 15
        if same_rate_and_depth and (frame := _read_header(header)):
            number, size = frame
            return number * (1 if header[1] & 1 else block_size) + size
    return None


def _read_header(header: bytes) -> tuple[int, int] | None:
    """The frame's number and its count of samples, if its checksum holds."""
    ones = 8 - (header[4] ^ 255).bit_length()  # The number is coded as in UTF-8.
    number, place = header[4] & 127 >> ones, 4 + max(ones, 1)
    for byte in header[5:place]:
        number = number << 6 | byte & 63
    size_code = header[2] >> 4
    size_bytes = {6: 1, 7: 2}.get(size_code, 0)
    size = _BLOCK_SIZES[size_code] or int.from_bytes(header[place : place + size_bytes]) + 1
    checksum = 0
    for byte in header[: place + size_bytes + _RATE_BYTES.get(header[2] & 15, 0) + 1]:
        checksum ^= byte
        for _ in range(8):
            checksum = checksum << 1 ^ 0x107 * (checksum >> 7)
    return None if checksum else (number, size)
