"""Phonemes: made from the text, or ready in the corpus."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from shardwriter.errors import UsageError
from shardwriter.format.forms import FORMS
from shardwriter.format.manifest import Column
from shardwriter.format.members import ALIGNMENT, JSON, PHONEMES
from shardwriter.jobs.columns.alignment import with_word_ends
from shardwriter.jobs.columns.kind import ColumnKind, Draft, Made, Plan, Written
from shardwriter.jobs.columns.phonemizing.conventions import Convention, difference
from shardwriter.jobs.columns.phonemizing.languages import require_english_dataset
from shardwriter.jobs.columns.phonemizing.phonemizer import ESPEAK, Phonemizer, PhonemizerFunction, made_by_espeak
from shardwriter.jobs.columns.phonemizing.vocabulary import espeak_table, with_symbols, with_table
from shardwriter.jobs.transaction.recovery import OpenDataset
from shardwriter.text.voices import require_voice
from shardwriter.utterance import Utterance


@dataclass(frozen=True)
class Phonemes(ColumnKind):
    """It `uses` the dataset's columns of alignments, for the word ends."""

    form = FORMS[PHONEMES]
    needs = (JSON,)

    phonemizer: Phonemizer
    recorded: Column
    uses: Sequence[str] = ()

    def make(self, sample: Draft) -> Made:
        id, language, text = sample.facts["id"], sample.facts["language"], sample.values[JSON]["text"]
        symbols, why_not = self.phonemizer.symbols(id, text, language, sample.assumes_language)
        if symbols is None:
            return Made(why_not=why_not)
        if alignments := [sample.values[name] for name in self.uses if name in sample.values]:
            ends = self.phonemizer.word_ends(id, alignments[-1], symbols, language)
            return with_word_ends(symbols, {"word_ends": ends})
        return Made(symbols)

    def given(self, utterance: Utterance, sample: Draft) -> Made | None:
        return None if utterance.phonemes is None else Made(utterance.phonemes or None, why_not="given as empty")

    def column(self) -> Column:
        return self.recorded

    def identity(self) -> dict[str, str]:
        return self.phonemizer.identity()

    @classmethod
    def origin(cls, column: Column) -> Column:
        """espeak's version is checked apart."""
        return super().origin(column.replace(phonemizer=ESPEAK) if made_by_espeak(column) else column)

    @classmethod
    def summarise(cls, column: Column, written: Written) -> Column:
        return with_symbols(column, written.symbols)

    @classmethod
    def again(cls, dataset: OpenDataset, name: str, device: str) -> Plan | None:
        column = dataset.manifest.columns[name]
        return plan_phonemes(dataset, name, ESPEAK, column.language) if made_by_espeak(column) else None


def plan_phonemes(
    dataset: OpenDataset, name: str | None, choice: PhonemizerFunction | str, language: str | None
) -> Plan:
    (store, manifest, _), phonemizer = dataset, replace(Phonemizer.choose(choice), language=language)
    if phonemizer.function is None:
        raise UsageError("--phonemizer must be espeak, or a function, from Python.")
    if phonemizer.is_espeak and language is not None:
        require_voice(language)
    elif phonemizer.is_espeak and manifest.settings.assumes_english:
        require_english_dataset(store, manifest)
    column = Column(kind=PHONEMES, samples=0, phonemizer=phonemizer.name, language=language)
    name = name or Phonemes.default_name(manifest, column, f"{PHONEMES}_{language}" if language else PHONEMES)
    languages = [language] if language else list(manifest.languages)
    if name in manifest.columns and Phonemes.continues(manifest.columns[name], column):
        made = Convention(phonemizer.name, "that are still to be made", Counter(languages), has_markup=True)
        if why := difference(old := Convention.of_column(store, manifest, name), made, phonemizer, is_stored=True):
            raise UsageError(f"The phonemes {old}, and those {made}. {why}. Give the new ones their own --name.")
    column = with_table(column, espeak_table(languages) if phonemizer.is_espeak else ())
    return Plan(name, Phonemes(phonemizer, column, list(manifest.of_kind(ALIGNMENT))))
