"""Signs, in a file's own structure, that a decoder would give only part of it without saying so."""

from collections.abc import Callable

from shardwriter.audio.containers.findings import JOINED, Data, Findings
from shardwriter.audio.containers.flac import survey_flac
from shardwriter.audio.containers.mp4 import survey_mp4
from shardwriter.audio.containers.mpeg import first_frame, survey_frames
from shardwriter.audio.containers.ogg import survey_ogg
from shardwriter.audio.containers.pcm import CHUNKED, survey_au, survey_chunks, survey_sphere
from shardwriter.audio.containers.tags import end_before_tags, skip_tags
from shardwriter.errors import AudioError

_SURVEYS: dict[bytes, Callable[[Data, int, bool], Findings]] = dict.fromkeys(CHUNKED, survey_chunks) | {
    b".snd": survey_au,
    b"dns.": survey_au,
    b"NIST": survey_sphere,
    b"fLaC": survey_flac,
    b"OggS": survey_ogg,
}
# WMA, FLV, TTA and Monkey's Audio, of which ffmpeg reads the first of two files.
_READ_ONCE = (b"\x30\x26\xb2\x75", b"FLV\x01", b"TTA1", b"MAC ")
_SIGNATURE_BYTES = 12


def survey(data: Data, needs_end: bool = True) -> Findings:
    """Raises AudioError if sound is missing. Unless it `needs_end`, a stream may stop without a proper end."""
    start = skip_tags(data, 0)
    if data[start + 4 : start + 8] == b"ftyp":
        return survey_mp4(data, start, needs_end)
    signature = data[start : start + _SIGNATURE_BYTES]
    if signature[:4] in _SURVEYS:
        return _SURVEYS[signature[:4]](data, start, needs_end)
    if (first := first_frame(data, start)) is not None:
        return survey_frames(data, first, needs_end)
    if signature[:4] in _READ_ONCE and data.find(signature, start + 1) >= 0:
        raise AudioError(JOINED)
    end = end_before_tags(data)
    return Findings(parts=(slice(0, end),) if end < len(data) else ())
