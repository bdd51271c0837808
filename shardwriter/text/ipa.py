"""Words that are written in IPA: how to tell them from spelling, and their phones."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

_VOWELS = "aeiouyæøœɶɐɑɒɔəɘɚɛɜɝɞɤɨɪɯɵʉʊʌʏᵻ"
_STRESSES = "ˈˌ"
_MODIFIERS = "ːˑʰʱʲʷˠˤʼ˞ᵝ\u0300-\u035b"
_TIES = "\u0361\u035c\u200d"
# In no language's spelling.
_ONLY_IPA = re.compile("[ˈˌːˑʲ˥-˩ɐɒɕɘɚɜɝɞɟɡɤɦɪɫɭɮɯɰɱɳɴɸɹɺɻɽɾʀʁʂʌʍʎʏʐʑʝʣ-ʨᵻ\u0361]")
# What else of IPA some alphabets have: those of the Turkic languages, the Nordic ones, Sami and African ones.
_ALPHABETS = ("əçŋɵ", "ðæøœç", "ʒŋæøʔ", "ɛɔŋəɣɲɓɗɖʋɨʉʊʃʒʔɑœøʈɠ", "θβχ")
_IN_ENGLISH = ("ðæøœç", "θβχ")
_SHARED = frozenset("".join(_ALPHABETS))
_IPA_LETTER = re.compile(f"{_ONLY_IPA.pattern}|[{''.join(sorted(_SHARED))}]")
_WORD = re.compile(r"[^\W\d_]\S*")

# The phones of more than one letter that espeak-ng's voices have. A tie bar makes one of any two letters.
_ENGLISH = "tʃ dʒ eɪ aɪ ɔɪ aʊ oʊ əʊ iə aɪə aɪɚ"
_JOINED = {
    "en-us": _ENGLISH,
    "en": f"{_ENGLISH} eə ʊə",
    "cmn": "ts tɕ ʈʂ ai ei au ou",
    "cs": "ts tʃ dʒ oʊ aʊ eʊ",
    "de": "pf ts tʃ dʒ aɪ aʊ ɔø",
    "es": "tʃ aɪ eɪ oɪ aʊ eʊ",
    "fi": "ai ei oi ui yi æi au eu iu ou æy øy ey ie uo yø",
    "fr": "tʃ dʒ",
    "it": "ts dz tʃ dʒ ss aɪ aʊ",
    "nl": "ɛɪ œy ʌʊ eʊ",
    "pl": "ts dz tʃ dʒ tɕ dʑ",
    "pt": "tʃ dʒ aɪ eɪ oɪ ɔɪ uɪ aʊ eʊ ɛʊ iʊ oʊ ɐ̃ʊ̃",
}
_JOINED_ELSEWHERE = "ts dz tʃ dʒ tɕ dʑ"
# In English these are one phone where no vowel follows.
_CLOSING = {"en-us": "əl ɪɹ ɛɹ ʊɹ ɑːɹ ɔːɹ oːɹ", "en": "əl"}


def has_ipa_only(word: str) -> bool:
    return bool(_ONLY_IPA.search(word))


def has_ipa_letter(word: str) -> bool:
    return bool(_IPA_LETTER.search(word))


def is_ipa(text: str, is_english: bool = False) -> bool:
    """Whether the text as a whole is IPA: most words have its letters, and no one alphabet has all of those."""
    if text.isascii():
        return False
    alphabets = _IN_ENGLISH if is_english else _ALPHABETS
    letters = _SHARED.intersection(text)
    if not has_ipa_only(text) and (text != text.lower() or any(letters <= set(known) for known in alphabets)):
        return False
    words = _WORD.findall(text)
    marked = sum(map(has_ipa_letter, words))
    # Spelling that quotes IPA mostly has a capital, and IPA itself has none.
    return 2 * marked > len(words) or (marked > 1 and 2 * marked == len(words) and text == text.lower())


def split_phones(word: str, voice: str = "en-us") -> list[str]:
    """A word's phones as that voice parts them. A stress mark, a tone or any other sign is an item of its own."""
    return list(_phone_pattern(voice).findall(word))


def has_vowel(phone: str) -> bool:
    return any(letter in _VOWELS for letter in unicodedata.normalize("NFD", phone))


def stress_on_vowels(phones: Sequence[str]) -> list[str]:
    """As espeak-ng has it. Dictionaries put the mark before the whole syllable."""
    moved: list[str] = []
    waiting: list[str] = []
    for phone in phones:
        if phone in _STRESSES:
            waiting = [phone]
        elif has_vowel(phone):
            moved += [*waiting, phone]
            waiting = []
        else:
            moved.append(phone)
    return moved


@cache
def _phone_pattern(voice: str) -> re.Pattern[str]:
    key = voice if voice in _JOINED else voice.partition("-")[0]
    joined = sorted(_JOINED.get(key, _JOINED_ELSEWHERE).split(), key=len, reverse=True)
    closing = [rf"{phone}(?![{_STRESSES}]?[{_VOWELS}])" for phone in _CLOSING.get(key, "").split()]
    letter = rf"[^\W\d_{_STRESSES}]"
    start = "|".join([*closing, *joined, letter])
    return re.compile(rf"(?:{start})(?:[{_MODIFIERS}]|[{_TIES}]{letter})*|\S")
