"""What an espeak-ng voice says for a clause, as symbols of the table."""

import re
from functools import cache, lru_cache

from shardwriter.text.inventory import STRESS, STRESSES, UnreadableError, listed_parts
from shardwriter.text.library import transcribe
from shardwriter.text.symbols import Words
from shardwriter.text.voices import language_of

# Their spelling shows a stress that alone tells words apart, as in "hablo" and "habló".
STRESSED = frozenset("an ca el es grc it pap pt".split())

_FLAG = re.compile(r"(\([\w-]+\))")
_ENGLISH_FLAG = "(en)"
_LATIN_WORD = re.compile(r"[A-Za-zÀ-ɏḀ-ỿ][\dA-Za-zÀ-ɏḀ-ỿ'’-]*")
# Jyutping's tones would be read as English numbers, and Swahili's "ng'" as two letters.
_MISREAD = {"yue": re.compile(r"\b[a-z]{2,6}[1-6]\b"), "sw": re.compile("(?i)ng['’]")}
_DIGIT = re.compile(r"\d")
_SPELT_OUT_PHONES = 12
# espeak-ng writes tone 3 as a vowel, and a variant of tone 1 as 7.
_TONE = re.compile(r"(.+)([1-7ɜ])")
_TONES = {"ɜ": "3", "7": "1"}
# The syllables that start with ㅉ, which the Korean voice reads as ㅈ.
_TENSE_AFFRICATE = re.compile("(?=[짜-찧])")
# Unicode's normal order, in which the Arabic voice drops the vowel.
_VOWEL_AND_SHADDA = re.compile("([\u064b-\u0650])(\u0651)")
_TENSE = "\u0348"


def kept_stresses(voice: str, keeps_stress: bool) -> tuple[str, ...]:
    return STRESSES if keeps_stress else (STRESS,) if language_of(voice) in STRESSED else ()


def voice_words(clause: str, voice: str, keeps_stress: bool = False) -> Words:
    """Raises UnreadableError if the voice would name letters, skip a number, or read its own script in English."""
    if not clause.strip():
        return []
    if voice in _MISREAD and _MISREAD[voice].search(clause):
        raise UnreadableError(clause)
    if _DIGIT.search(clause) and not _reads_numbers(voice):
        raise UnreadableError(clause)
    if voice == "ar":
        clause = _VOWEL_AND_SHADDA.sub(r"\2\1", clause)
    stresses = kept_stresses(voice, keeps_stress)
    words = _korean_words(clause, stresses) if voice == "ko" else _words(clause, voice, stresses)
    if language_of(voice) == "ru" and "ль" in clause.lower():
        _soften_russian_l(words, clause.lower(), voice)
    if not clause.isascii():
        names = [name for letter in set(clause) if (name := _spelt_out(letter, voice))]
        said = "".join(symbol for word in words for symbol in word if symbol not in STRESSES) if names else ""
        if any(name in said for name in names):
            raise UnreadableError(clause)
    return words


def _words(clause: str, voice: str, stresses: tuple[str, ...] = ()) -> Words:
    spoken = transcribe(clause, voice)
    # English is right for a loanword, and for nothing else.
    if _ENGLISH_FLAG in spoken and _ENGLISH_FLAG in transcribe(_LATIN_WORD.sub(" ", clause), voice):
        raise UnreadableError(clause)
    language = language_of(voice)
    words: Words = []
    is_borrowed = False
    for written in _FLAG.sub(r" \1 ", spoken).split("|"):
        word: list[str] = []
        for phone in written.split():
            if phone[0] == "(":
                is_borrowed = phone == _ENGLISH_FLAG
            else:
                word += _symbols(phone, language, is_borrowed, stresses)
        if word:
            words.append(word)
    return words


def _korean_words(clause: str, stresses: tuple[str, ...]) -> Words:
    first, *pieces = _TENSE_AFFRICATE.split(clause)
    words = _words(first, "ko", stresses)
    for before, piece in zip([first, *pieces], pieces, strict=False):
        (start, *rest), *later = _words(piece, "ko", stresses)
        earlier = words.pop() if words and before[-1:].isalnum() else []
        words += [[*earlier, start, _TENSE, *rest], *later]
    return words


def _soften_russian_l(words: Words, clause: str, voice: str) -> None:
    """The voice reads "ль" as "л", so each of its l's is matched with a letter. A number or a silent л has no match."""

    def places(words: Words) -> list[tuple[list[str], int]]:
        return [(word, place) for word in words for place, phone in enumerate(word) if phone[0] == "ɭ"]

    found = places(words)
    letters = re.findall("ль?", clause)
    if len(letters) != len(found):
        letters = []
        for written in clause.split():
            own, count = re.findall("ль?", written), len(places(_words(written, voice)))
            letters += ([""] * count + own)[len(own) :]
    if len(letters) == len(found):
        for (word, place), letter in zip(found, letters, strict=True):
            word[place] = "ɭʲ" if letter == "ль" else word[place]


@lru_cache(1 << 13)
def _symbols(phone: str, language: str, is_borrowed: bool, stresses: tuple[str, ...] = ()) -> tuple[str, ...]:
    stress = [mark for mark in stresses if mark in phone]
    # Only in Korean does "-" stand for something: a tense consonant.
    phone = re.sub("[ˈˌ']" if language == "ko" else "[ˈˌ'-]", "", phone)
    tone: tuple[str, ...] = ()
    if language in ("vi", "yue") and not is_borrowed and (match := _TONE.fullmatch(phone)):
        phone, tone = match[1], (_TONES.get(match[2], match[2]),)
        if language == "vi" and tone == ("1",):  # The level tone, which has its digit only at a clause's end.
            tone = ()
    if language == "yue" and not is_borrowed:
        phone = phone.replace("nɡ", "ŋ")
    return (*stress, *listed_parts(_DIGIT.sub("", phone)), *tone)


@cache
def _reads_numbers(voice: str) -> bool:
    return bool(transcribe("27", voice).strip())


@cache
def _spelt_out(letter: str, voice: str) -> str | None:
    """What the voice says for a letter that it lacks, such as "letter one E A one". A true name is shorter."""
    if letter.isascii() or not letter.isalpha():
        return None
    phones = _FLAG.sub(" ", transcribe(letter, voice)).replace("|", " ").split()
    if len(phones) < _SPELT_OUT_PHONES:
        return None
    return "".join(symbol for phone in phones for symbol in _symbols(phone, language_of(voice), False))
