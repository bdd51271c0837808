"""SubRip and WebVTT files. pysubs2 takes any line that it doesn't know for text, so the lines are checked first."""

import re
from dataclasses import replace

from pysubs2 import SSAFile

from shardwriter.corpora.subtitles.cue import SENTENCE_END, Cue, Fault, Track, Word
from shardwriter.corpora.subtitles.markup import plain
from shardwriter.corpora.subtitles.rolling import unrolled
from shardwriter.errors import CorpusError

_FULL_TIME = r"[0-9]{1,2}:[0-5]?[0-9]:[0-5]?[0-9][.,][0-9]{1,3}"
_VTT_TIME = r"(?:[0-9]{1,3}:)?[0-5][0-9]:[0-5][0-9]\.[0-9]{3}"
# In a SubRip file, as people write them, and in a WebVTT file that leaves out the hours.
_TIMES = {
    form: re.compile(rf"{time}\s*-+>\s*{time}(?:\s.*)?") for form, time in (("srt", _FULL_TIME), ("vtt", _VTT_TIME))
}
_LIKE_TIMES = re.compile(
    r"-?\d+:\d+[\d:.,]*\s*[-–—]+\s*>|[\d:.,]{8,}\W+\d+:\d+:\d|.*-->\s*\d+:\d|(\d\d:){1,2}\d\d[.,]\d"
)
_ASIDE = re.compile(r"(?:NOTE|STYLE|REGION|WEBVTT)(?:\s|$)")
_CUE_START = re.compile(r"[\d:.]+(?:\n|$)")
_STAMP = re.compile(r"<(?:([0-9]{1,3}):)?([0-9]{2}):([0-9]{2})\.([0-9]{3})>")
_MARK = re.compile(r"<t([0-9]+)>")
# A stamp says when a word starts, and its cue may stay up through the pause after it.
_WORD_SECONDS, _SECONDS_PER_LETTER = 1.0, 0.1


def read_captions(text: str, name: str) -> Track:
    lines = [line.strip("\ufeff\x1a").strip() for line in text.split("\n")]
    timed = [at for at, line in enumerate(lines) if _LIKE_TIMES.match(line)]
    form = _form(lines, timed, name)
    events = SSAFile.from_string(_bare(lines, timed, name), format_=form, keep_html_tags=True)
    if len(events) != len(timed):
        raise CorpusError(f"{name} has {len(timed):,} cues, and times within their texts. Take those out.")
    cues = [
        Cue(event.start / 1000, event.end / 1000, event.text.replace(r"\N", "\n").strip(), f"{name}:{at + 1}")
        for at, event in zip(timed, events, strict=True)
    ]
    if lines[-1] and _stops_short(cues):
        detail = "the file ends within this sentence, as if cut short. Fetch it again, or end its last line"
        cues[-1] = replace(cues[-1], fault=Fault("unreadable transcript", detail))
    return Track(list(map(_with_words, unrolled(sorted(cues, key=lambda cue: cue.start)))))


def _form(lines: list[str], timed: list[int], name: str) -> str:
    """By the times, since files are renamed from one ending to the other."""
    if not timed and any(lines) and not any(map(_ASIDE.match, lines)):
        raise CorpusError(f"{name} has no cues with times. If it is a plain transcript, save it as .txt.")
    odd = {form: [at for at in timed if not times.fullmatch(lines[at])] for form, times in _TIMES.items()}
    form = min(odd, key=lambda form: len(odd[form]))
    if odd[form]:
        raise CorpusError(
            f"{name}:{odd[form][0] + 1} has the times {lines[odd[form][0]][:80]!r}, which are damaged or cut short. "
            "Write them as the other cues have them, or fetch the file again."
        )
    return form


def _bare(lines: list[str], timed: list[int], name: str) -> str:
    """Only the times and texts, each followed by the one number that pysubs2 takes off a text's end."""
    is_vtt = name.lower().endswith(".vtt") or any(line.startswith("WEBVTT") for line in lines[:5])
    cues = []
    for at, following in zip(timed, [*timed[1:], len(lines)], strict=False):
        own = lines[at:following] if following == len(lines) else _less_label(lines[at:following], is_vtt)
        first, *later = re.split(r"\n\n+", "\n".join(own).strip())
        later = [block for block in later if not (is_vtt and _ASIDE.match(block))]
        # A number by itself starts a cue, whose times are then lost.
        if any(map(_CUE_START.match, later if "\n" in first else later[1:])):
            raise CorpusError(
                f"{name}:{at + 1}: the cue after this one has no times. Mend it, or fetch the file again."
            )
        cues.append(_STAMP.sub(_as_mark, "\n".join([first, *later, "", "0", ""])))
    return "".join(cues)


def _less_label(lines: list[str], is_vtt: bool) -> list[str]:
    """A cue's lines, without the next cue's number or name."""
    last = max(at for at, line in enumerate(lines) if line)
    stands_alone = not lines[last - 1]
    if last == len(lines) - 1:
        is_label = lines[last].isdecimal() or (is_vtt and stands_alone)
    else:  # Some files have an empty line after every line.
        is_label = lines[last].isdecimal() and stands_alone and any(lines[1:last])
    return lines[:last] if last and is_label else lines


def _as_mark(stamp: re.Match[str]) -> str:
    """pysubs2 would take a line with two stamps for a cue's times."""
    hours, minutes, seconds, milliseconds = (int(part or 0) for part in stamp.groups())
    return f"<t{((hours * 60 + minutes) * 60 + seconds) * 1000 + milliseconds}>"


def _stops_short(cues: list[Cue]) -> bool:
    ends = [bool(SENTENCE_END.search(plain(cue.text).strip())) for cue in cues]
    return any(ends) and not ends[-1] and plain(cues[-1].text).strip()[-1:] not in "])♪"


def _with_words(cue: Cue) -> Cue:
    pieces = _MARK.split(cue.text)
    if len(pieces) == 1:
        return cue
    times = [cue.start, *(int(mark) / 1000 for mark in pieces[1::2]), cue.end]
    words = [
        Word(start, min(end, round(start + _WORD_SECONDS + _SECONDS_PER_LETTER * len(text), 3)), text)
        for start, end, text in zip(times, times[1:], map(plain, pieces[::2]), strict=False)
    ]
    return replace(cue, words=words)
