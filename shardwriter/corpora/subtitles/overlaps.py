"""Cues that are up at the same time. A span must come with all the words that are said in it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from shardwriter.corpora.subtitles.cue import Cue, Fault, joined

# Less than this is only careless timing.
_SLACK_SECONDS = 0.25
_LONGEST_WORD = 30


def in_sequence(cues: list[list[Cue]], longest: float) -> Iterator[Cue]:
    """One piece after another. `cues` are sorted, each is given as its pieces, and those with no text go."""
    speech: list[list[Cue]] = []
    has_break = False
    for pieces in map(_checked, cues):
        first = pieces[0]
        if first.fault or not first.text:
            # Music under speech doesn't part it.
            has_break |= bool(first.fault) or not speech or first.start >= speech[-1][-1].end - _SLACK_SECONDS
            if first.fault:
                speech.append([replace(first, end=first.start)])
        elif not (speech and _showing(speech[-1]) == _showing(pieces)):
            speech.append([replace(first, follows_break=True), *pieces[1:]] if has_break else pieces)
            has_break = False
    for group in _groups(_without_lingering(speech)):
        yield from group[0] if len(group) == 1 else _together([piece for pieces in group for piece in pieces], longest)


def _checked(pieces: list[Cue]) -> list[Cue]:
    cue = pieces[0]
    # Whisper gives some words no time at all.
    if cue.text and (cue.start < 0 or cue.end < cue.start or (cue.end == cue.start and len(cue.text) > _LONGEST_WORD)):
        fault = Fault("bad span", f"its cue lasts from {cue.start:g} s to {cue.end:g} s. Mend its times")
        return [replace(cue, text=joined(piece.text for piece in pieces), fault=fault)]
    return pieces


def _showing(pieces: list[Cue]) -> object:
    """Equal for a cue that a file has twice."""
    return [(piece.start, piece.end, piece.text, piece.speaker) for piece in pieces]


def _without_lingering(cues: list[list[Cue]]) -> list[list[Cue]]:
    """In captions from YouTube's transcripts, each line stays up while the next is said."""
    pairs = [(one[-1], other[0]) for one, other in pairwise(cues)]
    lingers = [
        one.start < other.start < one.end and one.speaker is None and other.speaker is None for one, other in pairs
    ]
    if sum(lingers) < 3 or sum(lingers) * 2 <= len(pairs):
        return cues
    ended = [
        replace(one, end=other.start) if is_so else one for (one, other), is_so in zip(pairs, lingers, strict=True)
    ]
    return [*([*pieces[:-1], last] for pieces, last in zip(cues, ended, strict=False)), cues[-1]]


def _groups(cues: list[list[Cue]]) -> Iterator[list[list[Cue]]]:
    group: list[list[Cue]] = []
    end = 0.0
    for pieces in cues:
        if group and pieces[0].start >= end - _SLACK_SECONDS:
            yield group
            group = []
        end = max(end, pieces[-1].end) if group else pieces[-1].end
        group.append(pieces)
    if group:
        yield group


def _together(pieces: list[Cue], longest: float) -> list[Cue]:
    first, end = pieces[0], max(piece.end for piece in pieces)
    if end - first.start > longest or any(piece.fault for piece in pieces):
        detail = f"its cue overlaps others, from {first.place} on, for {end - first.start:.1f} s. Mend their times"
        by_place = {piece.place: piece for piece in pieces}
        return [replace(piece, fault=piece.fault or Fault("bad span", detail)) for piece in by_place.values()]
    is_one = first.speaker is not None and all(piece.speaker == first.speaker for piece in pieces)
    text = joined(piece.text for piece in pieces)
    return [replace(first, end=end, text=text, speaker=first.speaker if is_one else None, is_mixed=not is_one)]
