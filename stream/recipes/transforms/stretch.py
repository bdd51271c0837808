"""Time-stretch, which changes the speed and keeps the pitch."""

from dataclasses import dataclass

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.audio.stretch import stretched_lengths, time_stretch
from shardwriter.errors import require_number
from stream.catalog.selection import Selection
from stream.plan.arrays import Ints, Mask
from stream.plan.random import Random
from stream.recipes.base import Draws
from stream.recipes.transforms.transform import Timing, Transform, TransformItem

_WIDEST = 0.75


def check_stretch(name: str, probability: float, spread: float) -> None:
    require_number(f"{name}_prob", probability, 0, 1)
    require_number(name, spread, 0, _WIDEST)


@dataclass(frozen=True, kw_only=True)
class Stretch(Transform):
    """Speeds lie within 1 ± `spread`. They fit float32, so a batch reports exactly the one that was used."""

    degrades = False

    spread: float
    method: str
    draw_name: str = "speed"

    def chosen(self, random: Random) -> Mask:
        return random.chance(f"{self.draw_name}?", self.prob)

    def draw(self, selection: Selection, rows: Ints, random: Random) -> Draws:
        speeds = 1 + self.spread * (2 * random.uniform(self.draw_name) - 1)
        return {"speed": speeds.astype(np.float32).astype(np.float64)}

    def timing(self, samples: Ints, draws: Draws, sample_rate: int) -> Timing:
        return Timing(stretched_lengths(samples, draws["speed"]), draws["speed"])

    def apply(self, wave: Wave, item: TransformItem) -> Wave:
        return time_stretch(wave, item.sample_rate, item.drawn("speed"), self.method)
