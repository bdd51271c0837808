"""Words and phones in time, from TextGrids or ready in the corpus, and the ends of words in the phonemes."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shardwriter.corpora.textgrids.tiers import AlignmentFolder
from shardwriter.errors import CorpusError
from shardwriter.format.catalog import catalog_values
from shardwriter.format.forms import FORMS
from shardwriter.format.manifest import Column, Manifest
from shardwriter.format.members import ALIGNMENT, PHONEMES, file_name
from shardwriter.jobs.columns.kind import ColumnKind, Draft, Made, Plan
from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer
from shardwriter.jobs.transaction.input_versions import folder_version
from shardwriter.jobs.transaction.recovery import OpenDataset
from shardwriter.storage.urls import StorageOptions, Url
from shardwriter.text.word_ends import WordEnds, increasing
from shardwriter.utterance import Alignment, Interval, Utterance

# An aligner rounds to its own frames, and decoders differ on a lossy file's padding.
_OVERHANG_SECONDS = 0.15


def with_word_ends(value: object, ends: Mapping[str, WordEnds]) -> Made:
    """`ends` are by their fields."""
    found = {name: own for name, own in ends.items() if own}
    return Made(value, found, why_no_word_ends=None if len(found) == len(ends) else "words don't match the text")


@dataclass(frozen=True)
class Alignments(ColumnKind):
    """`phonemizers` are those of the columns of phonemes that it `uses`. `versions` are of all that it reads."""

    form = FORMS[ALIGNMENT]
    fills_gaps = True  # An aligner may yet give what it missed.

    phonemizers: Mapping[str, Phonemizer]
    uses: Sequence[str] = ()
    folder: AlignmentFolder | None = None
    versions: dict[str, str] = field(default_factory=dict)

    def make(self, sample: Draft) -> Made:
        if self.folder is None:
            return Made()
        try:
            alignment = self.folder.find(sample.facts["id"], file_name(sample.facts["id"]))
        except CorpusError as error:
            raise CorpusError(f"{error} Mend or remove that file, and run again.") from None
        fitted, why_not = _fitted(alignment, sample) if alignment else (None, "no TextGrid")
        return with_word_ends(fitted, self._word_ends(fitted, sample)) if fitted else Made(why_not=why_not)

    def given(self, utterance: Utterance, sample: Draft) -> Made | None:
        fitted, why_not = _fitted(utterance.alignment, sample) if utterance.alignment else (None, None)
        if utterance.word_ends is not None and (symbols := sample.values.get(PHONEMES)):
            moved = [(time - sample.trimmed_seconds, min(count, len(symbols))) for time, count in utterance.word_ends]
            ends = {f"{PHONEMES}.word_ends": moved}
        elif fitted:
            ends = self._word_ends(fitted, sample)
        else:
            return Made(why_no_word_ends=why_not)
        return with_word_ends(fitted, {name: increasing(own) for name, own in ends.items()})

    def _word_ends(self, alignment: Alignment, sample: Draft) -> dict[str, WordEnds]:
        return {
            f"{name}.word_ends": phonemizer.word_ends(sample.facts["id"], alignment, symbols, sample.facts["language"])
            for name, phonemizer in self.phonemizers.items()
            if (symbols := sample.values.get(name))
        }

    def column(self) -> Column:
        return Column(kind=ALIGNMENT, samples=0)

    def identity(self) -> dict[str, str]:
        return self.versions


def _fitted(alignment: Alignment, sample: Draft) -> tuple[Alignment | None, str | None]:
    """In the seconds of the audio that is stored, or else why it can't be that audio's."""
    end = max((interval.end for interval in (*alignment.words, *alignment.phones)), default=0.0)
    if end > (sample.untrimmed_seconds or sample.seconds) + _OVERHANG_SECONDS:
        return None, "alignment longer than the audio"

    def moved(time: float) -> float:
        return min(max(time - sample.trimmed_seconds, 0.0), sample.seconds)

    tiers = alignment.words, alignment.phones
    return Alignment(*([Interval(moved(a), moved(b), label) for a, b, label in tier] for tier in tiers)), None


def plan_alignments(dataset: OpenDataset, name: str | None, url: Url, options: StorageOptions | None) -> Plan:
    manifest, folder = dataset.manifest, AlignmentFolder(url, options)
    folder.expect(catalog_values(dataset.store, manifest, "id"))
    if manifest.settings.audio.trim_silence:
        warnings.warn("The audio was trimmed, so only TextGrids made from `shardwriter export` fit it.", stacklevel=1)
    phonemizers, versions = phonemizers_of(manifest)
    versions["TextGrids"] = folder_version(url, options, ".textgrid")
    return Plan(name or ALIGNMENT, Alignments(phonemizers, list(phonemizers), folder, versions))


def continued_alignments(datasets: Sequence[Mapping[str, Column]]) -> Column:
    """For an append or a copy, from each dataset's columns. It keeps the model that aligned any, for its scores."""
    settings = (columns[ALIGNMENT].settings for columns in datasets if ALIGNMENT in columns)
    return Column(kind=ALIGNMENT, samples=0, settings=next(filter(None, settings), None))


def phonemizers_of(manifest: Manifest) -> tuple[dict[str, Phonemizer], dict[str, str]]:
    """By their columns, and their versions."""
    # Phonemes of another origin get word ends only where they have as many words as the alignment.
    phonemizers = {name: Phonemizer.of_column(column) for name, column in manifest.of_kind(PHONEMES).items()}
    versions = {key: value for one in phonemizers.values() if one.style for key, value in one.identity().items()}
    return phonemizers, versions
