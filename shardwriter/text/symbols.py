"""Phoneme symbols that aren't phones, what any symbol must be, and the symbols of a corpus's ready phonemes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from shardwriter.text import ipa
from shardwriter.text.inventory import KNOWN

WORD_BREAK = "_"

Words = list[list[str]]

# How other tools write a word break between symbols.
_WRITTEN_BREAKS = frozenset((WORD_BREAK, "|", "+", "_+_", "▁", "<space>"))
_WIDE_SPACE = re.compile(r"\s{2,}")
_TAG = re.compile(r"[<\[{][!-~]+[>\]}]")
_PAUSES = frozenset(("sil", "silence", "sp", "spn", "pau"))
# A tag, a final with its tone such as "ɑŋ1", or a phone with its place in the word as Kaldi writes it.
_NO_WORD = re.compile(rf"^{_TAG.pattern}$|\d\W*$|_[BIES]$")
_PLAIN_WORD = re.compile(r"(?=.*[aeiouy][^aeiouy]+[aeiouy])[a-z]+|[a-z]*[aeiouy][a-z]*[,.!?]+")
_MARKS = ',.!?;…¡¿"“”«»'
_ATTACHED = re.compile(r"(\||^[¡¿]|[,.!?;…](?=\W*(?:$|\|)))")
_SEPARATOR = re.compile(r"(?<=.)[_|]|[_|](?=.)")
_BEYOND_DOUBT = 3
_STRESS_WITHIN = re.compile(r"[^\W\d_][ˈˌ]\w")


def is_punctuation(symbol: str) -> bool:
    return len(symbol) == 1 and unicodedata.category(symbol).startswith("P")


def ready_symbols(cell: str | Iterable[str], in_words: bool | None = None) -> list[str]:
    """Ready phonemes as a list, with "_" between words. Raises TypeError or ValueError.

    A string holds either symbols between spaces or whole words in IPA, and `in_words` is what `are_ipa_words` found
    for its column. In a list, a space is a word break.
    """
    symbols: list[str] = []
    after_space = False
    for item in _items(cell, in_words) if isinstance(cell, str) else cell:
        if isinstance(item, str) and item.isspace():
            after_space = True
            continue
        if after_space and symbols and WORD_BREAK not in (symbols[-1], item):
            symbols.append(WORD_BREAK)
        symbols.append(item)
        after_space = False
    if (plain := " ".join(symbols).split()) != symbols:
        raise ValueError("a phoneme is empty or holds white space; use a symbol such as '_' between words")
    return plain


def are_ipa_words(cells: Iterable[object]) -> bool | None:
    """Whether a column's strings hold words and not symbols, by its first cells. None if they don't show it."""
    words, consonants = _evidence([token for cell in cells if isinstance(cell, str) for token in cell.split()])
    return words > 2 * consonants if words or consonants else None


def _items(cell: str, in_words: bool | None) -> list[str]:
    tokens = cell.split()
    words, consonants = _evidence(tokens)
    # A row that is beyond doubt keeps its own form, since a table may join two corpora.
    if in_words is None or (max(words, consonants) >= _BEYOND_DOUBT and not min(words, consonants)):
        in_words = words > consonants
    if in_words:
        # Within a row, "sil" may be French.
        whole = _WRITTEN_BREAKS | (_PAUSES if _PAUSES.issuperset(tokens[:1] + tokens[-1:]) else {"sp", "spn"})
        return [item for word in tokens for item in (*([word] if word in whole else _phones(word)), " ")]
    # Beside its tones' digits, espeak-ng has phones such as "ts.".
    if ipa.has_ipa_letter(cell) and not any(map(str.isdigit, cell)):
        cell = re.sub(r"\S*[^\W_]\S*", lambda token: " ".join(_detached(token[0])), cell)
    if not _WRITTEN_BREAKS.isdisjoint(tokens := cell.split()):
        return tokens
    return [item for word in _WIDE_SPACE.split(cell) for item in (*word.split(), " ")]


def _detached(token: str) -> list[str]:
    """A symbol, apart from any punctuation or word break that touches it."""
    return [token] if token in KNOWN or _TAG.fullmatch(token) else list(filter(None, _ATTACHED.split(token)))


def _phones(word: str) -> list[str]:
    if _TAG.fullmatch(word):
        return [word]
    pieces = _SEPARATOR.split(word)
    between = [] if all(ipa.is_one_phone(piece.strip(_MARKS)) for piece in pieces) else [" "]
    return [item for piece in pieces for item in (*ipa.split_phones(piece), *between)]


def _evidence(tokens: Sequence[str]) -> tuple[int, int]:
    """How many are words, and how many lone consonants. Among symbols most consonants stand alone."""
    tokens = [token for token in tokens if token not in _PAUSES and not _NO_WORD.search(token)]
    # A row of IPA may have only plain letters. A syllable could then be pinyin, but two are no symbol.
    may_be_words = any(ipa.has_ipa_letter(token) or _PLAIN_WORD.fullmatch(token) for token in tokens)
    words = consonants = 0
    for token in tokens:
        bare = token if token in KNOWN else token.strip(_MARKS)
        if _STRESS_WITHIN.search(bare):
            words += 2
        elif ipa.has_vowel(bare):
            words += bare != token or bool(_SEPARATOR.search(bare)) or not ipa.is_one_phone(bare)
        else:
            consonants += any(map(str.isalpha, bare.strip("ˈˌ")))
    return words if may_be_words else 0, consonants
