"""Words in time by a CTC model, and how well each text fits its audio."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from shardwriter.audio.resample import resample
from shardwriter.errors import UsageError
from shardwriter.format.index import METADATA_PREFIX
from shardwriter.format.manifest import Column
from shardwriter.format.members import ALIGNMENT, AUDIO, JSON
from shardwriter.jobs.columns.alignment import Alignments, phonemizers_of, with_word_ends
from shardwriter.jobs.columns.kind import Draft, Made, Plan, wherever_its_model_lies
from shardwriter.jobs.execution.encoding import ModelRunner, Unencoded
from shardwriter.jobs.transaction.recovery import OpenDataset
from shardwriter.listening.aligner import LEAST_FIT, Aligned, Aligner
from shardwriter.listening.checkpoint import Checkpoint
from shardwriter.utterance import Alignment


@dataclass(frozen=True, kw_only=True)
class ForcedAlignments(Alignments):
    """`score` names the metadata that says how well a text fits."""

    needs = (JSON, AUDIO)

    aligner: Aligner
    score: str

    def make(self, sample: Draft) -> Made:
        if not (text := (sample.values[JSON]["text"] or "").strip()):
            return Made(why_not="no text")
        return Made(Unencoded(resample(*sample.audio(), self.aligner.sample_rate), text))

    def heard(self, sample: Draft, result: Aligned) -> Made:
        if result.score is None:
            return Made(why_not=result.why_not)
        score = {METADATA_PREFIX + self.score: result.score}
        if result.score < LEAST_FIT:  # Any text can be forced on any audio, and its times would pass for true ones.
            return Made(Alignment([], []), score, why_no_word_ends=f"{self.score} under {LEAST_FIT}")
        made = with_word_ends(alignment := Alignment(result.words, []), self._word_ends(alignment, sample))
        return made._replace(fields={**made.fields, **score})

    def column(self) -> Column:
        model = self.aligner.checkpoint
        settings = {"model": model.source, "version": model.version, "rate": self.aligner.sample_rate}
        return Column(kind=ALIGNMENT, samples=0, settings=settings | {"score": self.score})

    @classmethod
    def fields_of(cls, column: Column) -> Mapping[str, pa.DataType]:
        return {f"{METADATA_PREFIX}{(column.settings or {}).get('score')}": pa.float64()}

    @classmethod
    def origin(cls, column: Column) -> Column:
        return wherever_its_model_lies(super().origin(column))

    @classmethod
    def again(cls, dataset: OpenDataset, name: str, device: str) -> Plan | None:
        aligner = _recorded_aligner(dataset.manifest.columns[name])
        return _plan(dataset, name, aligner) if aligner else None


def plan_forced_alignments(dataset: OpenDataset, name: str | None, model: str | Path) -> Plan:
    name, columns = name or ALIGNMENT, dataset.manifest.columns
    earlier = _recorded_aligner(columns[name]) if name in columns else None
    if name not in columns and METADATA_PREFIX + _score_of(name) in dataset.manifest.catalog:
        raise UsageError(
            f"{dataset.store} already has metadata named {_score_of(name)}, which this would replace. "
            f"Give another --name, as in --name own, which stores {_score_of('own')} beside it."
        )
    return _plan(dataset, name, Aligner.named(model, earlier.checkpoint if earlier else None))


def _plan(dataset: OpenDataset, name: str, aligner: Aligner) -> Plan:
    phonemizers, versions = phonemizers_of(dataset.manifest)
    kind = ForcedAlignments(phonemizers, list(phonemizers), versions=versions, aligner=aligner, score=_score_of(name))
    return Plan(name, kind, ModelRunner(aligner))


def _score_of(name: str) -> str:
    return "align_score" if name == ALIGNMENT else f"{name.replace('-', '_')}_align_score"


def _recorded_aligner(column: Column) -> Aligner | None:
    match column.settings:
        case {"model": str(source), "version": str(version), "rate": int(rate)}:
            return Aligner(Checkpoint(source, version), rate)
    return None
