"""A change of speed by resampling, which moves the pitch too."""

from dataclasses import dataclass
from fractions import Fraction
from numbers import Real

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.audio.resample import fit_length, resample
from stream.catalog.selection import Selection
from stream.plan.arrays import Floats, Ints, Mask
from stream.plan.random import Random
from stream.recipes.base import Draws
from stream.recipes.transforms.arguments import choices
from stream.recipes.transforms.transform import Timing, Transform, TransformItem


@dataclass(frozen=True)
class Speed(Transform):
    """Plays a wave faster or slower by one of `factors`, as a tape would. See docs/augmentation.md."""

    degrades = False

    factors: tuple[float, ...] = (0.9, 1.0, 1.1)

    def __post_init__(self) -> None:
        factors = choices("Speed's factors", self.factors, Real, 0.25, 4, "factors=(0.9, 1.0, 1.1)")
        object.__setattr__(self, "factors", factors)

    def chosen(self, random: Random) -> Mask:
        """A factor of 1 changes nothing, so such an item keeps its stored codes."""
        changed: Mask = self._factors(random) != 1
        return super().chosen(random) & changed

    def draw(self, selection: Selection, rows: Ints, random: Random) -> Draws:
        return {"factor": self._factors(random)}

    def timing(self, samples: Ints, draws: Draws, sample_rate: int) -> Timing:
        factors = draws["factor"]
        return Timing(np.rint(samples / factors).astype(np.int64), speed=factors, pitch=factors)

    def apply(self, wave: Wave, item: TransformItem) -> Wave:
        factor = item.drawn("factor")
        ratio = Fraction(factor).limit_denominator(1_000_000)
        return fit_length(resample(wave, ratio.numerator, ratio.denominator), round(len(wave) / factor))

    def _factors(self, random: Random) -> Floats:
        return np.take(self.factors, random.below("factor", len(self.factors)))
