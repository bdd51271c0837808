"""Reverberation, by impulse responses from another dataset."""

from dataclasses import dataclass, field

import numpy as np

from shardwriter.audio.convolve import convolve
from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.resample import resample
from shardwriter.errors import UsageError, require_positive
from stream.catalog.selection import Selection
from stream.plan.arrays import Ints
from stream.plan.random import Random
from stream.recipes.base import Draws
from stream.recipes.transforms.clips import ClipTransform, energy, filter_margin, is_silent, unchanged_by_silence
from stream.recipes.transforms.transform import TransformItem


@dataclass(frozen=True)
class Reverb(ClipTransform):
    """Convolves with an impulse response of the dataset at `url`, and keeps the length, the level and the timing.

    A dataset with a clip longer than `max_clip_seconds` is refused. See docs/augmentation.md.
    """

    max_clip_seconds: float = field(default=10.0, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("Reverb's max_clip_seconds", self.max_clip_seconds)

    def draw(self, selection: Selection, rows: Ints, random: Random) -> Draws:
        self._refuse_long_clips(selection)
        return super().draw(selection, rows, random)

    def apply(self, wave: Wave, item: TransformItem) -> Wave:
        stored, rate = decode_audio(item.member("clip") or b"")
        if is_silent(stored) and (len(stored) > 1 or not stored[0]):  # One sample alone is an impulse.
            return unchanged_by_silence(wave, item)
        # Many responses begin at their peak, and would lose the half of the filter's ringing that lies before it.
        response = resample(np.pad(stored, filter_margin(rate, item.sample_rate)), rate, item.sample_rate)
        peak = int(np.abs(response).argmax())
        wet = convolve(wave, response[: peak + len(wave)])[peak : peak + len(wave)]
        if not (wet_energy := energy(wet)):
            return wave
        return wet * np.float32(np.sign(response[peak]) * (energy(wave) / wet_energy) ** 0.5)

    def _refuse_long_clips(self, selection: Selection) -> None:
        """Corpora of responses often hold noises too, and speech convolved with one of those is a blur."""
        table, key = selection.table, f"longest of {selection.rows_key}"
        (longest,) = table.derive(key, lambda: {"seconds": table.seconds(selection.rows).max(keepdims=True)})["seconds"]
        if longest > self.max_clip_seconds:
            raise UsageError(
                f"{table.store} has a clip of {longest:.1f} s, which is too long to be an impulse response. "
                "Pack only the responses, or choose them with Reverb's where=. If it is one, raise max_clip_seconds=."
            )
