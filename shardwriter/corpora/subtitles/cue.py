"""What every form of subtitles is read into."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardwriter.text.files import compose

# In seconds, within what one person says at a stretch.
LONGEST_GAP = 1.0
# Han, kana and their punctuation. Korean has spaces.
UNSPACED = re.compile("[\u3001-\u30ff\u31f0-\u31ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U000323af]")
SENTENCE_END = re.compile(r"""[.!?…。！？؟۔।॥։።]['"”’»«)）」』]*$""")
_NO_LETTER = re.compile(r"[\W_]+")


class Word(NamedTuple):
    start: float
    end: float
    text: str
    speaker: str | None = None


class Fault(NamedTuple):
    reason: str
    detail: str


@dataclass(frozen=True)
class Cue:
    """A text with its seconds in the recording. `place` says where it stands, as in "talk.srt:12".

    Attributes:
        words: The times of the text's pieces, where the file has them.
        follows_break: Whether another speaker or something that was left out comes before it.
        is_mixed: Whether several people speak in it.
    """

    start: float
    end: float
    text: str
    place: str
    speaker: str | None = None
    words: Sequence[Word] = ()
    follows_break: bool = False
    is_mixed: bool = False
    fault: Fault | None = None


class Track(NamedTuple):
    """One file's cues. `language` is the one that the file says is spoken."""

    cues: list[Cue]
    language: str | None = None
    is_translation: bool = False


def letters_of(text: str) -> str:
    return _NO_LETTER.sub("", compose(text))


def joined(texts: Iterable[str]) -> str:
    """With spaces between them, except in Chinese and Japanese."""
    pieces: list[str] = []
    for text in filter(None, map(str.strip, texts)):
        is_spaced = pieces and not UNSPACED.search(pieces[-1][-1] + text[0])
        pieces += [" ", text] if is_spaced else [text]
    return "".join(pieces)
