"""A job's phonemizer: espeak, a user's function, or none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shardwriter.errors import UsageError
from shardwriter.format.manifest import Column
from shardwriter.jobs.transaction.input_versions import function_version
from shardwriter.jobs.transaction.records import digest
from shardwriter.text.arabic import lacks_vowels
from shardwriter.text.arabic.tokens import is_msa
from shardwriter.text.espeak import espeak_version, phonemize
from shardwriter.text.language import foreign_language
from shardwriter.text.revisions import phonemizer_name, same_convention
from shardwriter.text.symbols import ready_symbols
from shardwriter.text.voices import find_voice, is_accepted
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
            return cls(phonemize, phonemizer_name())
        if not callable(choice):
            raise UsageError(f"--phonemizer must be espeak or none (or a function, from Python), not {choice!r}.")
        return cls(choice, getattr(choice, "__qualname__", type(choice).__qualname__))

    @property
    def is_espeak(self) -> bool:
        return self.function is phonemize

    def identity(self) -> dict[str, str]:
        if self.is_espeak:
            return {"espeak": espeak_version()}
        return {"phonemizer settings": digest([self.name, function_version(self.function)])}

    def continues(self, column: Column, language: str) -> bool:
        """Whether its phonemes for that language follow the convention of the column's own phonemizer."""
        if self.is_espeak and made_by_espeak(column):
            return same_convention(column.phonemizer or "", self.language or language)
        return self.name == column.phonemizer

    def symbols(
        self, id: str, text: str | None, language: str, is_assumed: bool = False
    ) -> tuple[list[str] | None, str | None]:
        """The text's phonemes, or else why it has none. With `is_assumed`, nobody named the language."""
        language = self.language or language
        if self.function is None:
            return None, "no phonemizer"
        if not text or not text.strip():
            return None, "no text"
        voice = find_voice(language) if self.is_espeak else None
        if self.is_espeak and voice is None:
            return None, "unknown language"
        if self.is_espeak and is_assumed and self.language is None and foreign_language(text):
            return None, "not English"
        # One text a call, so that no odd text can shift its neighbours' phonemes.
        found = self.function([text], language)
        try:
            (symbols,) = map(ready_symbols, found)
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"The phonemizer must give a list of symbols for each text, but for {id!r}: {error}."
            ) from None
        if symbols and self.is_espeak and is_msa(language) and lacks_vowels(text):
            return None, "no vowel marks"
        if symbols:
            return symbols, None
        return None, "no reliable voice" if voice and not is_accepted(voice) else "unreadable text"

    def word_ends(self, id: str, alignment: Alignment, phonemes: Sequence[str], language: str) -> WordEnds:
        return find_word_ends(alignment.words, phonemes, lambda word: self.symbols(id, word, language)[0] or [])
