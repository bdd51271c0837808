"""The tags that programs put before and after the sound of any file: ID3, APE and Lyrics3."""

from shardwriter.audio.containers.findings import Data

_ID3V1_BYTES, _ENHANCED_ID3V1_BYTES, _APE_FOOTER_BYTES = 128, 227, 32


def skip_tags(data: Data | memoryview, start: int) -> int:
    """Where the tags that begin at `start` end."""
    while True:
        head = data[start : start + _APE_FOOTER_BYTES]
        if len(head) >= 10 and head[:3] == b"ID3" and head[3] < 5 and max(head[6:10]) < 128:
            size = sum(byte << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=True))
            start += 10 + size + 10 * bool(head[5] & 16)
        elif head[:3] == b"TAG":
            start += _ID3V1_BYTES
        elif len(head) == _APE_FOOTER_BYTES and head[:8] == b"APETAGEX" and head[23] & 32:
            start += _APE_FOOTER_BYTES + int.from_bytes(head[12:16], "little")
        else:
            return min(start, len(data))


def end_before_tags(data: Data) -> int:
    """Where the tags at the file's end begin."""
    end = len(data)
    while True:
        tail = data[max(end - _ENHANCED_ID3V1_BYTES, 0) : end]
        footer = tail[-_APE_FOOTER_BYTES:]
        if len(footer) == _APE_FOOTER_BYTES and footer[:8] == b"APETAGEX":
            size = int.from_bytes(footer[12:16], "little") + _APE_FOOTER_BYTES * (footer[23] >> 7)
        elif tail[-9:] == b"LYRICS200" and tail[-15:-9].isdigit():
            size = int(tail[-15:-9]) + 15
        elif tail[-_ID3V1_BYTES:][:3] == b"TAG":
            size = _ID3V1_BYTES
        else:
            size = _ENHANCED_ID3V1_BYTES * (tail[:4] == b"TAG+")
        if not 0 < size <= end:
            return end
        end -= size
