"""MP4's outer boxes. ffmpeg reads only the first of two files, and takes a cut between samples for the end."""

from shardwriter.audio.containers.findings import CUT_SHORT, JOINED, Data, Findings
from shardwriter.errors import AudioError


def survey_mp4(data: Data, start: int, needs_end: bool) -> Findings:
    names: list[bytes] = []
    while start + 8 <= len(data) and (name := data[start + 4 : start + 8]).isalnum():
        size = int.from_bytes(data[start : start + 4])
        size = int.from_bytes(data[start + 8 : start + 16]) if size == 1 else size or len(data) - start
        start += max(size, 8)
        if start > len(data) and name in (b"mdat", b"moof", b"moov"):
            raise AudioError(CUT_SHORT)
        names.append(name)
    if names.count(b"ftyp") > 1 and names.count(b"moov") > 1:
        raise AudioError(JOINED)
    if names[-1:] == [b"moof"]:
        raise AudioError(CUT_SHORT)
    return Findings()
