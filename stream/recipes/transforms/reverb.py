"""Reverberation, by impulse responses from another dataset."""

from dataclasses import dataclass

import numpy as np

from shardwriter.audio.decode import Wave
from stream.recipes.transforms.clips import ClipTransform, energy
from stream.recipes.transforms.transform import TransformItem


@dataclass(frozen=True)
class Reverb(ClipTransform):
    """Convolves with an impulse response of the dataset at `url`, and keeps the length, the level and the timing.

    See docs/augmentation.md.
    """

    def apply(self, wave: Wave, item: TransformItem) -> Wave:
        from scipy.signal import fftconvolve  # It takes a second to import.

        response = item.wave("clip")
        peak = int(np.abs(response).argmax())
        wet = fftconvolve(wave, response)[peak : peak + len(wave)]
        if not (wet_energy := energy(wet)):
            return wave
        return wet * np.float32(np.sign(response[peak]) * (energy(wave) / wet_energy) ** 0.5)
