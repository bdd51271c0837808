"""The short codes by which models and libraries know a language."""

from collections.abc import Iterator
from contextlib import suppress

from langcodes import Language, tag_is_valid

from shardwriter.text.voices import find_voice, language_of

WHISPER_CODES = {"nb": "no", "jv": "jw", "fil": "tl"}


def is_language(name: str) -> bool:
    return tag_is_valid(name) or find_voice(name) is not None


def short_codes(language: str) -> Iterator[str]:
    """Those that a language in any usual spelling may have, the nearest first."""
    first = language.strip().lower().replace("_", "-").partition("-")[0]
    yield first
    with suppress(ValueError):
        yield Language.get(first).prefer_macrolanguage().language or ""
    if len(first) > 3 and (voice := find_voice(language)):  # A name, such as "German".
        yield from short_codes(language_of(voice)[:3])


def whisper_codes(language: str) -> list[str]:
    return [WHISPER_CODES.get(code, code) for code in short_codes(language)]
