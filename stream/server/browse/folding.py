"""The search ignores what people leave out when they type, and keeps what makes another letter."""

import re
import unicodedata
from collections.abc import Sequence

_PLAIN = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u02bc\u02bb\u2032`", "'"),
    **dict.fromkeys("“”„‟«»", '"'),
    **dict.fromkeys("\u2010\u2012\u2013\u2014\u2015\u2212", "-"),
    **dict(zip("\u0131øłđæœ", ["i", "o", "l", "d", "ae", "oe"], strict=True)),
    # Russian is mostly written without these dots. The other marks of Cyrillic make letters of their own, such as й.
    "ё": "\u0435",
    "\u0640": "",  # Tatweel only draws an Arabic word out.
}
# In other scripts, such as kana, Devanagari and Thai, a mark makes another sound and nobody leaves it out.
_OPTIONAL_MARKS = ("LATIN", "GREEK", "ARABIC", "HEBREW", "COMBINING", "VARIATION")
_VOICING, _HALF_WIDTH_VOICING = "\u3099\u309a", "\uff9e\uff9f"
_WORD_OR_PHRASE = re.compile(r'"([^"]+)"|([^ "]+)')


class _Letters(dict[int, str]):
    def __missing__(self, code: int) -> str:
        self[code] = "".join(map(_bare, chr(code).casefold()))
        return self[code]


def _bare(letter: str) -> str:
    if unicodedata.category(letter) == "Cf":
        return ""
    if unicodedata.name(letter, "").startswith(_OPTIONAL_MARKS) and letter not in _VOICING:
        parts = (part for part in unicodedata.normalize("NFD", letter) if unicodedata.category(part) != "Mn")
        return "".join(_PLAIN.get(part, part) for part in parts)
    return _PLAIN.get(letter, letter)


_LETTERS = _Letters()


def _fold_letters(text: str) -> str:
    # NFKC would make a space of the acute accent that some type for an apostrophe.
    return unicodedata.normalize("NFKC", text.replace("\u00b4", "'")).translate(_LETTERS)


def fold(text: str) -> str:
    return " ".join(_fold_letters(text).split())


def search_terms(query: str) -> list[str]:
    """What a folded text must hold, in any order: each word, and each phrase in double quotes."""
    return list(dict.fromkeys(phrase or word for phrase, word in _WORD_OR_PHRASE.findall(fold(query))))


def found_parts(text: str, terms: Sequence[str]) -> list[tuple[int, int]]:
    """Where the terms are in a text, as sorted ranges of its characters that don't touch."""
    # For each letter of the folded text, the range that it came from.
    folded, origins = "", []
    for start, stop in _clusters(text) if terms else ():
        letters = _fold_letters(text[start:stop])
        folded += letters
        origins += [(start, stop)] * len(letters)
    patterns = (r"\s+".join(map(re.escape, term.split(" "))) for term in terms)
    spans = sorted(found.span() for pattern in patterns for found in re.finditer(pattern, folded))
    parts: list[tuple[int, int]] = []
    for first, after in spans:
        start, stop = origins[first][0], origins[after - 1][1]
        if parts and start <= parts[-1][1]:
            start, stop = parts[-1][0], max(parts.pop()[1], stop)
        parts.append((start, stop))
    return parts


def _joins(letter: str) -> bool:
    return unicodedata.category(letter)[0] == "M" or "\u1160" <= letter <= "\u11ff" or letter in _HALF_WIDTH_VOICING


def _clusters(text: str) -> list[tuple[int, int]]:
    """Each letter with its marks, and each Korean syllable that is spelt in parts."""
    starts = [n for n, letter in enumerate(text) if not n or not _joins(letter)]
    return list(zip(starts, [*starts[1:], len(text)], strict=False))
