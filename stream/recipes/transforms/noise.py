"""Noise from another dataset, at a drawn signal-to-noise ratio."""

from dataclasses import dataclass

import numpy as np

from shardwriter.audio.decode import Wave
from stream.catalog.selection import Selection
from stream.plan.arrays import Ints
from stream.plan.random import Random
from stream.recipes.base import Draws
from stream.recipes.transforms.arguments import decibel_range
from stream.recipes.transforms.clips import ClipTransform, energy
from stream.recipes.transforms.transform import TransformItem


@dataclass(frozen=True)
class Noise(ClipTransform):
    """Adds a clip of the dataset at `url`, at a ratio in dB drawn from `snr`. See docs/augmentation.md."""

    snr: tuple[float, float] = (5.0, 20.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "snr", decibel_range("Noise's snr", self.snr, "snr=(5, 20)"))

    def draw(self, selection: Selection, rows: Ints, random: Random) -> Draws:
        own = {"snr": np.interp(random.uniform("snr"), (0, 1), self.snr), "place": random.uniform("place")}
        return super().draw(selection, rows, random) | own

    def apply(self, wave: Wave, item: TransformItem) -> Wave:
        clip, count = item.wave("clip"), len(wave)
        first = int(item.drawn("place") * (len(clip) - count + 1 if len(clip) >= count else len(clip)))
        noise = clip.take(np.arange(first, first + count), mode="wrap")
        if not (noise_energy := energy(noise)):
            return wave
        return wave + noise * np.float32((energy(wave) / noise_energy) ** 0.5 * 10 ** (-item.drawn("snr") / 20))
