"""A feature: numbers for each frame of the audio, from a function. Pitch is the one that is built in."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from shardwriter.audio import pitch
from shardwriter.audio.decode import Wave
from shardwriter.errors import UsageError, require_positive
from shardwriter.format.forms import FORMS
from shardwriter.format.manifest import Column
from shardwriter.format.members import AUDIO, FEATURE, PITCH
from shardwriter.jobs.columns.kind import ColumnKind, Draft, Made, Plan, Written
from shardwriter.jobs.transaction.input_versions import function_version
from shardwriter.jobs.transaction.recovery import OpenDataset

FeatureFunction = Callable[[Wave, int], Any]

_SUMS = {"frames": pa.int64(), "sum": pa.float64(), "squares": pa.float64()}


@dataclass(frozen=True)
class Feature(ColumnKind):
    form = FORMS[FEATURE]
    needs = (AUDIO,)

    function: FeatureFunction
    label: str
    frame_rate: float

    def make(self, sample: Draft) -> Made:
        values, id = np.asarray(self.function(*sample.audio())), sample.facts["id"]
        if values.ndim not in (1, 2) or values.dtype.kind not in "fiub":
            raise UsageError(f"A feature is numbers of shape [T] or [C, T], but {id!r} gave {values.shape}.")
        return Made(values.astype("<f4")) if values.size else Made(why_not="no frames")

    def column(self) -> Column:
        return Column(kind=FEATURE, samples=0, feature=self.label, frame_rate=self.frame_rate)

    def identity(self) -> dict[str, str]:
        return {"function": function_version(self.function)}


def plan_feature(name: str | None, function: FeatureFunction, frame_rate: float | None) -> Plan:
    require_positive("frame_rate, the feature's frames a second,", frame_rate)
    label = getattr(function, "__name__", type(function).__name__)
    return Plan(name or label, Feature(function, f"function {label}", float(frame_rate or 0)))


class Pitch(Feature):
    """Its voiced frames are summed in the index, for their mean and deviation."""

    fields: ClassVar = {"voiced": pa.struct(_SUMS)}

    def make(self, sample: Draft) -> Made:
        hertz = super().make(sample).value
        voiced = hertz[hertz > 0].astype(np.float64)
        return Made(hertz, {"voiced": (len(voiced), math.fsum(voiced.tolist()), math.fsum((voiced * voiced).tolist()))})

    @classmethod
    def summarise(cls, column: Column, written: Written) -> Column:
        frames, total, squares = _total(map(_total, written.values("voiced"))).values()
        if not frames:
            return column
        return column.replace(mean=total / frames, std=math.sqrt(max(squares / frames - (total / frames) ** 2, 0.0)))

    @classmethod
    def again(cls, dataset: OpenDataset, name: str, device: str) -> Plan:
        return plan_pitch(name)


def _total(parts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    listed = list(parts)
    return {name: math.fsum(part[name] for part in listed) for name in _SUMS}


def plan_pitch(name: str | None) -> Plan:
    pitch.require_librosa()
    return Plan(name or PITCH, Pitch(pitch.pitch, PITCH, pitch.FRAME_RATE))
