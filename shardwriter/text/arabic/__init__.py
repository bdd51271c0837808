"""Vowelled Modern Standard Arabic, from its script or from Buckwalter's letters, as tokens of a fixed table."""

from shardwriter.text.arabic.rules import pronounce
from shardwriter.text.arabic.spelling import HAMZA, UnreadableError, read_words
from shardwriter.text.arabic.tokens import LANGUAGE, TOKENS, are_phonemes, is_msa, to_tokens

__all__ = ["LANGUAGE", "TOKENS", "arabic_tokens", "is_msa", "lacks_vowels"]

# A word or two may be clear without marks.
_FEWEST_WORDS = 3


def arabic_tokens(text: str) -> list[str]:
    """From script, Buckwalter or a string of phonemes. The list is empty if the rules can't read all of the text."""
    symbols = text.split()
    if len(symbols) > 1 and are_phonemes(symbols):
        return to_tokens(symbols)
    try:
        return to_tokens(pronounce(read_words(text)))
    except UnreadableError:
        return []


def lacks_vowels(text: str) -> bool:
    """Whether a readable text has no vowel mark at all, so that its tokens would be little but consonants."""
    if are_phonemes(text.split()):
        return False
    words = read_words(text)
    return len(words) >= _FEWEST_WORDS and not any(
        letter.vowel for word in words for letter in word if letter.name != HAMZA
    )
