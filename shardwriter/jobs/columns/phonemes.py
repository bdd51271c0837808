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
from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer, PhonemizerFunction
from shardwriter.jobs.columns.phonemizing.vocabulary import built_in_table, with_symbols, with_table
from shardwriter.jobs.transaction.recovery import OpenDataset
from shardwriter.text.styles import STYLES, recorded_style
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
        """A style's versions are checked apart."""
        style = recorded_style(column.phonemizer)
        return super().origin(column.replace(phonemizer=style.name) if style else column)

    @classmethod
    def summarise(cls, column: Column, written: Written) -> Column:
        return with_symbols(column, written.symbols)

    @classmethod
    def again(cls, dataset: OpenDataset, name: str, device: str) -> Plan | None:
        column = dataset.manifest.columns[name]
        style = recorded_style(column.phonemizer)
        return plan_phonemes(dataset, name, style.name, column.language) if style else None


def plan_phonemes(
    dataset: OpenDataset, name: str | None, choice: PhonemizerFunction | str, language: str | None
) -> Plan:
    (store, manifest, _), phonemizer = dataset, replace(Phonemizer.choose(choice), language=language)
    if phonemizer.function is None:
        raise UsageError(f"--phonemizer must be {', '.join(STYLES)}, or a function, from Python.")
    if phonemizer.has_voices and language is not None:
        require_voice(language)
    elif phonemizer.has_voices and manifest.settings.assumes_english:
        require_english_dataset(store, manifest)
    column = Column(kind=PHONEMES, samples=0, phonemizer=phonemizer.name, language=language)
    style = phonemizer.style.name if phonemizer.style and not phonemizer.is_espeak else None
    name = name or Phonemes.default_name(manifest, column, "_".join(filter(None, [PHONEMES, style, language])))
    languages = [language] if language else list(manifest.languages)
    if name in manifest.columns and Phonemes.continues(manifest.columns[name], column):
        made = Convention(phonemizer.name, "that are still to be made", Counter(languages), has_markup=True)
        if why := difference(old := Convention.of_column(store, manifest, name), made, phonemizer, is_stored=True):
            raise UsageError(f"The phonemes {old}, and those {made}. {why}. Give the new ones their own --name.")
    column = with_table(column, built_in_table(column, languages))
    return Plan(name, Phonemes(phonemizer, column, list(manifest.of_kind(ALIGNMENT))))
