"""A job's phonemizer: a built-in style, a user's function, or none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from shardwriter.errors import UsageError
from shardwriter.format.manifest import Column
from shardwriter.jobs.transaction.input_versions import function_version
from shardwriter.jobs.transaction.records import digest
from shardwriter.text.arabic import lacks_vowels
from shardwriter.text.arabic.tokens import is_msa
from shardwriter.text.espeak import espeak_version
from shardwriter.text.language import foreign_language
from shardwriter.text.revisions import same_convention
from shardwriter.text.styles import ESPEAK, STYLES, phonemize, recorded_style
from shardwriter.text.styles.style import Style
from shardwriter.text.symbols import ready_symbols
from shardwriter.text.voices import find_voice, is_accepted
from shardwriter.text.word_ends import WordEnds, find_word_ends
from shardwriter.utterance import Alignment

PhonemizerFunction = Callable[[list[str], str], Sequence[Sequence[str]]]


def made_by_espeak(column: Column) -> bool:
    """By the default style, of any version."""
    return recorded_style(column.phonemizer) is STYLES[ESPEAK]


@dataclass(frozen=True)
class Phonemizer:
    """`name` is what the dataset records. A `language` of its own replaces each sample's."""

    choice: PhonemizerFunction | str | None
    name: str | None
    language: str | None = None

    @classmethod
    def choose(cls, choice: PhonemizerFunction | str | None) -> "Phonemizer":
        if choice is None or choice == "none":
            return cls(None, None)
        choice = ESPEAK if choice is phonemize else choice
        if isinstance(choice, str) and choice in STYLES:
            STYLES[choice].require()
            return cls(choice, STYLES[choice].recorded())
        if not callable(choice):
            raise UsageError(
                f"--phonemizer must be {', '.join(STYLES)} or none (or a function, from Python), not {choice!r}."
            )
        return cls(choice, getattr(choice, "__qualname__", type(choice).__qualname__))

    @classmethod
    def of_column(cls, column: Column) -> "Phonemizer":
        """The built-in one that made it, as that is now, and else none."""
        style = recorded_style(column.phonemizer)
        return replace(cls.choose(style.name if style else None), language=column.language)

    @property
    def style(self) -> Style | None:
        return STYLES[self.choice] if isinstance(self.choice, str) else None

    @property
    def function(self) -> PhonemizerFunction | None:
        return STYLES[self.choice] if isinstance(self.choice, str) else self.choice

    @property
    def is_espeak(self) -> bool:
        """Whether it is the default style."""
        return self.choice == ESPEAK

    @property
    def has_voices(self) -> bool:
        return self.style is not None and self.style.has_voices

    def identity(self) -> dict[str, str]:
        if self.style is None:
            return {"phonemizer settings": digest([self.name, function_version(self.function)])}
        espeak = {"espeak": espeak_version()} if self.has_voices else {}
        return espeak if self.is_espeak else espeak | {"phonemizer": self.name or ""}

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
        voice = find_voice(language) if self.has_voices else None
        if self.has_voices and voice is None:
            return None, "unknown language"
        if self.has_voices and is_assumed and self.language is None and foreign_language(text):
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
        def spell(word: str) -> list[str]:
            return self._alike(self.symbols(id, word, language)[0] or [])

        return find_word_ends(alignment.words, self._alike(phonemes), spell)

    def _alike(self, symbols: Sequence[str]) -> list[str]:
        """An aligner's words are in lower case, and a style without voices may keep a text's capitals."""
        return [symbol.lower() for symbol in symbols] if self.style and not self.has_voices else list(symbols)
