"""What a recogniser hears in each sample, and how far a text that the sample has is from that."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardwriter.audio.resample import resample
from shardwriter.common.extras import require_extra
from shardwriter.errors import UsageError
from shardwriter.format.catalog import read_catalog
from shardwriter.format.forms import FORMS
from shardwriter.format.index import METADATA_PREFIX
from shardwriter.format.manifest import Column
from shardwriter.format.members import AUDIO, JSON, TEXT_MODEL, TRANSCRIPT
from shardwriter.jobs.columns.kind import ColumnKind, Draft, Made, Plan, Written, wherever_its_model_lies
from shardwriter.jobs.execution.encoding import ModelRunner, Unencoded
from shardwriter.jobs.transaction.recovery import OpenDataset
from shardwriter.listening.checkpoint import Checkpoint
from shardwriter.listening.error_rate import character_error_rate
from shardwriter.listening.recogniser import Recogniser, Request
from shardwriter.listening.transcript import UNSURE, Transcript
from shardwriter.text.language import foreign_language
from shardwriter.text.language_codes import is_language, short_codes

# A field of the column's index: true while a sample that has no text is still to be given the heard one.
WAITS = "waits"
_CER, _WHY_NOT = "cer", "why_not"


@dataclass(frozen=True)
class Transcripts(ColumnKind):
    """`language` is that of the samples for which none was named. `field` names the metadata of the error rate."""

    form = FORMS[TRANSCRIPT]
    needs = (JSON, AUDIO)

    model: str
    version: str
    language: str | None
    field: str

    @classmethod
    def fields_of(cls, column: Column) -> Mapping[str, pa.DataType]:
        rate = METADATA_PREFIX + (column.settings or {}).get("field", _CER)
        return {rate: pa.float64(), WAITS: pa.bool_(), _WHY_NOT: pa.string()}

    @property
    def recogniser(self) -> Recogniser:
        return Recogniser(Checkpoint(self.model, self.version))

    def make(self, sample: Draft) -> Made:
        wave = resample(*sample.audio(), Recogniser.sample_rate)
        return Made(Unencoded(wave, Request.of(wave, self._known_language(sample))))

    def _known_language(self, sample: Draft) -> str | None:
        """English that was only assumed counts if the sample's text bears it out."""
        language: str = sample.facts["language"]
        if not sample.assumes_language:
            return language
        text = _text_of(sample)
        return self.language or (language if text and not foreign_language(text) else None)

    def heard(self, sample: Draft, result: Transcript) -> Made:
        fields: dict[str, Any] = {_WHY_NOT: result.why_not}
        if not (text := _text_of(sample)):
            fields[WAITS] = result.text is not None
        elif result.words is not None and sample.values[JSON].get("metadata", {}).get(TEXT_MODEL) != self.model:
            language = self._known_language(sample) or result.language or foreign_language(text) or ""
            fields[METADATA_PREFIX + self.field] = character_error_rate(text, result.words, language)
        return Made(result._asdict(), fields)

    @classmethod
    def summarise(cls, column: Column, written: Written) -> Column:
        faults = Counter(reason for reasons in written.values(_WHY_NOT) for reason in reasons)
        return column.replace(statistics=dict(sorted(faults.items())) or None)

    @classmethod
    def origin(cls, column: Column) -> Column:
        return wherever_its_model_lies(super().origin(column))

    @classmethod
    def again(cls, dataset: OpenDataset, name: str, device: str) -> Plan | None:
        plan = super().again(dataset, name, device)
        return plan.kind.plan(name) if plan and isinstance(plan.kind, cls) else None

    def plan(self, name: str) -> Plan:
        return Plan(name, self, ModelRunner(self.recogniser))


@dataclass(frozen=True)
class Comparing(ColumnKind):
    """Makes a column of `transcripts` again after a correction, from the member that it `uses`. No model runs."""

    form = FORMS[TRANSCRIPT]
    needs = (JSON,)

    transcripts: Transcripts
    uses: Sequence[str] = ()

    def make(self, sample: Draft) -> Made:
        if self.uses[0] not in sample.values:
            return Made()
        result = Transcript(**sample.values.pop(self.uses[0]))
        follows_language = result.language is not None or result.why_not == UNSURE
        codes = set(short_codes(sample.facts["language"]))
        if follows_language and not sample.assumes_language and result.language not in codes:
            return Made(why_not="the model listened for another language")
        return self.transcripts.heard(sample, result)


def _text_of(sample: Draft) -> str:
    return (sample.values[JSON]["text"] or "").strip()


def plan_transcripts(dataset: OpenDataset, name: str | None, model: str | Path, language: str | None) -> Plan:
    require_extra("prepare", "--transcribe", "onnxruntime", "silero_vad", "text_to_num")
    store, manifest, _ = dataset
    if language is not None:
        _require_language(dataset, language)
    if (models := METADATA_PREFIX + TEXT_MODEL) in manifest.catalog and next(
        read_catalog(store, manifest, models)
    ).type != pa.string():
        raise UsageError(
            f"{store} has metadata {TEXT_MODEL} that is no text, and --transcribe names its model there. "
            "Pack it again with that field under another name."
        )
    stored = {other: column.settings or {} for other, column in manifest.of_kind(TRANSCRIPT).items()}
    earlier = (Checkpoint(own["model"], own["version"]) for own in stored.values() if own.get("model") == str(model))
    checkpoint = Checkpoint.named(model, next(earlier, None))
    Recogniser(checkpoint).require_usable()
    chosen = {"version": checkpoint.version, "language": language}
    name = name or next((other for other, own in stored.items() if chosen.items() <= own.items()), None)
    if name is None:
        is_free = TRANSCRIPT not in manifest.columns and METADATA_PREFIX + _CER not in manifest.catalog
        name = TRANSCRIPT if is_free else _name_after(checkpoint.source, language)
    field = _CER if name == TRANSCRIPT else f"{name.replace('-', '_')}_{_CER}"
    return Transcripts(checkpoint.source, checkpoint.version, language, field).plan(name)


def _require_language(dataset: OpenDataset, language: str) -> None:
    if not is_language(language):
        raise UsageError(f"{language!r} is no language. Give --language a code such as de or pt-br.")
    if {language, dataset.manifest.settings.assumed_language}.isdisjoint(dataset.manifest.languages):
        raise UsageError(
            f"Each sample of {dataset.store} has a language already, and none has {language}. Leave --language out, "
            "or correct theirs with `shardwriter update`."
        )


def _name_after(model: str, language: str | None) -> str:
    """One that a filter can use."""
    name = re.sub(r"[^a-z0-9]+", "_", "_".join(filter(None, [Path(model).name[:30], language])).lower())
    return (name if name[0].isalpha() else f"asr_{name}")[:40]
