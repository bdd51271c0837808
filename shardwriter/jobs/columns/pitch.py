"""Pitch: the feature whose voiced frames are summed in the index, for their mean and deviation."""

import math
from collections.abc import Iterable, Mapping
from typing import ClassVar

import numpy as np
import pyarrow as pa

from shardwriter.audio import pitch
from shardwriter.format.manifest import Column
from shardwriter.format.members import PITCH
from shardwriter.jobs.columns.feature import Feature
from shardwriter.jobs.columns.kind import Draft, Made, Plan, Written
from shardwriter.jobs.transaction.recovery import OpenDataset

_SUMS = {"frames": pa.int64(), "sum": pa.float64(), "squares": pa.float64()}


class Pitch(Feature):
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
