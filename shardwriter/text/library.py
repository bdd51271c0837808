"""The espeak-ng library, through phonemizer. That is imported only once it is used, and so never by a loader."""

import logging
import threading
from functools import cache
from typing import Any

# espeak keeps its state in globals.
_lock = threading.Lock()


def transcribe(clause: str, voice: str) -> str:
    """Phones between spaces and words between "|", with stress marks, and with a flag such as "(en)" at each
    change of language."""
    with _lock:
        return "|".join(_backend(voice).phonemize([clause.strip()], separator=_separator(" ", "|"), strip=True))


def transcribe_with_marks(text: str, voice: str, between_phones: str, between_words: str, keeps_stress: bool) -> str:
    """A whole text, with its punctuation put back by phonemizer, and with no flags."""
    separator = _separator(between_phones, between_words)
    with _lock:
        return "".join(_backend(voice, keeps_stress, True).phonemize([text], separator=separator, strip=True))


@cache
def version_number() -> tuple[int, ...]:
    return tuple(_backend_class().version())


@cache
def installed_voices() -> dict[str, str]:
    """Each voice's name in English, by its tag."""
    return dict(_backend_class().supported_languages())


@cache
def _separator(between_phones: str, between_words: str) -> Any:
    from phonemizer.separator import Separator

    return Separator(phone=between_phones, word=between_words)


@cache
def _backend_class() -> Any:
    """With the system's library where there is one, and else the wheel's."""
    import espeakng_loader
    from phonemizer.backend import EspeakBackend
    from phonemizer.backend.espeak.wrapper import EspeakWrapper

    if not EspeakBackend.is_available():
        EspeakWrapper.set_library(espeakng_loader.get_library_path())
        EspeakWrapper.set_data_path(espeakng_loader.get_data_path())
    return EspeakBackend


@cache
def _backend(voice: str, keeps_stress: bool = True, keeps_marks: bool = False) -> Any:
    # phonemizer warns about every loanword and every pair of words that espeak joins.
    quiet = logging.Logger("phonemizer", logging.ERROR)
    # Among punctuation, a flag would pass for a word in brackets.
    flags = "remove-flags" if keeps_marks else "keep-flags"
    return _backend_class()(
        voice, with_stress=keeps_stress, preserve_punctuation=keeps_marks, language_switch=flags, logger=quiet
    )
