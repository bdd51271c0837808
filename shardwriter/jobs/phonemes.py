"""A job's phonemizer: espeak, a user's function, or none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shardwriter.errors import UsageError
from shardwriter.format.manifest import Column
from shardwriter.text.arabic import lacks_vowels
from shardwriter.text.arabic.tokens import are_phonemes, is_msa, to_tokens
from shardwriter.text.espeak import espeak_version, find_voice, phonemize
from shardwriter.text.symbols import check_symbols
from shardwriter.text.word_ends import WordEnds, find_word_ends
from shardwriter.utterance import Alignment

PhonemizerFunction = Callable[[list[str], str], Sequence[Sequence[str]]]

ESPEAK = "espeak"


def made_by_espeak(column: Column) -> bool:
    """Of any version."""
    return (column.phonemizer or "").startswith(ESPEAK)


@dataclass(frozen=True)
class Phonemizer:
    """`name` is what the dataset records. A `language` of its own replaces each sample's."""

    function: PhonemizerFunction | None
    name: str | None
    language: str | None = None

    @classmethod
    def choose(cls, choice: PhonemizerFunction | str | None) -> "Phonemizer":
        if choice is None or choice == "none":
            return cls(None, None)
        if choice == ESPEAK or choice is phonemize:
            return cls(phonemize, espeak_version())
        if not callable(choice):
            raise UsageError(f"--phonemizer must be espeak or none (or a function, from Python), not {choice!r}.")
        return cls(choice, getattr(choice, "__qualname__", type(choice).__qualname__))

    @property
    def is_espeak(self) -> bool:
        return self.function is phonemize

    def symbols(self, id: str, text: str | None, language: str) -> tuple[list[str] | None, str | None]:
        """The text's phonemes, or else why it has none."""
        language = self.language or language
        if self.function is None:
            return None, "no phonemizer"
        if not text or not text.strip():
            return None, "no text"
        if self.is_espeak and find_voice(language) is None:
            return None, "unknown language"
        # One text a call, so that no odd text can shift its neighbours' phonemes.
        found = self.function([text], language)
        try:
            (symbols,) = map(check_symbols, found)
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"The phonemizer must give a list of symbols for each text, but for {id!r}: {error}."
            ) from None
        if symbols and self.is_espeak and is_msa(language) and lacks_vowels(text):
            return None, "no vowel marks"
        return (symbols, None) if symbols else (None, "unreadable text")

    def ready(self, phonemes: Sequence[str], language: str) -> list[str]:
        """A corpus's own phonemes as they are stored: unchanged, but that Arabic ones become tokens of its table."""
        return to_tokens(phonemes) if is_msa(language) and are_phonemes(phonemes) else list(phonemes)

    def word_ends(self, id: str, alignment: Alignment, phonemes: Sequence[str], language: str) -> WordEnds:
        return find_word_ends(alignment.words, phonemes, lambda word: self.symbols(id, word, language)[0] or [])
