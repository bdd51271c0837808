"""Joining cues, or single words, into sentences of a useful length."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from shardwriter.corpora.subtitles.cue import LONGEST_GAP, SENTENCE_END, Cue, joined

# In captions with no punctuation, this ends a sentence.
_PAUSE_SECONDS = 0.5
# What the end of a clause is worth, against a pause, as a place to cut.
_CLAUSE_SECONDS = 0.3
_CLAUSE_END = re.compile(r"""[,;:—–，、；：،]['"”’»)）」』]*$""")
_ABBREVIATION = re.compile(r"(?:^|[\s.])(?:[A-HJ-Z]|Mrs?|Ms|Dr|Prof|St|Mt|Sra?|Mme|vs|Nr)\.$")


def sentences(cues: list[Cue], shortest: float, longest: float) -> Iterator[Cue]:
    """Those outside the limits are so because nothing can be joined to them, or because they can't be cut."""
    is_punctuated = sum(bool(SENTENCE_END.search(cue.text)) for cue in cues) * 100 > len(cues)
    for passage in _passages(cues):
        found = _sentences(passage, is_punctuated)
        fitted = [part for sentence in found for part in _cut(sentence, shortest, longest)]
        for group in _lengthened(fitted, shortest, longest):
            yield replace(group[0], end=max(cue.end for cue in group), text=joined(cue.text for cue in group))


def _passages(cues: Iterable[Cue]) -> Iterator[list[Cue]]:
    """What one person says without a long gap."""
    passage: list[Cue] = []
    for cue in cues:
        if passage and not _goes_on(passage[-1], cue):
            yield passage
            passage = []
        passage.append(cue)
    if passage:
        yield passage


def _goes_on(one: Cue, other: Cue) -> bool:
    stands_apart = other.follows_break or any(cue.is_mixed or cue.fault for cue in (one, other))
    return not stands_apart and one.speaker == other.speaker and other.start - one.end <= LONGEST_GAP


def _sentences(passage: list[Cue], is_punctuated: bool) -> Iterator[list[Cue]]:
    first = 0
    for at in range(1, len(passage)):
        one, other = passage[at - 1], passage[at]
        if _ends_sentence(one, other) if is_punctuated else other.start - one.end >= _PAUSE_SECONDS:
            yield passage[first:at]
            first = at
    yield passage[first:]


def _ends_sentence(one: Cue, other: Cue) -> bool:
    goes_on = other.text.lstrip(" .…")[:1].islower() or _ABBREVIATION.search(one.text)
    return bool(SENTENCE_END.search(one.text)) and not goes_on


def _cut(cues: list[Cue], shortest: float, longest: float) -> Iterator[list[Cue]]:
    """A sentence that is too long, at its best pauses."""
    first = 0

    def merit(at: int) -> tuple[bool, bool, float, int]:
        before, after = cues[at - 1].end - cues[first].start, cues[-1].end - cues[at].start
        is_clause = _CLAUSE_END.search(cues[at - 1].text) or SENTENCE_END.search(cues[at - 1].text)
        pause = cues[at].start - cues[at - 1].end + _CLAUSE_SECONDS * bool(is_clause)
        return min(before, after) >= shortest, before >= longest / 4, round(pause, 2), at

    while first < len(cues) - 1 and cues[-1].end - cues[first].start > longest:
        last = first + 1
        while last < len(cues) - 1 and cues[last].end - cues[first].start <= longest:
            last += 1
        at = max(range(first + 1, last + 1), key=merit)
        yield cues[first:at]
        first = at
    yield cues[first:]


def _lengthened(groups: list[list[Cue]], shortest: float, longest: float) -> list[list[Cue]]:
    """A short sentence goes with the nearer of its neighbours that has room."""
    kept: list[list[Cue]] = []
    waiting: list[Cue] = []
    for group, following in zip(groups, [*groups[1:], None], strict=True):
        group, waiting = waiting + group, []
        start, end = group[0].start, group[-1].end
        gaps = {}
        if end - start < shortest:
            if kept and end - kept[-1][0].start <= longest:
                gaps["back"] = start - kept[-1][-1].end
            if following and following[-1].end - start <= longest:
                gaps["on"] = following[0].start - end
        way = min(gaps, key=gaps.__getitem__, default=None)
        if way == "back":
            kept[-1] = kept[-1] + group
        elif way == "on":
            waiting = group
        else:
            kept.append(group)
    return kept
