"""What a cue's text holds besides speech: tags, entities, and descriptions of sounds."""

import html
import re

from shardwriter.corpora.subtitles.cue import SENTENCE_END, letters_of
from shardwriter.text.files import compose
from shardwriter.text.tags import without_tags

_BREAK = re.compile(r"(?i)<br\s*/?>")
_TAG = re.compile(r"(?i)<(rt|rp)\b[^<>]*>[^<>]*(?:</\1>)?|</?[a-z][^<>]*>|\{(?:\\|[a-z]:)[^{}]*\}")
# Without its semicolon, "&not" may as well be the start of "&nothing".
_ENTITY = re.compile(r"&#?\w{1,32};")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]")
_DESCRIPTION = re.compile(r"\[[^\[\]]*\]|【[^【】]*】|(?<![\w*])\*(?!\s)[^*]+\*(?![\w*])|[(（][^()（）]*[)）]")
_SONG = re.compile(r"[♪♫♬♩🎵🎶]|^#\s|\s#$", re.MULTILINE)
_UNWRITTEN = re.compile(r"(?i)[\[(]\s*(?:_+|\?+|bleep|inaudible|unintelligible|indistinct|crosstalk)[\s\d:]*[\])]")
# Whisper has learnt these too, and writes them over silence.
_CREDIT = re.compile(
    r"(?im)\b(?:amara\.org|opensubtitles|addic7ed)\b"
    r"|^\W*(?:subtitle[sd]|caption(?:s|ed|ing)|transcri(?:bed|ption)|sync\w* (?:&|and) correct\w+) (?:provided )?by\b"
)
_MOST_WORDS_OF_A_SOUND = 3


def plain(text: str) -> str:
    """The lines as a viewer sees them."""
    text = _TAG.sub("", _BREAK.sub("\n", text)).replace(r"\h", " ")
    return compose(_INVISIBLE.sub("", _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)))


def misses_words(text: str) -> bool:
    """Whether it is sung or a credit, or its audio has words that it doesn't spell out."""
    # A description may go on into the next cue, and then nothing tells where it ends.
    return any(sign.search(text) for sign in (_SONG, _CREDIT, _UNWRITTEN)) or text.count("[") != text.count("]")


def without_sounds(text: str) -> str | None:
    """None if it has something that may as well be said."""
    if any(_is_said(found) is None for found in _DESCRIPTION.finditer(text)):
        return None
    return _DESCRIPTION.sub(lambda found: found[0].strip("*") if _is_said(found) else "", text)


def _is_said(found: re.Match[str]) -> bool | None:
    """Parentheses and stars may also hold an aside or a stressed word, within a sentence."""
    before, inside, after = found.string[: found.start()], found[0][1:-1], found.string[found.end() :]
    words = len(inside.split())
    if found[0][0] in "[【" or (inside.isupper() and words > 1) or not without_tags(found[0]).strip():
        return False
    before, after = before.rpartition("\n")[2].strip(), after.partition("\n")[0]
    if not letters_of(before + after):
        return False
    if letters_of(before) and not SENTENCE_END.search(before) and not before.endswith(":"):
        is_stressed = found[0][0] == "*" and words == 1
        return True if is_stressed or without_tags(f"[{inside}]").strip() else None
    return None if words > _MOST_WORDS_OF_A_SOUND or after.lstrip(" ,")[:1].islower() else False
