"""The built-in phonemizer: from a transcript to phones, punctuation, tags and word breaks."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby

from shardwriter.text import arabic, ipa
from shardwriter.text.inventory import PUNCTUATION, STRESSES, TAGS, UnreadableError, listed_parts
from shardwriter.text.library import version_number
from shardwriter.text.phones import kept_stresses, voice_words
from shardwriter.text.scripts import can_read
from shardwriter.text.signs import without_signs
from shardwriter.text.symbols import WORD_BREAK, Words
from shardwriter.text.tags import has_arpabet, split_tags
from shardwriter.text.voices import MANDARIN, is_accepted, language_of

_MARKS = re.escape("".join(mark for mark in PUNCTUATION if mark not in ".,:"))
# A point, comma or colon between digits is part of a number or a time.
_PUNCTUATION = re.compile(rf"([{_MARKS}]|(?<!\d)[.,:]|[.,:](?!\d))")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f]")
_SYLLABLE_POINT = re.compile(r"(?<=\S)\.(?=[^\W\d_])")
_PINYIN_UMLAUT = re.compile(r"(?<=\b[ln])u:(?=e?[1-5])")


def espeak_version() -> str:
    """Output varies with the version, so datasets record it."""
    return "espeak-ng " + ".".join(map(str, version_number()))


def spoken_text(text: str, voice: str) -> str:
    """For espeak-ng to read whole: without the tags and signs that nobody says, and not all in capitals.

    Raises UnreadableError for what only `espeak_symbols` reads rightly, and for what even that can't.
    """
    language = language_of(voice)
    parts = split_tags(_clean(text), language == "en")
    speech = "".join(" " if place % 2 and part in TAGS else part for place, part in enumerate(parts))
    if language == MANDARIN or voice == arabic.LANGUAGE or ipa.has_ipa_word(speech, language):
        raise UnreadableError(text)
    if ipa.is_ipa(speech, language) or not espeak_symbols(text, voice):
        raise UnreadableError(text)
    pieces = _PUNCTUATION.split(lowered(speech, voice) if _is_in_capitals(speech, text) else speech)
    pieces[::2] = (without_signs(piece, language) for piece in pieces[::2])
    return " ".join("".join(pieces).split())


def espeak_symbols(text: str, voice: str, keeps_stress: bool = False) -> list[str]:
    """Raises UnreadableError. Without `keeps_stress`, only the languages that need it have a main stress."""
    if has_arpabet(text, language_of(voice) == MANDARIN):
        raise UnreadableError(text)
    symbols: list[str] = []
    after_space = False
    for piece, words in _pieces(_clean(text), voice, keeps_stress):
        after_space |= piece[:1].isspace()
        for word in words:
            # A tag is a word of its own, even in a script without spaces.
            if symbols and (after_space or _is_tag_beside_word(symbols[-1], word[0])):
                symbols.append(WORD_BREAK)
            symbols += word
            after_space = True
        after_space = piece[-1:].isspace() or (after_space and not words)
    return symbols


def _clean(text: str) -> str:
    return _CONTROLS.sub(" ", unicodedata.normalize("NFC", text))


def _is_in_capitals(speech: str, text: str) -> bool:
    """In a corpus of capitals, espeak would spell out "IT" and "US"."""
    return speech.isupper() and " " in text.strip()


def _is_tag_beside_word(one: str, other: str) -> bool:
    return (one in TAGS or other in TAGS) and one not in PUNCTUATION and other not in PUNCTUATION


def _pieces(text: str, voice: str, keeps_stress: bool) -> Iterator[tuple[str, Words]]:
    """Each clause, punctuation mark and tag, with its words."""
    language = language_of(voice)
    parts = split_tags(text, language == "en")
    speech = " ".join(parts[::2])
    is_ipa = ipa.is_ipa(speech, language)
    are_spaced = is_ipa and ipa.are_spaced_phones(speech, language)
    if not is_ipa and not _is_readable(speech, voice):
        raise UnreadableError(text)
    is_in_capitals = _is_in_capitals(speech, text)
    for place, part in enumerate(parts):
        if place % 2:
            yield part, [[part]]
            continue
        if is_ipa:
            part = ipa.with_hyphens(_SYLLABLE_POINT.sub("", part), are_spaced)
        elif language == MANDARIN:
            part = _PINYIN_UMLAUT.sub("v", part)
        elif is_in_capitals:
            part = lowered(part, voice)
        # Punctuation is split off here, since some voices use "." within their phones.
        for number, piece in enumerate(_PUNCTUATION.split(part)):
            yield piece, [[piece]] if number % 2 else _clause_words(piece, voice, is_ipa, keeps_stress)


def _is_readable(speech: str, voice: str) -> bool:
    if language_of(voice) == MANDARIN:
        from shardwriter.text.mandarin import is_toneless_pinyin  # Its dictionaries take a second to load.

        if is_toneless_pinyin(speech):
            return False
    return is_accepted(voice) and can_read(speech, language_of(voice)) and not ipa.are_parted_letters(speech)


def lowered(text: str, voice: str) -> str:
    return (text.replace("I", "ı").replace("İ", "i") if voice in ("tr", "az") else text).lower()


def _clause_words(clause: str, voice: str, is_ipa: bool, keeps_stress: bool) -> Words:
    language = language_of(voice)
    if not is_ipa and not ipa.has_ipa_word(clause, language):
        return _spelt_words(clause, voice, keeps_stress)

    def is_ipa_word(word: str) -> bool:
        return ipa.is_ipa_word(word, language) or (is_ipa and (ipa.has_ipa_letter(word) or word.islower()))

    words: Words = []
    for are_ipa, group in groupby(without_signs(clause, language).split(), is_ipa_word):
        if are_ipa:
            words += filter(None, (_ipa_symbols(word, voice, keeps_stress) for word in group))
        else:
            words += _spelt_words(" ".join(group), voice, keeps_stress)
    return words


def _ipa_symbols(word: str, voice: str, keeps_stress: bool) -> list[str]:
    if word != word.lower():  # Some tools write diphthongs as capitals, each in its own way.
        raise UnreadableError(word)
    pieces = re.sub("['’‿\u200d]" if keeps_stress else "['’‿ˌ\u200d]", "", word).split("-")
    phones = ipa.stress_on_vowels([phone for piece in pieces for phone in ipa.split_phones(piece, voice)])
    symbols = [symbol for phone in phones for symbol in ([phone] if phone in STRESSES else listed_parts(phone))]
    return [symbol for symbol in symbols if symbol not in STRESSES or symbol in kept_stresses(voice, keeps_stress)]


def _spelt_words(clause: str, voice: str, keeps_stress: bool) -> Words:
    if language_of(voice) == MANDARIN:
        from shardwriter.text.mandarin import mandarin_words

        return mandarin_words(clause, keeps_stress)
    if not is_accepted(voice) and clause.strip():
        raise UnreadableError(clause)
    return voice_words(without_signs(clause, language_of(voice)), voice, keeps_stress)
