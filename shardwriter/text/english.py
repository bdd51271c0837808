"""English text as Tacotron's and Tortoise's models read it: lower-case ASCII, with numbers spelt out."""

import re
from functools import cache, lru_cache
from typing import Any

from shardwriter.common.extras import require_extra

# "misess" is how these models have always been given it.
_ABBREVIATIONS = {
    "capt": "captain",
    "co": "company",
    "col": "colonel",
    "dr": "doctor",
    "drs": "doctors",
    "esq": "esquire",
    "ft": "fort",
    "gen": "general",
    "hon": "honorable",
    "jr": "junior",
    "lt": "lieutenant",
    "ltd": "limited",
    "maj": "major",
    "mr": "mister",
    "mrs": "misess",
    "rev": "reverend",
    "sgt": "sergeant",
    "st": "saint",
}
_ABBREVIATION = re.compile(rf"\b({'|'.join(_ABBREVIATIONS)})\.(?=(\w?))")
# One and many of the unit, and of its hundredth.
_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
}
_WHOLE = r"[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+"
_AMOUNT = rf"(?=\.?[0-9])({_WHOLE})?(?:\.([0-9]+))?"
_MONEY = re.compile(rf"([$£€]) ?{_AMOUNT}(?: (thousand|[mb]illion|trillion)\b)?", re.IGNORECASE)
_NUMBER = re.compile(rf"({_WHOLE})(?:\.([0-9]+)|(st|nd|rd|th|s)\b)?")
_DIGIT = re.compile(r"[0-9]")
_SPACES = re.compile(r"\s+")
# Longer rows of digits are codes, not amounts.
_MOST_DIGITS = 18


def require_cleaning() -> None:
    require_extra("text", "Cleaning text", "anyascii", "inflect")


def clean_english(text: str) -> str:
    """A space at either end is kept."""
    if _DIGIT.search(text):
        text = _MONEY.sub(_money, text)  # First, since ASCII has no pound or euro sign.
    if not text.isascii():
        from anyascii import anyascii

        text = anyascii(_SPACES.sub(" ", text))
    text = text.lower()
    if _DIGIT.search(text):
        text = _NUMBER.sub(_number, text)
    return _SPACES.sub(" ", spell_abbreviations(text).replace('"', ""))


def spell_abbreviations(text: str) -> str:
    """Of a text in lower case."""
    return _ABBREVIATION.sub(lambda match: _ABBREVIATIONS[match[1]] + " " * bool(match[2]), text)


@cache
def number_speller() -> Any:
    import inflect  # It takes seconds to import, and much text has no digits.

    return inflect.engine()


def _money(match: re.Match[str]) -> str:
    unit, units, cent, cents = _CURRENCIES[match[1]]
    whole, fraction = (match[2] or "").replace(",", "").lstrip("0"), match[3] or ""
    if match[4] or len(fraction) > 2:
        return _set_off(match, " ".join(filter(None, [_decimal(whole or "0", fraction), match[4], units])))
    amounts = ((whole, unit, units), (fraction.ljust(2, "0").lstrip("0"), cent, cents))
    parts = [f"{_cardinal(digits)} {one if digits == '1' else many}" for digits, one, many in amounts if digits]
    return _set_off(match, ", ".join(parts) or f"zero {units}")


def _number(match: re.Match[str]) -> str:
    written, fraction, ending = match.groups()
    digits = written.replace(",", "")
    if ending not in (None, "s"):
        return _set_off(match, _ordinal(digits))
    is_year = len(written) == 4 and 1000 < int(written) < 3000 and not fraction
    words = _year(digits) if is_year else _decimal(digits, fraction)
    return _set_off(match, re.sub("y$", "ie", words) + "s" if ending else words)


def _set_off(match: re.Match[str], words: str) -> str:
    """Keep the words apart from letters that the digits touched, as in "mp3"."""
    before, after = match.string[match.start() - 1 : match.start()], match.string[match.end() : match.end() + 1]
    return " " * before.isalpha() + words + " " * after.isalpha()


def _decimal(whole: str, fraction: str | None) -> str:
    return f"{_cardinal(whole)} point {_one_by_one(fraction)}" if fraction else _cardinal(whole)


def _year(digits: str) -> str:
    century, rest = digits[:2], digits[2:]
    if century == "20" and rest < "10":
        return _cardinal(digits)
    return f"{_cardinal(century)} {'hundred' if rest == '00' else _cardinal(rest).replace('zero', 'oh')}"


def _one_by_one(digits: str) -> str:
    return " ".join(map(_cardinal, digits))


@lru_cache(1 << 14)
def _cardinal(digits: str) -> str:
    if len(digits) > _MOST_DIGITS or (len(digits) > 1 and digits[0] == "0"):
        return _one_by_one(digits)
    return str(number_speller().number_to_words(digits, andword=""))


@lru_cache(1 << 10)
def _ordinal(digits: str) -> str:
    return str(number_speller().ordinal(_cardinal(digits.lstrip("0") or "0")))
