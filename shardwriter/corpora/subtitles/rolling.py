"""Captions that show the same words in several cues. One cue proves nothing, since speech repeats too."""

from dataclasses import replace
from itertools import pairwise

from shardwriter.corpora.subtitles.cue import Cue, letters_of
from shardwriter.corpora.subtitles.markup import plain

# YouTube shows each finished line once more, for 10 ms.
_FLASH_SECONDS = 0.05
_TOUCHING_SECONDS = 0.1


def unrolled(cues: list[Cue]) -> list[Cue]:
    """Each word once, in the cue in which it is said. The cues are sorted."""
    return _without_growth(_without_carried_lines(_without_highlights(cues)))


def _without_highlights(cues: list[Cue]) -> list[Cue]:
    """Whisper's --highlight_words repeats a cue for each of its words, and underlines that word."""
    kept: list[Cue] = []
    reached = -1
    for cue in cues:
        at = cue.text.find("<u>")
        is_same = kept and _touch(kept[-1], cue) and plain(kept[-1].text) == plain(cue.text)
        if is_same and (at > reached or at < 0 <= reached):
            kept[-1], reached = replace(kept[-1], end=cue.end), max(at, reached)
        else:
            kept.append(cue)
            reached = at
    return kept


def _without_carried_lines(cues: list[Cue]) -> list[Cue]:
    """Rolling captions keep the last lines up while the next is said."""
    lines = [[line for line in cue.text.split("\n") if plain(line).strip()] for cue in cues]
    shown = [[" ".join(plain(line).split()) for line in own] for own in lines]
    carried = [0, *(_carried(*pair, _is_flash(cue)) for pair, cue in zip(pairwise(shown), cues[1:], strict=True))]
    rolled = sum(map(bool, carried))
    if rolled < 2 or rolled * 2 <= sum(len(own) > 1 for own in lines):
        return cues
    return [
        replace(cue, text="\n".join(own[count:]))
        for cue, own, count in zip(cues, lines, carried, strict=True)
        if own[count:]
    ]


def _carried(earlier: list[str], later: list[str], is_flash: bool) -> int:
    """How many of the later lines were up already. Any cue that lasts brings a new one."""
    most = min(len(earlier), len(later) - (not is_flash))
    return next((count for count in range(most, 0, -1) if earlier[-count:] == later[:count]), 0)


def _without_growth(cues: list[Cue]) -> list[Cue]:
    """Live captions may show a line again with each word that is added."""
    said = [letters_of(plain(cue.text)) for cue in cues]
    grows = [
        _touch(*pair) and bool(earlier) and later != earlier and later.startswith(earlier)
        for pair, (earlier, later) in zip(pairwise(cues), pairwise(said), strict=True)
    ]
    if sum(grows) < 3 or sum(grows) * 2 <= len(grows):
        return cues
    kept = cues[:1]
    for cue, has_grown in zip(cues[1:], grows, strict=True):
        kept.append(replace(cue, start=kept.pop().start) if has_grown else cue)
    return kept


def _is_flash(cue: Cue) -> bool:
    return cue.end - cue.start < _FLASH_SECONDS


def _touch(earlier: Cue, later: Cue) -> bool:
    return later.start - earlier.end < _TOUCHING_SECONDS
