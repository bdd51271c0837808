"""How far a transcript is from what a recogniser heard, when only the sound of the words counts."""

import re
import unicodedata
import warnings
from collections.abc import Callable
from functools import cache, partial

from rapidfuzz.distance import Levenshtein

from shardwriter.common.extras import require_extra
from shardwriter.text.language_codes import short_codes
from shardwriter.text.tags import without_tags

_OF_TEXT2NUM = ("da", "de", "es", "fr", "it", "nl", "pt")
# Vowel points, stress marks and the dots of ё, which most writers and recognisers leave out.
_OPTIONAL_MARKS = re.compile("[\u0591-\u05c7\u0640\u064b-\u0652\u0670]|(?<=[а-я])\u0301|(?<=е)\u0308")
# Whisper's normaliser would drop what stands in them.
_BRACKETS = re.compile(r"[()\[\]<>]")
# The libraries fail on these, or take minutes.
_ENDLESS_NUMBER = re.compile(r"\d{40}")


def character_error_rate(given: str, heard: str, language: str) -> float:
    """The fewest edits for each of the given letters and digits. It can be above 1.

    Numbers are compared both as they are written and as digits, and the better fit counts, since one misheard
    word can turn a long number into quite other digits.
    """
    pair = [_BRACKETS.sub(" ", without_tags(unicodedata.normalize("NFKC", text))) for text in (given, heard)]
    rate = _rate(*pair)
    standardise = _standardiser(language) if rate and not _ENDLESS_NUMBER.search(" ".join(pair)) else None
    return min(rate, _rate(*map(standardise, pair))) if standardise else rate


def letters(text: str) -> str:
    """Without case, punctuation and spaces."""
    folded = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", text.casefold()))
    return "".join(one for one in unicodedata.normalize("NFC", folded) if unicodedata.category(one)[0] in "LMN")


def _rate(given: str, heard: str) -> float:
    given, heard = letters(given), letters(heard)
    return Levenshtein.distance(given, heard) / len(given) if given and heard else float(given != heard)


@cache
def _standardiser(language: str) -> Callable[[str], str] | None:
    """A library's function that writes numbers as digits, if there is one for the language."""
    codes = set(short_codes(language))
    if "en" in codes:
        from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

        english = EnglishTextNormalizer({})
        return lambda text: english(text.replace("’", "'"))
    if codes & {"zh", "yue"}:
        from opencc import OpenCC

        simplifier = OpenCC("t2s")  # Whisper writes either kind of characters.
        return lambda text: _with_chinese_digits(simplifier.convert(text))
    if code := next((code for code in _OF_TEXT2NUM if code in codes), None):
        require_extra("prepare", "Comparing transcripts", "text_to_num")
        from text_to_num import alpha2digit

        return partial(alpha2digit, lang=code, threshold=0)
    return None


def _with_chinese_digits(text: str) -> str:
    import cn2an

    with warnings.catch_warnings(action="ignore"):  # It warns of each numeral that it leaves as it is.
        return str(cn2an.transform(text))
