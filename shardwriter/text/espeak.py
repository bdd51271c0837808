"""Phonemes from espeak-ng, through phonemizer."""

import logging
import re
import threading
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import Any

import espeakng_loader
from phonemizer.backend import EspeakBackend
from phonemizer.backend.espeak.wrapper import EspeakWrapper
from phonemizer.separator import Separator

from shardwriter.errors import UsageError
from shardwriter.text import arabic
from shardwriter.text.scripts import can_read
from shardwriter.text.symbols import WORD_BREAK

_MARKS = re.escape(';!?¡¿—…"«»“”„(){}[]。，、！？；：「」『』（）،؛؟।')
# A point, comma or colon between digits is part of a number or a time.
_PUNCTUATION = re.compile(rf"([{_MARKS}]|(?<!\d)[.,:]|[.,:](?!\d))")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f]")
_SEPARATOR = Separator(phone=" ", word="|")
_ALIASES = {"en": "en-us", "fr": "fr-fr", "no": "nb", "zh": "cmn", "zh-hk": "yue"} | {
    "english": "en-us",
    "french": "fr-fr",
    "spanish": "es",
    "portuguese": "pt",
    "norwegian": "nb",
    "chinese": "cmn",
    "mandarin": "cmn",
    "cantonese": "yue",
}

_SPELT_OUT_PHONES = 12

# espeak keeps its state in globals.
_lock = threading.Lock()


def phonemize(texts: Iterable[str], language: str = "en-us") -> list[list[str]]:
    """A list of symbols for each text: phones without stress marks, punctuation, and "_" between words.

    The list is empty for an empty text, and for one in a script that the language's voice can't read.
    "ar-msa" is read by rules of its own, and gives the tokens of `arabic.TOKENS`.
    """
    listed = list(texts)
    if isinstance(texts, str) or not all(isinstance(text, str) for text in listed):
        raise UsageError("phonemize takes a list of texts. Pass [text] for a single one.")
    if arabic.is_msa(language):
        return [arabic.arabic_tokens(text) for text in listed]
    voice = require_voice(language)
    with _lock:
        return [_readable_symbols(text, voice) for text in listed]


@cache
def find_voice(language: str) -> str | None:
    """espeak's voice for a language tag in any of its usual spellings, such as "en", "EN_us", "zh-CN" or "German"."""
    tag = language.strip().lower().replace("_", "-")
    if tag == arabic.LANGUAGE:  # It stands in for a voice, and never reaches espeak.
        return tag
    for candidate in (tag, tag.partition("-")[0]):
        if voice := _voices().get(_ALIASES.get(candidate, candidate)):
            return voice
    return None


def require_voice(language: str) -> str:
    voice = find_voice(language)
    if voice is None:
        known = sorted({voice.partition("-")[0] for voice in _voices().values()})
        raise UsageError(f"espeak-ng has no language {language!r}. It has {', '.join(known)}.")
    return voice


def espeak_version() -> str:
    """Output varies with the version, so datasets record it."""
    locate_espeak()
    return "espeak-ng " + ".".join(map(str, EspeakBackend.version()))


@cache
def locate_espeak() -> None:
    """Use the system's library where there is one, and else the wheel's."""
    if not EspeakBackend.is_available():
        EspeakWrapper.set_library(espeakng_loader.get_library_path())
        EspeakWrapper.set_data_path(espeakng_loader.get_data_path())


@cache
def _voices() -> dict[str, str]:
    locate_espeak()
    names = EspeakBackend.supported_languages()
    by_name = {name.lower().partition(" (")[0]: voice for voice, name in reversed(names.items())}
    return by_name | {voice.lower(): voice for voice in names}


@cache
def _backend(voice: str) -> Any:
    # phonemizer warns about every loanword and every pair of words that espeak joins.
    quiet = logging.Logger("phonemizer", logging.ERROR)
    return EspeakBackend(voice, language_switch="remove-flags", logger=quiet)


def _readable_symbols(text: str, voice: str) -> list[str]:
    if not can_read(text, voice):
        return []
    symbols = _symbols(text, voice)
    names = [_spelt_out(letter, voice) for letter in set(text) if letter.isalpha() and not letter.isascii()]
    spoken = "".join(symbols).replace(WORD_BREAK, "") if any(names) else ""
    return [] if any(name in spoken for name in names if name) else symbols


@cache
def _spelt_out(letter: str, voice: str) -> str | None:
    """What the voice says for a letter that it lacks, such as "letter one E A one". A true name is shorter."""
    phones = [phone for word in _words(letter, voice) for phone in word]
    return "".join(phones) if len(phones) >= _SPELT_OUT_PHONES else None


def _symbols(text: str, voice: str) -> list[str]:
    text = _CONTROLS.sub(" ", unicodedata.normalize("NFC", text))
    if text.isupper() and " " in text.strip():
        text = text.lower()  # In a corpus of capitals, espeak would spell out "IT" and "US".
    symbols: list[str] = []
    after_space = False
    # Punctuation is split off here, since some voices use "." within their phones.
    for place, piece in enumerate(_PUNCTUATION.split(text)):
        after_space |= piece[:1].isspace()
        words = [[piece]] if place % 2 else _words(piece, voice)
        for word in words:
            if symbols and after_space:
                symbols.append(WORD_BREAK)
            symbols += word
            after_space = True
        after_space = piece[-1:].isspace() or (after_space and not words)
    return symbols


def _words(clause: str, voice: str) -> list[list[str]]:
    if not clause.strip():
        return []
    spoken = "|".join(_backend(voice).phonemize([clause.strip()], separator=_SEPARATOR, strip=True))
    return [word.split() for word in spoken.split("|") if word.strip()]
