"""A feature: numbers for each frame of the audio, from a function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.errors import UsageError, require_positive
from shardwriter.format.forms import FORMS
from shardwriter.format.manifest import Column
from shardwriter.format.members import AUDIO, FEATURE
from shardwriter.jobs.columns.kind import ColumnKind, Draft, Made, Plan
from shardwriter.jobs.transaction.input_versions import function_version
from shardwriter.jobs.transaction.records import digest

FeatureFunction = Callable[[Wave, int], Any]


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
        return {"function": digest(function_version(self.function))}


def plan_feature(name: str | None, function: FeatureFunction, frame_rate: float | None) -> Plan:
    require_positive("frame_rate, the feature's frames a second,", frame_rate)
    label = getattr(function, "__name__", type(function).__name__)
    return Plan(name or label, Feature(function, f"function {label}", float(frame_rate or 0)))
