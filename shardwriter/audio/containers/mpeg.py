"""mp3 and raw AAC: frames that each give their own size. Decoders pass over whatever lies between them."""

import re
from functools import lru_cache
from typing import NamedTuple

from shardwriter.audio.containers.findings import CUT_SHORT, DAMAGED, Data, Findings
from shardwriter.audio.containers.scanning import let_go
from shardwriter.audio.containers.tags import end_before_tags, skip_tags
from shardwriter.errors import AudioError

_SYNC = re.compile(rb"\xff(?=[\xe2-\xfd])")
_FRAMES_IN_A_RUN = 4
_JUNK_BYTES = 2048
_MP3_RATES = (44_100, 48_000, 32_000)
_AAC_RATES = (96_000, 88_200, 64_000, 48_000, 44_100, 32_000, 24_000, 22_050, 16_000, 12_000, 11_025, 8000, 7350)
_MPEG_2_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_MPEG_1_KILOBITS = {
    2: (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    3: (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
}


class _Frame(NamedTuple):
    size: int
    samples: int
    rate: int


class _Lengths(NamedTuple):
    """What a Xing or VBRI frame counts: the frames after it, all bytes, and the most samples that a decoder drops."""

    frames: int
    size: int
    dropped: int


def first_frame(data: Data, start: int) -> int | None:
    """`start` is where the file's tags end, if it has any."""
    first = _first_sound(data, start)
    if start and not _frame_at(data, first):  # Taggers miscount.
        first = _find_run(data, first, len(data), first + _JUNK_BYTES)
    return first if _frame_at(data, first) else None


def survey_frames(data: Data, start: int, needs_end: bool) -> Findings:
    end, frame = end_before_tags(data), _frame_at(data, start)
    if frame is None or start >= end:
        return Findings()
    # A decoder may keep back a frame.
    parts, seconds = [], -frame.samples / frame.rate
    while start < end:
        stop, more, is_counted = _walk(data, start, end, needs_end)
        parts.append(slice(start, stop))
        seconds += more
        after_tags = skip_tags(data, stop)
        start = _find_run(data, after_tags, end, end)
        # Padding may follow a tag. Straight after a frame, it is where frames were.
        if start < end and (after_tags == stop or _first_sound(data, after_tags) != start):
            raise AudioError(DAMAGED)
    if needs_end and not is_counted and (_frame_at(data, stop) or end - after_tags > _JUNK_BYTES):
        raise AudioError(CUT_SHORT)
    is_plain = len(parts) == 1 and stop == len(data)
    return Findings(seconds, len(parts) > 1, () if is_plain else tuple(parts))


def _walk(data: Data, start: int, end: int, needs_end: bool) -> tuple[int, float, bool]:
    """Where a run of frames stops, the seconds that it decodes to, and whether a header says that it ends there."""
    seconds, owed, stated_end = 0.0, 0, None
    while (frame := _frame_at(data, start)) and start + frame.size <= end:
        if not owed and (header := _length_header(data, start)):
            owed, stated_end = header.frames or -1, start + header.size
            seconds -= header.dropped / frame.rate
        else:
            owed -= 1
            seconds += frame.samples / frame.rate
        let_go(data, start, start + frame.size)
        start += frame.size
    # Some encoders count the header's own frame.
    if owed > 1 or (owed == 1 and frame):
        if _find_run(data, start, end, end) < end:
            raise AudioError(DAMAGED)
        # With no cut frame to show where, the missing ones may have been anywhere.
        if needs_end or not frame:
            raise AudioError(CUT_SHORT)
    if owed < -2 and stated_end == start:  # ffmpeg would cut the padding out of the middle.
        raise AudioError("its length header counts too few frames. `ffmpeg -i IN -c copy OUT` writes a new one")
    return start, seconds, stated_end is not None and owed >= 0


def _length_header(data: Data, start: int) -> _Lengths | None:
    head = data[start : start + 200]
    if head[36:40] == b"VBRI":
        return _Lengths(int.from_bytes(head[50:54]), int.from_bytes(head[46:50]), 1152)
    place = next((place for place in (13, 21, 36) if head[place : place + 4] in (b"Xing", b"Info")), None)
    if place is None:
        return None
    flags = int.from_bytes(head[place + 4 : place + 8])
    encoder = place + 8 + sum(size for bit, size in enumerate((4, 4, 100, 4)) if flags >> bit & 1)
    delay, padding = divmod(int.from_bytes(head[encoder + 21 : encoder + 24]), 4096)
    frames, size = (int.from_bytes(head[place + offset : place + offset + 4]) for offset in (8, 12))
    return _Lengths(frames * (flags & 1), size * (flags & 3 == 3 and frames > 0), delay + max(padding, 529))


def _first_sound(data: Data, start: int) -> int:
    found = re.compile(rb"[^\0]").search(data, start)
    return found.start() if found else len(data)


def _find_run(data: Data, start: int, end: int, last: int) -> int:
    """The first place up to `last` from which frames follow each other, or else `end`."""
    for found in _SYNC.finditer(data, start, min(last, end)):
        place = found.start()
        rates: list[int] = []
        while len(rates) < _FRAMES_IN_A_RUN and (frame := _frame_at(data, place)):
            place += frame.size
            rates.append(frame.rate)
        if len(set(rates)) == 1 and (len(rates) == _FRAMES_IN_A_RUN or place == end):
            return found.start()
    return end


def _frame_at(data: Data, start: int) -> _Frame | None:
    head = data[start : start + 7]
    if len(head) < 7 or head[0] != 255:
        return None
    if head[1] & 0xF6 != 0xF0:
        return _mp3_frame(head[1], head[2])
    size, rate_code = int.from_bytes(head[3:6]) >> 5 & 0x1FFF, head[2] >> 2 & 15
    return _Frame(size, 1024, _AAC_RATES[rate_code]) if size > 7 and rate_code < len(_AAC_RATES) else None


@lru_cache(maxsize=1024)
def _mp3_frame(second: int, third: int) -> _Frame | None:
    version, layer, bitrate_code, rate_code = second >> 3 & 3, 4 - (second >> 1 & 3), third >> 4, third >> 2 & 3
    if second < 0xE0 or version == 1 or layer not in (2, 3) or bitrate_code in (0, 15) or rate_code == 3:
        return None
    kilobits = (_MPEG_1_KILOBITS[layer] if version == 3 else _MPEG_2_KILOBITS)[bitrate_code - 1]
    rate, samples = _MP3_RATES[rate_code] // (4, 0, 2, 1)[version], 1152 if version == 3 or layer == 2 else 576
    return _Frame(125 * samples * kilobits // rate + (third >> 1 & 1), samples, rate)
