"""A change of level."""

from dataclasses import dataclass

import numpy as np

from shardwriter.audio.decode import Wave
from stream.catalog.selection import Selection
from stream.plan.arrays import Ints
from stream.plan.random import Random
from stream.recipes.base import Draws
from stream.recipes.transforms.arguments import decibel_range
from stream.recipes.transforms.transform import Transform, TransformItem


@dataclass(frozen=True)
class Gain(Transform):
    """Makes a wave louder or quieter by a number of dB drawn from `db`. See docs/augmentation.md."""

    degrades = False

    db: tuple[float, float] = (-6.0, 6.0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "db", decibel_range("Gain's db", self.db, "db=(-6, 6)"))

    def draw(self, selection: Selection, rows: Ints, random: Random) -> Draws:
        return {"db": np.interp(random.uniform("db"), (0, 1), self.db)}

    def apply(self, wave: Wave, item: TransformItem) -> Wave:
        return wave * np.float32(10 ** (item.drawn("db") / 20))
