"""Signs, in a file's own structure, that soundfile would stop before its end without saying so."""

import re

import soundfile

# A WAV written to a pipe declares a huge size in place of the one it couldn't know.
_PLACEHOLDER_SIZE = 0x7F00_0000


def mp3_states_its_length(data: bytes) -> bool:
    """Whether a Xing header covers the whole file. Without one, soundfile guesses from the first frame."""
    start = 0
    if data[:3] == b"ID3":
        start = 10 + sum(byte << shift for byte, shift in zip(data[6:10], (21, 14, 7, 0), strict=False))
    found = re.search(b"Xing|Info", data[start : start + 48])
    if not found:
        return False
    fields = data[start + found.end() : start + found.end() + 12]
    if len(fields) < 12 or fields[3] & 3 != 3:  # It must count both frames and bytes.
        return False
    end = start + int.from_bytes(fields[8:])
    return end == len(data) or data[end : end + 8].startswith((b"TAG", b"APETAGEX", b"LYRICS"))


def ogg_has_one_stream(data: bytes) -> bool:
    """Files joined end to end form a chain, of which soundfile reads the first link."""
    return data.count(b"OggS\x00\x02") == 1


def pcm_is_cut_short(audio: soundfile.SoundFile) -> bool:
    """Some writers miscount by a header's length, so a small shortfall is let through."""
    found = re.search(r"(?:data|SSND) *: (\d+) \(should be (\d+)\)", audio.extra_info)
    if not found:
        return False
    declared, present = int(found[1]), int(found[2])
    return present + 1024 < declared < _PLACEHOLDER_SIZE
