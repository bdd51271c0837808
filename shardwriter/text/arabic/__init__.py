"""Vowelled Modern Standard Arabic, from its script or from Buckwalter's letters, as tokens of a fixed table."""

from shardwriter.text.arabic.rules import pronounce
from shardwriter.text.arabic.spelling import HAMZA, read_words
from shardwriter.text.arabic.tokens import LANGUAGE, TOKENS, are_phonemes, to_tokens

__all__ = ["LANGUAGE", "TOKENS", "arabic_tokens", "lacks_vowels"]

# A word or two may be clear without marks.
_FEWEST_WORDS = 3


def arabic_tokens(text: str) -> list[str]:
    """From script, Buckwalter or a string of phonemes. Raises UnreadableError unless the rules read all of it."""
    symbols = text.split()
    return to_tokens(symbols if len(symbols) > 1 and are_phonemes(symbols) else pronounce(read_words(text)))


def lacks_vowels(text: str) -> bool:
    """Whether a readable text has no vowel mark at all, so that its tokens would be little but consonants."""
    if are_phonemes(text.split()):
        return False
    words = read_words(text)
    vowels = (letter.vowel for word in words for letter in word if letter.name != HAMZA)
    return len(words) >= _FEWEST_WORDS and not any(vowels)
