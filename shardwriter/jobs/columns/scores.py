"""Measures of a sample's sound, as metadata to filter on. Its member has the same numbers."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from shardwriter.audio.resample import resample
from shardwriter.errors import UsageError
from shardwriter.format.forms import FORMS
from shardwriter.format.index import METADATA_PREFIX
from shardwriter.format.manifest import Column
from shardwriter.format.members import AUDIO, DNSMOS, LEVELS, PHONEMES
from shardwriter.jobs.columns.kind import ColumnKind, Draft, Made, Plan
from shardwriter.jobs.execution.devices import named_devices
from shardwriter.jobs.execution.encoding import ModelRunner, Unencoded
from shardwriter.jobs.transaction.recovery import OpenDataset
from shardwriter.listening import dnsmos, levels


@dataclass(frozen=True)
class Score(ColumnKind):
    """Each of its `measures` is metadata, under a name that starts with the `prefix`."""

    needs = (AUDIO,)
    measures: ClassVar[tuple[str, ...]]

    prefix: str = ""

    @classmethod
    def fields_of(cls, column: Column) -> Mapping[str, pa.DataType]:
        prefix = (column.settings or {}).get("prefix", "")
        return {f"{METADATA_PREFIX}{prefix}{name}": pa.float64() for name in cls.measures}

    def column(self) -> Column:
        return super().column().replace(settings={"prefix": self.prefix} if self.prefix else {})

    def _made(self, measures: Mapping[str, float]) -> Made:
        values = {name: float(f"{value:.5g}") for name, value in measures.items()}
        return Made(values, {f"{METADATA_PREFIX}{self.prefix}{name}": value for name, value in values.items()})


class LevelScores(Score):
    """It `uses` the phonemes, so whatever corrects or transcribes a text measures the sample again."""

    form = FORMS[LEVELS]
    uses = (PHONEMES,)
    measures = levels.Levels._fields

    def make(self, sample: Draft) -> Made:
        return self._made(levels.measure_levels(*sample.audio(), sample.values.get(PHONEMES)).known())


class DnsmosScores(Score):
    form = FORMS[DNSMOS]
    measures = dnsmos.Opinion._fields

    def make(self, sample: Draft) -> Made:
        return Made(Unencoded(resample(*sample.audio(), dnsmos.Dnsmos.sample_rate)))

    def heard(self, sample: Draft, result: dnsmos.Opinion) -> Made:
        return self._made(result._asdict())

    @classmethod
    def again(cls, dataset: OpenDataset, name: str, device: str) -> Plan | None:
        dnsmos.require_dnsmos()
        plan = super().again(dataset, name, device)
        return plan and plan._replace(encoder=ModelRunner(dnsmos.Dnsmos()))


def plan_score(dataset: OpenDataset, name: str | None, score: str, device: str) -> Plan:
    if score not in (DNSMOS, LEVELS):
        raise UsageError(f"There is no score {score!r}. Use {DNSMOS} or {LEVELS}, or attach your own with `update`.")
    name, columns = name or score, dataset.manifest.columns
    kind = (DnsmosScores if score == DNSMOS else LevelScores)("" if name == score else f"{name}_".replace("-", "_"))
    fields = kind.fields_of(kind.column())
    if name not in columns and (taken := [field for field in fields if field in dataset.manifest.catalog]):
        shown = taken[0].removeprefix(METADATA_PREFIX)
        raise UsageError(
            f"{dataset.store} already has metadata named {shown}, which this would replace. "
            f"Give another --name, as in --name own, which stores own_{shown.removeprefix(kind.prefix)} beside it."
        )
    if score == LEVELS:
        if AUDIO in columns and PHONEMES not in columns and not dataset.manifest.settings.phonemizes:
            warnings.warn(
                f"There are no phonemes, so there will be no {kind.prefix}phonemes_per_second. "
                "For that, run `shardwriter add --phonemizer espeak` first.",
                stacklevel=1,
            )
        return Plan(name, kind)
    model = dnsmos.Dnsmos()
    if not model.runs_on_gpu and named_devices(device) != ["cpu"]:
        warnings.warn("DNSMOS runs on the CPU. For the GPUs, replace onnxruntime with onnxruntime-gpu.", stacklevel=1)
    return Plan(name, kind, ModelRunner(model))
