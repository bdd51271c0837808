"""What noise and reverberation share: each item gets one clip of another dataset."""

import os
from dataclasses import dataclass
from math import gcd

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.errors import UsageError
from shardwriter.format.members import AUDIO
from stream.catalog.selection import Selection
from stream.plan.arrays import Ints
from stream.plan.random import Random
from stream.recipes.base import Draws, Read
from stream.recipes.transforms.transform import DatasetTransform, TransformItem

# In samples at the lower rate.
_FILTER_REACH = 256


@dataclass(frozen=True)
class ClipTransform(DatasetTransform):
    """Every clip is as likely as any other, whatever its length."""

    degrades = True

    def __post_init__(self) -> None:
        if not isinstance(self.url, str | os.PathLike) or not os.fspath(self.url):
            raise UsageError(
                f"{type(self).__name__} takes the path or URL of one packed dataset, not {self.url!r}. "
                "`shardwriter pack FOLDER --out DATASET --layout folder --codec none` makes one from audio files."
            )

    def draw(self, selection: Selection, rows: Ints, random: Random) -> Draws:
        return {"row": selection.rows[random.below("row", len(selection.rows))].astype(np.int64)}

    def reads(self, draws: Draws) -> dict[str, Read]:
        return {"clip": Read(AUDIO, draws["row"])}


def is_silent(wave: Wave) -> bool:
    """A recorder's silence may lie beside 0."""
    return bool(wave.min() == wave.max())


def unchanged_by_silence(wave: Wave, item: TransformItem) -> Wave:
    """The plan can't know that a clip is silent, so the batch says that it was applied. `stats()` tells otherwise."""
    item.work.tally["silent_clips"] += 1
    return wave


def energy(wave: Wave) -> float:
    return float(np.einsum("i,i", wave, wave))


def period(rate: int, new_rate: int) -> int:
    """After so many samples at `rate`, a sample of each rate falls on the same instant again."""
    return rate // gcd(rate, new_rate)


def filter_margin(rate: int, new_rate: int) -> int:
    """Samples at `rate` that cover the resampler's reach to one side, in whole periods."""
    reach = 0 if rate == new_rate else _FILTER_REACH * rate // min(rate, new_rate)
    return reach + -reach % period(rate, new_rate)
