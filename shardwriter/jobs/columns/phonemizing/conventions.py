"""Keeping a column of phonemes to one convention, whatever makes or brings them."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from shardwriter.format.manifest import DEFAULT_LANGUAGE, Column, Manifest
from shardwriter.format.members import JSON, PHONEMES, decode_phonemes, decode_text
from shardwriter.format.stored import stored_samples, with_members
from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer, made_by_espeak
from shardwriter.storage.store import Store
from shardwriter.text.arabic.tokens import TOKENS
from shardwriter.text.inventory import SYMBOLS
from shardwriter.text.language import main_foreign_language
from shardwriter.text.revisions import phonemizer_name, reads_differently
from shardwriter.text.styles import ESPEAK
from shardwriter.text.symbols import WORD_BREAK

_EXAMPLES, _STORED = 20, 1000
# A few words may have been corrected by hand. Cutting diphthongs in two changes more than this.
_MOST_DIFFERENT = 0.1
_SYMBOLS_TO_COMPARE = 100
# With fewer distinct symbols than this, one that is absent may be so by chance.
_FULL_ALPHABET = 10
_ALPHABETS = {"capitals": r"[A-Z]{2}|^[A-Z]$", "digits": r"\D\d$", "IPA": r"[æðŋœøθɐ-ʯ]"}
_BREAKS = "word breaks"
_MARKS = {"stress marks": "[ˈˌ]", "lone length marks": "^ː$", _BREAKS: f"^{WORD_BREAK}$"}


class Example(NamedTuple):
    id: str
    text: str
    language: str
    symbols: Sequence[str] = ()


@dataclass
class Convention:
    """Phonemes of one origin: a `phonemizer`'s, or with None a corpus's own. `place` says where they are.

    If a text `has_markup`, such as a tag or IPA, the first revision of our rules spoke it as words.
    """

    phonemizer: str | None
    place: str
    languages: Counter[str] = field(default_factory=Counter)
    symbols: set[str] = field(default_factory=set)
    examples: list[Example] = field(default_factory=list)
    has_markup: bool = False

    @classmethod
    def of_column(cls, store: Store, manifest: Manifest, name: str) -> "Convention":
        column = manifest.columns[name]
        languages = Counter([column.language] if column.language else manifest.languages)
        found = cls(column.phonemizer, f"in {store}", languages, set(column.symbols))
        for shard in manifest.shards:
            samples = list(
                islice((one for one in stored_samples(store, shard, (JSON, name)) if name in one.places), _STORED)
            )
            for sample, (json, phonemes) in with_members(store, samples, (JSON, name)):
                language = column.language or sample.facts["language"]
                found.note(
                    Example(sample.facts["id"], decode_text(json) or "", language, decode_phonemes(phonemes or b""))
                )
            if samples:
                break
        return found

    def note(self, example: Example) -> None:
        self.languages[example.language] += 1
        self.symbols.update(example.symbols)
        self.has_markup = self.has_markup or reads_differently(example.text)
        if example.text and self.languages[example.language] <= _EXAMPLES + 1:
            self.examples.append(example)

    @property
    def column(self) -> Column:
        return Column(kind=PHONEMES, samples=0, phonemizer=self.phonemizer)

    def __str__(self) -> str:
        return f"{self.place} are from {self.phonemizer or 'the corpus'}"


def is_current(convention: Convention, judged_by: Convention | None = None) -> bool:
    """Whether espeak, as it is now, makes such phonemes: for the convention's own texts, or for those of another."""
    if not made_by_espeak(convention.column):
        return False
    if convention.phonemizer == phonemizer_name():
        return True
    texts, espeak = judged_by or convention, Phonemizer.choose(ESPEAK)
    # The first rules read any text as English if no language was named.
    as_english = [one.text for one in convention.examples if one.language == DEFAULT_LANGUAGE]
    if (convention.has_markup and texts.has_markup) or main_foreign_language(as_english):
        return False
    return all(espeak.continues(convention.column, language) for language in texts.languages)


def difference(one: Convention, other: Convention, phonemizer: Phonemizer, is_stored: bool) -> str | None:
    """Why `other` can't join `one`, which `is_stored` if it is a dataset's column. `phonemizer` is the job's."""
    if one.phonemizer and other.phonemizer:
        if is_current(other) and (is_current(one) or is_current(one, other)):
            return None
        if one.phonemizer != other.phonemizer:
            return "They would differ for the same words"
        # Any two lambdas have the same name, and a style's libraries may have changed.
        is_function = phonemizer.name == one.phonemizer and not phonemizer.is_espeak
        return _other_reading(one, phonemizer, is_stored) if is_function else None
    made, ready = (one, other) if one.phonemizer else (other, one)
    is_espeak = made_by_espeak(made.column)
    if is_espeak and (strange := sorted(ready.symbols - {*SYMBOLS, *TOKENS})):
        return f"espeak never gives {strange[0]!r}"
    if ready.examples and made.phonemizer:
        maker = phonemizer if made.phonemizer == phonemizer.name else Phonemizer.of_column(made.column)
        if maker.function:
            return _other_reading(ready, maker, is_stored)
    return _other_alphabet(one, other) or _other_alphabet(other, one)


def _other_reading(given: Convention, phonemizer: Phonemizer, is_strict: bool) -> str | None:
    """Unless it `is_strict`, a few symbols prove nothing: they may be just the words that the phonemizer gets wrong."""
    compared = []
    for one in given.examples:
        with suppress(Exception):  # A user's function may know only the texts that it was made for.
            if symbols := phonemizer.symbols(one.id, one.text, one.language)[0]:
                compared.append((Levenshtein.distance(one.symbols, symbols), one, symbols))
    edits, total = sum(found[0] for found in compared), sum(len(found[1].symbols) for found in compared)
    if edits <= _MOST_DIFFERENT * total or not (is_strict or total >= _SYMBOLS_TO_COMPARE):
        return None
    _, one, symbols = max(compared, key=lambda found: found[0])
    return f"{one.id!r} has `{' '.join(one.symbols[:20])}` where the phonemizer gives `{' '.join(symbols[:20])}`"


def _other_alphabet(one: Convention, other: Convention) -> str | None:
    """A kind of symbol that `one` has, and `other` would have too if they were alike."""
    has, lacks = one.symbols, other.symbols
    are_single_words = bool(other.examples) and not any(" " in example.text for example in other.examples)
    for name, pattern in (_ALPHABETS | _MARKS).items():
        found = sorted(filter(re.compile(pattern).search, has))
        if name in _ALPHABETS:
            is_telling = len(found) > max(len(has) / 5, 1) and len(lacks - has) > len(lacks) / 2
        else:
            is_telling = bool(found) and len(lacks) >= _FULL_ALPHABET and not (name == _BREAKS and are_single_words)
        if is_telling and not any(re.search(pattern, symbol) for symbol in lacks):
            return f"Only one of them has {name}, such as {found[0]!r}"
    return None
