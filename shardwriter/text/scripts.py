"""Which scripts each espeak voice really reads. It spells out the others: "Chinese letter" for each kanji."""

import unicodedata
from functools import cache

# Kana and Han, which have no spaces between words, as ranges for a regular expression.
UNSPACED_LETTERS = "\u3040-\u30ff\u3400-\u9fff"
# Scripts go by the first word of their letters' Unicode names. Every voice reads Latin.
_VOICES = {
    "ARABIC": "ar fa sd ug ur",
    "ARMENIAN": "hy hyw",
    "BENGALI": "as bn bpy",
    "CHEROKEE": "chr",
    "CJK": "cmn hak yue",
    "CYRILLIC": "ba be bg bs cv hr kaa kk ky mk nog ru sr tt uk uz",
    "DEVANAGARI": "hi kok mr ne",
    "ETHIOPIC": "am ti",
    "GEORGIAN": "ka",
    "GREEK": "el grc",
    "GUJARATI": "gu",
    "GURMUKHI": "pa",
    "HANGUL": "ko",
    "HEBREW": "he",
    "HIRAGANA": "ja",
    "KANNADA": "kn",
    "KATAKANA": "ja",
    "MALAYALAM": "ml",
    "MYANMAR": "my shn",
    "ORIYA": "or",
    "SHAVIAN": "en",
    "SINHALA": "si",
    "TAMIL": "ta",
    "TELUGU": "te",
    "THAI": "th",
}


def can_read(text: str, language: str) -> bool:
    if text.isascii():
        return True
    previous = None
    for character in unicodedata.normalize("NFKC", text):
        script = script_of(character)
        # A lone Greek letter is a symbol, as in "π r squared", and its name is how it is read.
        is_symbol = script == "GREEK" and previous != "GREEK"
        if script not in (None, "LATIN") and not is_symbol and language not in _VOICES.get(script, "").split():
            return False
        previous = script
    return True


@cache
def script_of(character: str) -> str | None:
    if unicodedata.category(character) not in ("Lu", "Ll", "Lt", "Lo"):
        return None
    return unicodedata.name(character, "UNKNOWN").split()[0]
