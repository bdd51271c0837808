"""The signs in a text that espeak-ng would name, as in "asterisk" or "grinning face", though nobody says them."""

import re
import unicodedata
from functools import lru_cache

_UNSPOKEN = re.compile(r"[*_~/\\|^<>#`]|(?!(?<=\w)\+\+(?!\+))[=+@]{2,}|(?<!\S)['‘’](?!\S)")
_APOSTROPHE = re.compile(r"ʼ|(?<=\w)[`´](?=\w)")
_NUMBER_SIGN = re.compile(r"#(?=\d)")
_SHARP = re.compile(r"(?<=\b[A-G])[#♯]")
_FLAT = re.compile(r"(?<=\b[A-G])♭")
_SPOKEN = "°℃℉№§‰٪％＆＠′″"
_SILENT = "´～｜＾\ufe0e\ufe0f\u20e3"


def without_signs(clause: str, language: str) -> str:
    """Signs that are read aloud, such as "&", "%" and "$", stay."""
    if language == "en" and ("#" in clause or not clause.isascii()):
        clause = _NUMBER_SIGN.sub(" number ", _SHARP.sub(" sharp ", _FLAT.sub(" flat ", clause)))
    clause = _UNSPOKEN.sub(" ", _APOSTROPHE.sub("'", clause))
    return clause if clause.isascii() else "".join(_replacement(sign, language) for sign in clause)


@lru_cache(1 << 13)
def _replacement(sign: str, language: str) -> str:
    if sign.isascii() or sign in _SPOKEN or (sign, language) == ("·", "ca"):
        return sign
    is_arrow, is_skin_tone = "\u2190" <= sign <= "\u21ff", "\U0001f3fb" <= sign <= "\U0001f3ff"
    is_other = unicodedata.category(sign) in ("So", "Po", "Pc", "Co", "Cn", "Cs")
    return " " if is_other or is_arrow or is_skin_tone or sign in _SILENT else sign
