"""Words that are written in IPA: how to tell them from spelling, and their phones."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache

from shardwriter.text.inventory import KNOWN, SYMBOLS

_VOWELS = "aeiouyæøœɶɐɑɒɔəɘɚɛɜɝɞɤɨɪɯɵʉʊʌʏᵻ"
_STRESSES = "ˈˌ"
_MODIFIERS = "ːˑʰʱʲʷˠˤʼ˞ᵝ\u0300-\u035b"
_TIES = "\u0361\u035c\u200d"
# In no language's spelling.
_ONLY_IPA = re.compile("[ˈˌːˑʲ˥-˩ɐɒɕɘɚɜɝɞɟɡɤɦɪɫɭɮɯɰɱɳɴɸɹɺɻɽɾʀʁʂʌʍʎʏʐʑʝʣ-ʨᵻ\u0361]")
# What else of IPA some alphabets have: those of the Turkic languages, the Nordic ones, Sami and African ones.
_ALPHABETS = ("əçŋɵ", "ðæøœç", "ʒŋæøʔ", "ɛɔŋəɣɲɓɗɖʋɨʉʊʃʒʔɑœøʈɠ", "θβχ")
_SHARED = frozenset("".join(_ALPHABETS))
_IPA_LETTER = re.compile(f"{_ONLY_IPA.pattern}|[{''.join(sorted(_SHARED))}]")
_GREEK = frozenset(_ALPHABETS[-1])
# Those that each language's own texts have, also in loanwords, or as "ð" for a wrongly decoded "đ" or "ğ".
_OWN_LETTERS = {
    language: letters
    for letters, languages in {
        "æøœ": "da en fr la nb sv",
        "ðæøœ": "fo is",
        "əŋɵ": "az ba it kaa kk nog tk tt ug uz",
        "ŋæø": "smj",
        "ð": "bs hr sl sr tr vi",
    }.items()
    for language in languages.split()
}
# What a language's spelling has and its IPA doesn't.
_SPELLING = {
    "en": "[cqrxy]|[aeo](?![ɪʊːəɹ])|[iu][b-z]",
    "fr": "[chqx]|[aeo]u|oi",
    "es": "[chqvy]",
    "de": "[cq]|ei|ie",
    **dict.fromkeys(("ca", "it", "pt"), "[chq]"),
}
# The phone is a word's only vowel, as in "kæt" and "sœl", and the ligature isn't, as in "dæmon" and "cœur".
_NOT_A_LIGATURE = {
    "en": re.compile(r"\b[^\Waeiouycqx]*æ[^\Waeiouycqx]+i?\b"),
    "fr": re.compile(r"ø|\b[^\Waeiouy]*œ[^\Waeiouy]*\b"),
}
_MATHEMATICS = re.compile("(?:sin|cos|tan|cot|sec)h?[θβχ]")
_PHONE_LETTERS = frozenset(unicodedata.normalize("NFC", " ".join(SYMBOLS)) + "gˌʦʣʧʤʨʥ")
_WORD = re.compile(r"[^\W\d_]\S*")
_TOKEN = re.compile(rf"(?:[^\W_]|[{_MODIFIERS}{_TIES}˥-˩])+")
_QUOTE = re.compile(r"\w\s+[/\[⟨]")
_SEPARATOR = re.compile("[_|]")
_BREAK = re.compile(r"\s*[_|‖][\s_|‖]*|\s{2,}")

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


def is_ipa(text: str, language: str | None = None) -> bool:
    """Whether the text as a whole is IPA. With no language it would be read as English, but may be in any."""
    if text.isascii():
        return False
    words = _WORD.findall(text)
    is_lower = text == text.lower()
    if has_ipa_only(text) or (is_lower and not _fits_an_alphabet(text, language)):
        marked = sum(map(has_ipa_letter, words))
        # Spelling that quotes IPA mostly has a capital, and IPA itself has none.
        if 2 * marked > len(words) or (marked > 1 and 2 * marked == len(words) and is_lower):
            return True
    if not is_lower:
        return False
    if are_spaced_phones(text, language or "en"):
        return True
    plain = [word for word in words if not is_ipa_word(word, language or "en")]
    if len(plain) == len(words) or _QUOTE.search(text):
        return False
    # A lone letter may be what the sentence is about.
    if not any(map(has_vowel, set(words) - set(plain))):
        return False
    return not any(_is_spelling(word, language or "en") for word in (plain if language else words))


def is_ipa_word(word: str, language: str) -> bool:
    """Whether a word can't be in the language's spelling, whatever stands around it."""
    if word.isascii() or has_ipa_only(word):
        return not word.isascii()
    if word != word.lower() or not _has_phone_letters(word):
        return False
    # A Greek letter is a symbol, unless it is within a Latin word.
    greek = "θ" if language == "en" else "[θβχ]"
    is_within = re.search(f"[a-z]{greek}|{greek}[a-z]", word) and has_vowel(word) and not _MATHEMATICS.search(word)
    return bool(is_within) or _has_strange_letter(word, language)


def has_ipa_word(text: str, language: str) -> bool:
    return not text.isascii() and any(is_ipa_word(word, language) for word in text.split())


def are_spaced_phones(text: str, language: str) -> bool:
    """As in "θ æ ŋ k | j uː"."""
    tokens = _TOKEN.findall(text)
    if len(tokens) < 2 or not all(is_one_phone(token) and _has_phone_letters(token) for token in tokens):
        return False
    if language == "en" and "æ" in tokens:
        return True
    if _GREEK.isdisjoint(text) or len(tokens) < 3:
        return has_ipa_only(text) or _has_strange_letter(" ".join(tokens), language)
    return has_vowel(text) or has_ipa_only(text)


def are_parted_letters(text: str) -> bool:
    """As in "l a | k a s a", which may be phones or spelling, but isn't the letters' names."""
    is_parted = ("|" in text or " _ " in text) and text.islower() and re.search(r"\b[b-df-hj-np-tv-z]\b", text)
    return bool(is_parted) and _is_parted(text)


def with_hyphens(text: str, are_spaced: bool) -> str:
    """IPA with a space between words, and a hyphen wherever it parts a word's phones itself."""
    # What parts phones is commoner than what parts words. In doubt, that is "_" and not "|".
    signs = re.findall(r"(?<=[^\s_|])[ _|](?=\w)", text)
    if are_spaced and signs.count(" ") >= 2 * signs.count("_") + signs.count("|") / 2:
        return " ".join(re.sub(r"(?<=\S)\s(?=\S)", "-", word) for word in _BREAK.split(text))
    return re.sub(r"\S+", lambda word: _SEPARATOR.sub("-" if _is_parted(word[0]) else " ", word[0]), text)


