"""The band of a lower sample rate, as on a telephone."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.audio.resample import resample
from shardwriter.errors import UsageError
from stream.catalog.selection import Selection
from stream.plan.arrays import Ints
from stream.plan.random import Random
from stream.recipes.base import Draws
from stream.recipes.transforms.arguments import choices
from stream.recipes.transforms.transform import Timing, Transform, TransformItem


@dataclass(frozen=True)
class Bandlimit(Transform):
    """Resamples a wave down to one of `rates`, and up again. See docs/augmentation.md."""

    degrades = True

    rates: tuple[int, ...] = (8000,)

    def __post_init__(self) -> None:
        rates = choices("Bandlimit's rates", self.rates, Integral, 1000, 384_000, "rates=(8000,)")
        object.__setattr__(self, "rates", rates)

    @property
    def keeps_timing(self) -> bool:
        """`timing` is here only because it is the first to know the audio's rate."""
        return True

    def draw(self, selection: Selection, rows: Ints, random: Random) -> Draws:
        return {"rate": np.take(self.rates, random.below("rate", len(self.rates)))}

    def timing(self, samples: Ints, draws: Draws, sample_rate: int) -> Timing:
        if max(self.rates) >= sample_rate:
            raise UsageError(
                f"Bandlimit's rate {max(self.rates)} would change nothing, since the audio is at {sample_rate} Hz. "
                "Give lower rates, and use prob= to leave some items as they are."
            )
        return Timing(samples)

    def apply(self, wave: Wave, item: TransformItem) -> Wave:
        rate = item.drawn("rate")
        low = resample(np.pad(wave, (0, item.sample_rate // rate + 1)), item.sample_rate, rate)
        return resample(low, rate, item.sample_rate)[: len(wave)]
