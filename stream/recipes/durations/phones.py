"""From an alignment and its transcript to tokens that follow one another without a gap."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from shardwriter.text.scripts import UNSPACED_LETTERS
from shardwriter.utterance import Alignment

SILENCE, NOISE = "[SILENCE]", "[NOISE]"
_MARKS = {
    "[COMMA]": ",،、",
    "[FULL STOP]": ".。।۔",
    "[QUESTION MARK]": "?؟",
    "[EXCLAMATION MARK]": "!",
    "[SEMICOLON]": ";؛",
}
_TOKEN_OF_MARK = {mark: token for token, marks in _MARKS.items() for mark in marks}
_SILENT_LABELS = ("", "sil", "sp")
_ARPABET = {consonant: consonant.lower() for consonant in "BDFKLMNPSTVWZ"} | dict(
    pair.split(":")
    for pair in (
        "AA:ɑ AE:æ AH:ʌ AO:ɔ AW:aʊ AY:aɪ EH:ɛ ER:ɜ˞ EY:eɪ IH:ɪ IY:i OW:oʊ OY:ɔɪ UH:ʊ UW:u "
        "CH:tʃ DH:ð G:ɡ HH:h JH:dʒ NG:ŋ R:ɹ SH:ʃ TH:θ Y:j ZH:ʒ"
    ).split()
)
PAUSES = (SILENCE, *_MARKS)
# Those that every run has, so that their ids never depend on the data.
FIXED_TOKENS = (*PAUSES, NOISE, *sorted(_ARPABET.values()))

# Scripts that have no spaces are compared character by character.
_WORD = re.compile(rf"([{UNSPACED_LETTERS}]|[^\W_{UNSPACED_LETTERS}]+)")
# A shorter gap inside a word is a slip of the hand or of rounding.
_LEAST_GAP = 0.001


class TimedTokens(NamedTuple):
    """Each of `symbols` but the first begins at its entry of `starts`, in seconds, and lasts until the next."""

    symbols: list[str]
    starts: list[float]


@lru_cache(4096)
def phone_symbol(label: str) -> str:
    label = label.strip()
    if label.lower() in _SILENT_LABELS:
        return SILENCE
    return NOISE if label.lower() == "spn" else _ARPABET.get(label.rstrip("012"), label)


def tokenize(alignment: Alignment, text: str | None) -> TimedTokens:
    """A silence, then each word's phones and a pause. The text decides only what the pauses are called."""
    words = sorted(word for word in alignment.words if word.label.strip().lower() not in _SILENT_LABELS)
    pauses = _pauses([word.label for word in words], text or "")
    symbols, starts = [SILENCE], []
    place, owner, until = 0, None, None
    for start, end, label in sorted(alignment.phones):
        if (symbol := phone_symbol(label)) == SILENCE:
            continue
        middle = (start + end) / 2
        while place < len(words) and words[place].end < middle:
            place += 1
        word = place if place < len(words) and words[place].start <= middle else None
        if until is not None and (word != owner or start - until > _LEAST_GAP):
            symbols.append(SILENCE if owner is None or word == owner else pauses[owner])
            starts.append(min(until, start))
        symbols.append(symbol)
        starts.append(start)
        owner, until = word, end
    if until is not None:
        symbols.append(SILENCE if owner is None else pauses[owner])
        starts.append(until)
    return TimedTokens(symbols, starts)


def _pauses(words: Sequence[str], text: str) -> list[str]:
    """The token after each aligned word. An aligner spells numbers out and replaces unknown words, so the two
    sequences are matched, and a mark after something that differs goes after whatever took its place."""
    pauses = [SILENCE] * len(words)
    parts = _WORD.split(_folded(text))
    written, gaps = parts[1::2], parts[2::2]
    marked = {
        place: _TOKEN_OF_MARK[mark]
        for place, gap in enumerate(gaps)
        if gap != " "
        for mark in gap
        if mark in _TOKEN_OF_MARK
    }
    if not marked:
        return pauses
    spoken: list[str] = []
    word_ending_at = {}
    for number, word in enumerate(words):
        spoken += _pieces(word)
        word_ending_at[len(spoken) - 1] = number
    places: dict[int, int] = {}
    written_end = spoken_end = 0
    for block in Levenshtein.editops(written, spoken).as_matching_blocks():
        if block.a - written_end == block.b - spoken_end:
            places |= zip(range(written_end, block.a), range(spoken_end, block.b), strict=True)
        elif block.a > written_end:
            places[block.a - 1] = block.b - 1
        written_end, spoken_end = block.a + block.size, block.b + block.size
        places |= zip(range(block.a, written_end), range(block.b, spoken_end), strict=True)
    for place, token in marked.items():
        if places.get(place) in word_ending_at:
            pauses[word_ending_at[places[place]]] = token
    return pauses


@lru_cache(1 << 15)
def _pieces(word: str) -> list[str]:
    return _WORD.findall(_folded(word)) or [word]


def _folded(text: str) -> str:
    """Also turns full-width marks and the ellipsis into plain ones."""
    return unicodedata.normalize("NFKC", text).casefold()
