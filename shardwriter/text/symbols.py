"""Phoneme symbols that aren't phones, what any symbol must be, and the symbols of a corpus's ready phonemes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from shardwriter.text import ipa
from shardwriter.text.inventory import SYMBOLS

WORD_BREAK = "_"

Words = list[list[str]]

# How other tools write a word break between symbols.
_WRITTEN_BREAKS = frozenset((WORD_BREAK, "|", "+", "_+_", "▁", "<space>"))
_WIDE_SPACE = re.compile(r"\s{2,}")
_KNOWN = frozenset(SYMBOLS)
_TAG = re.compile(r"[<\[{][!-~]+[>\]}]")
_TWO_SYLLABLES = re.compile(r"(?=.*[aeiouy][^aeiouy]+[aeiouy])[a-z]+[,.!?]?")
_STRESS_WITHIN = re.compile(r"[^\W\d_][ˈˌ]\w")


def is_punctuation(symbol: str) -> bool:
    return len(symbol) == 1 and unicodedata.category(symbol).startswith("P")


def check_symbols(symbols: Iterable[str] | str) -> list[str]:
    """A list, from a list or from one string with spaces. Raises TypeError or ValueError."""
    checked = symbols.split() if isinstance(symbols, str) else list(symbols)
    plain = " ".join(checked).split()
    if plain != checked:
        raise ValueError("a phoneme is empty or holds white space; use a symbol such as '_' between words")
    return plain


def ready_symbols(cell: str | Iterable[str]) -> list[str]:
    """Ready phonemes as a list, with "_" between words. Raises TypeError or ValueError.

    A string holds either symbols between spaces or whole words in IPA. In a list, a space is a word break.
    """
    items = _items(cell) if isinstance(cell, str) else list(cell)
    symbols: list[str] = []
    after_space = False
    for item in items:
        if isinstance(item, str) and item.isspace():
            after_space = True
            continue
        if after_space and symbols and WORD_BREAK not in (symbols[-1], item):
            symbols.append(WORD_BREAK)
        symbols.append(item)
        after_space = False
    return check_symbols(symbols)


def _items(cell: str) -> list[str]:
    tokens = cell.split()
    if not _WRITTEN_BREAKS.isdisjoint(tokens):
        return tokens
    if _are_ipa_words(tokens):
        return [item for word in tokens for item in (*_phones(word), " ")]
    return [item for word in _WIDE_SPACE.split(cell) for item in (*word.split(), " ")]


def _phones(word: str) -> list[str]:
    return [word] if _TAG.fullmatch(word) else ipa.split_phones(word)


def _are_ipa_words(tokens: Sequence[str]) -> bool:
    """Among symbols most consonants stand alone, and among words hardly any does."""
    if any(WORD_BREAK in token for token in tokens):
        return False
    # A row of IPA may have only plain letters. A syllable could then be pinyin, but two are no symbol.
    if not any(ipa.has_ipa_letter(token) or _TWO_SYLLABLES.fullmatch(token) for token in tokens):
        return False
    words = consonants = 0
    for token in tokens:
        bare = token.strip("ˈˌ")
        vowels = [ipa.has_vowel(phone) for phone in _phones(bare) if phone[0].isalpha() and phone not in "ˈˌ"]
        if _STRESS_WITHIN.search(bare):
            words += 2
        elif vowels and not any(vowels):
            consonants += 1
        # A final with its tone, such as "ɑŋ1", is a symbol.
        elif not all(vowels) and bare not in _KNOWN and not bare[-1].isdigit():
            words += 1
    return words > consonants
