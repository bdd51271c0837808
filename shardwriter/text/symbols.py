"""Phoneme symbols that aren't phones, and what any symbol must be."""

import unicodedata
from collections.abc import Iterable

WORD_BREAK = "_"


def is_punctuation(symbol: str) -> bool:
    return len(symbol) == 1 and unicodedata.category(symbol).startswith("P")


def check_symbols(symbols: Iterable[str] | str) -> list[str]:
    """A list, from a list or from one string with spaces. Raises TypeError or ValueError."""
    checked = symbols.split() if isinstance(symbols, str) else list(symbols)
    plain = " ".join(checked).split()
    if plain != checked:
        raise ValueError("a phoneme is empty or holds white space; use a symbol such as '_' between words")
    return plain
