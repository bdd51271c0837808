"""What a `pack` keeps of the datasets among its inputs, as it is stored there."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from shardwriter.corpora.tree.source import PackedDataset
from shardwriter.errors import UsageError
from shardwriter.format.index import BASE_COLUMNS, METADATA_PREFIX
from shardwriter.format.manifest import AudioSettings, Column, PackSettings
from shardwriter.format.members import ALIGNMENT, AUDIO, CODES, JSON, PHONEMES
from shardwriter.jobs.columns.registry import kind_of
from shardwriter.jobs.packing.copied_columns import column_schema
from shardwriter.utterance import Utterance


class Copying:
    """`datasets` have only the columns that are still true of their samples once the job has applied `audio`.

    Attributes:
        originals: The datasets with all columns that were read.
        is_all: Whether the job has no other inputs.
    """

    def __init__(self, datasets: Sequence[PackedDataset], is_all: bool, audio: AudioSettings, adopts: bool) -> None:
        if adopts and datasets:
            raise _not_adoptable(str(datasets[0].store))
        self.originals, self.is_all, self._audio, self._adopts = datasets, is_all and bool(datasets), audio, adopts
        self.datasets = [one._replace(columns=self._lasting(one)) for one in datasets]
        self._by_name = {str(one.store): one for one in self.datasets}
        self._left_metadata = {str(one.store): _metadata_of_lost_columns(one) for one in self.datasets}
        self._loose: Counter[str] = Counter()

    @property
    def changes_audio(self) -> bool:
        return not all(map(self._keeps_audio, self.datasets))

    def _keeps_audio(self, dataset: PackedDataset) -> bool:
        return self._audio in (AudioSettings(), dataset.manifest.settings.audio) or AUDIO not in dataset.columns

    def _lasting(self, dataset: PackedDataset) -> dict[str, Column]:
        of_text = (PHONEMES, ALIGNMENT) if not self._audio.trim_silence else ()
        return {
            name: column
            for name, column in dataset.columns.items()
            if self._keeps_audio(dataset) or name in (JSON, AUDIO, PHONEMES, ALIGNMENT) or column.kind in of_text
        }

    def settings(self) -> PackSettings:
        """Those that all of the datasets were packed with, so that an append to their copy keeps to them."""
        own, plain = [one.manifest.settings for one in self.datasets], PackSettings()
        audio, languages = {one.audio for one in own}, {(one.language, one.names_language) for one in own}
        language, is_named = languages.pop() if len(languages) == 1 else (plain.language, False)
        shared = audio.pop() if len(audio) == 1 else plain.audio
        limits = {one.segment_seconds for one in own}
        seconds = limits.pop() if len(limits) == 1 else None
        return PackSettings(language, shared, any(one.phonemizes for one in own), is_named, segment_seconds=seconds)

    def admit(self, utterance: Utterance, with_codes: set[str]) -> Utterance:
        """With only what is to be copied. `with_codes` are the datasets whose codes are."""
        if (stored := utterance.stored) is None:
            return utterance
        if self._adopts:
            raise _not_adoptable(stored.dataset)
        if (dataset := self._by_name.get(stored.dataset)) is None:
            # The caller may have changed it since, so that its codes and columns are no longer true of it.
            self._loose.update(stored.members.keys())
            return replace(utterance, stored=None)
        kept = dataset.columns.keys() - (() if stored.dataset in with_codes else {CODES})
        left = self._left_metadata[stored.dataset].intersection(stored.attached)
        stored = replace(
            stored,
            shard_columns=stored.shard_columns & kept,
            members={column: member for column, member in stored.members.items() if column in kept},
            fields={column: fields for column, fields in stored.fields.items() if column in kept},
            facts=stored.facts if self._keeps_audio(dataset) else None,
        )
        metadata = {name: value for name, value in (utterance.metadata or {}).items() if name not in left}
        return replace(utterance, stored=stored, metadata=metadata)

    def notes(self, left_by_repeats: set[str]) -> list[str]:
        notes = [
            f"Left behind, since the audio has changed: {', '.join(lost)} of {now.store}"
            for before, now in zip(self.originals, self.datasets, strict=True)
            if (lost := [name for name in before.columns if name not in now.columns and name not in BASE_COLUMNS])
        ]
        if self._loose:
            notes.append(f"Not copied, since pack got utterances and not their dataset: {', '.join(self._loose)}")
        if left_by_repeats:
            notes.append(
                f"Not copied for the duplicates, which stay as they were: {', '.join(sorted(left_by_repeats))}. "
                "`shardwriter update` attaches scores and vectors, and `shardwriter add` makes columns."
            )
        return notes


def _not_adoptable(dataset: str) -> UsageError:
    return UsageError(
        f"{dataset} is a dataset, whose own jobs may delete its tars, so `index` can't point to them. "
        f"Copy it with `shardwriter pack {dataset} --out NEW`."
    )


def _metadata_of_lost_columns(dataset: PackedDataset) -> set[str]:
    """A column's kind may give metadata, which goes when the column does."""
    lost = (name for name in dataset.manifest.columns if name not in dataset.columns and name not in BASE_COLUMNS)
    fields = [field for name in lost for field in column_schema(dataset, name).names]
    if ALIGNMENT not in dataset.columns and (column := dataset.manifest.columns.get(ALIGNMENT)):
        fields += kind_of(column).fields_of(column)
    return {field.removeprefix(METADATA_PREFIX) for field in fields if field.startswith(METADATA_PREFIX)}