def _is_parted(word: str) -> bool:
    """As in "h_ə_l_oʊ"."""
    return bool(tokens := _TOKEN.findall(word)) and all(map(is_one_phone, tokens))


@lru_cache(1 << 12)
def is_one_phone(token: str) -> bool:
    """In any language: a listed one, consonants alone, or vowels alone, which may end in a glide."""
    bare = token.strip(_STRESSES)
    vowels = [has_vowel(letter) for letter in bare.rstrip("jw") if unicodedata.category(letter) in ("Ll", "Lu", "Lo")]
    return bare in KNOWN or not any(vowels) or (all(vowels) and _STRESSES[0] not in bare)


def _fits_an_alphabet(text: str, language: str | None) -> bool:
    alphabets = (_OWN_LETTERS["en"] + "ðç", _ALPHABETS[-1]) if language == "en" else _ALPHABETS
    return any(_SHARED.intersection(text) <= set(letters) for letters in alphabets)


def _has_strange_letter(word: str, language: str) -> bool:
    # Most languages have "ç" in loanwords.
    strange = _SHARED.intersection(word).difference(_GREEK, "ç", _OWN_LETTERS.get(language, ""))
    return bool(strange or (language in _NOT_A_LIGATURE and _NOT_A_LIGATURE[language].search(word)))


def _has_phone_letters(word: str) -> bool:
    return all(letter in _PHONE_LETTERS for letter in word if letter.isalpha())


def _is_spelling(word: str, language: str) -> bool:
    return not _has_phone_letters(word) or bool(re.search(_SPELLING.get(language, "q"), word))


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
