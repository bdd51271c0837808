"""The built-in phonemizer: from a transcript to phones, punctuation, tags and word breaks."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import groupby

from shardwriter.errors import UsageError
from shardwriter.text import arabic, ipa
from shardwriter.text.inventory import PUNCTUATION, STRESS, TAGS, UnreadableError, listed_parts
from shardwriter.text.library import version_number
from shardwriter.text.phones import STRESSED, voice_words
from shardwriter.text.scripts import can_read
from shardwriter.text.signs import without_signs
from shardwriter.text.symbols import WORD_BREAK, Words
from shardwriter.text.tags import has_arpabet, split_tags
from shardwriter.text.voices import MANDARIN, is_accepted, language_of, require_voice

_MARKS = re.escape("".join(mark for mark in PUNCTUATION if mark not in ".,:"))
# A point, comma or colon between digits is part of a number or a time.
_PUNCTUATION = re.compile(rf"([{_MARKS}]|(?<!\d)[.,:]|[.,:](?!\d))")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f]")
_SYLLABLE_POINT = re.compile(r"(?<=\S)\.(?=[^\W\d_])")
_PINYIN_UMLAUT = re.compile(r"(?<=\b[ln])u:(?=e?[1-5])")


def phonemize(texts: Iterable[str], language: str = "en-us") -> list[list[str]]:
    """A list of symbols for each text: phones, tones, punctuation, tags, and "_" between words.

    The list is empty for an empty text, for one that the language's voice can't read, and for a language whose voice
    doesn't tell its words apart. All symbols are in `inventory.SYMBOLS`, but "ar-msa" is read by rules of its own,
    and gives the tokens of `arabic.TOKENS`.
    """
    listed = list(texts)
    if isinstance(texts, str) or not all(isinstance(text, str) for text in listed):
        raise UsageError("phonemize takes a list of texts. Pass [text] for a single one.")
    voice = require_voice(language)
    return [_readable_symbols(text, voice) for text in listed]


def espeak_version() -> str:
    """Output varies with the version, so datasets record it."""
    return "espeak-ng " + ".".join(map(str, version_number()))


def _readable_symbols(text: str, voice: str) -> list[str]:
    try:
        return arabic.arabic_tokens(text) if voice == arabic.LANGUAGE else _symbols(text, voice)
    except UnreadableError:
        return []


def _symbols(text: str, voice: str) -> list[str]:
    if has_arpabet(text, language_of(voice) == MANDARIN):
        raise UnreadableError(text)
    symbols: list[str] = []
    after_space = False
    for piece, words in _pieces(_CONTROLS.sub(" ", unicodedata.normalize("NFC", text)), voice):
        after_space |= piece[:1].isspace()
        for word in words:
            # A tag is a word of its own, even in a script without spaces.
            if symbols and (after_space or _is_tag_beside_word(symbols[-1], word[0])):
                symbols.append(WORD_BREAK)
            symbols += word
            after_space = True
        after_space = piece[-1:].isspace() or (after_space and not words)
    return symbols


def _is_tag_beside_word(one: str, other: str) -> bool:
    return (one in TAGS or other in TAGS) and one not in PUNCTUATION and other not in PUNCTUATION


def _pieces(text: str, voice: str) -> Iterator[tuple[str, Words]]:
    """Each clause, punctuation mark and tag, with its words."""
    language = language_of(voice)
    parts = split_tags(text, language == "en")
    speech = " ".join(parts[::2])
    is_ipa = ipa.is_ipa(speech, language)
    are_spaced = is_ipa and ipa.are_spaced_phones(speech, language)
    if not is_ipa and not _is_readable(speech, voice):
        raise UnreadableError(text)
    # In a corpus of capitals, espeak would spell out "IT" and "US".
    is_in_capitals = speech.isupper() and " " in text.strip()
    for place, part in enumerate(parts):
        if place % 2:
            yield part, [[part]]
            continue
        if is_ipa:
            part = ipa.with_hyphens(_SYLLABLE_POINT.sub("", part), are_spaced)
        elif language == MANDARIN:
            part = _PINYIN_UMLAUT.sub("v", part)
        elif is_in_capitals:
            part = _lowered(part, voice)
        # Punctuation is split off here, since some voices use "." within their phones.
        for number, piece in enumerate(_PUNCTUATION.split(part)):
            yield piece, [[piece]] if number % 2 else _clause_words(piece, voice, is_ipa)


def _is_readable(speech: str, voice: str) -> bool:
    if language_of(voice) == MANDARIN:
        from shardwriter.text.mandarin import is_toneless_pinyin  # Its dictionaries take a second to load.

        if is_toneless_pinyin(speech):
            return False
    return is_accepted(voice) and can_read(speech, language_of(voice)) and not ipa.are_parted_letters(speech)


def _lowered(text: str, voice: str) -> str:
    return (text.replace("I", "ı").replace("İ", "i") if voice in ("tr", "az") else text).lower()


def _clause_words(clause: str, voice: str, is_ipa: bool) -> Words:
    language = language_of(voice)
    if not is_ipa and not ipa.has_ipa_word(clause, language):
        return _spelt_words(clause, voice)

    def is_ipa_word(word: str) -> bool:
        return ipa.is_ipa_word(word, language) or (is_ipa and (ipa.has_ipa_letter(word) or word.islower()))

    words: Words = []
    for are_ipa, group in groupby(without_signs(clause, language).split(), is_ipa_word):
        if are_ipa:
            words += filter(None, (_ipa_symbols(word, voice) for word in group))
        else:
            words += _spelt_words(" ".join(group), voice)
    return words


def _ipa_symbols(word: str, voice: str) -> list[str]:
    if word != word.lower():  # Some tools write diphthongs as capitals, each in its own way.
        raise UnreadableError(word)
    pieces = re.sub("['’‿ˌ\u200d]", "", word).split("-")
    phones = ipa.stress_on_vowels([phone for piece in pieces for phone in ipa.split_phones(piece, voice)])
    stress = (STRESS,) if language_of(voice) in STRESSED else ()
    return [symbol for phone in phones for symbol in (stress if phone == STRESS else listed_parts(phone))]


def _spelt_words(clause: str, voice: str) -> Words:
    if language_of(voice) == MANDARIN:
        from shardwriter.text.mandarin import mandarin_words

        return mandarin_words(clause)
    if not is_accepted(voice) and clause.strip():
        raise UnreadableError(clause)
    return voice_words(without_signs(clause, language_of(voice)), voice)
