"""Noise from another dataset, at a drawn signal-to-noise ratio."""

from dataclasses import dataclass

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.audio.excerpt import decode_excerpt
from shardwriter.audio.resample import fit_length, resample, resampled_length
from stream.catalog.selection import Selection
from stream.plan.arrays import Ints
from stream.plan.random import Random
from stream.recipes.base import Draws
from stream.recipes.transforms.arguments import decibel_range
from stream.recipes.transforms.clips import (
    ClipTransform,
    energy,
    filter_margin,
    is_silent,
    period,
    unchanged_by_silence,
)
from stream.recipes.transforms.transform import TransformItem


@dataclass(frozen=True)
class Noise(ClipTransform):
    """Adds a clip of the dataset at `url`, at a ratio in dB drawn from `snr`. See docs/augmentation.md."""

    snr: tuple[float, float] = (5.0, 20.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "snr", decibel_range("Noise's snr", self.snr, "snr=(5, 20)"))

    def draw(self, selection: Selection, rows: Ints, random: Random) -> Draws:
        draws = super().draw(selection, rows, random)
        return draws | {
            "snr": np.interp(random.uniform("snr"), (0, 1), self.snr),
            "place": random.uniform("place"),
            "clip_samples": selection.table.counts("num_samples", draws["row"]),
            "clip_rate": selection.table.counts("sample_rate", draws["row"]),
        }

    def apply(self, wave: Wave, item: TransformItem) -> Wave:
        length = resampled_length(item.drawn("clip_samples"), item.drawn("clip_rate"), item.sample_rate)
        if length < len(wave):
            noise = _looped(item, int(item.drawn("place") * length), len(wave))
        else:
            noise = _cropped(item, int(item.drawn("place") * (length - len(wave) + 1)), len(wave))
        if noise is None or not (noise_energy := energy(noise)):
            return unchanged_by_silence(wave, item)
        noise *= np.float32((energy(wave) / noise_energy) ** 0.5 * 10 ** (-item.drawn("snr") / 20))
        noise += wave
        return noise


def _looped(item: TransformItem, first: int, count: int) -> Wave | None:
    """None for a silent clip."""
    clip = _stored(item, 0, item.drawn("clip_samples"))
    if is_silent(clip):
        return None
    return np.resize(np.roll(resample(clip, item.drawn("clip_rate"), item.sample_rate), -first), count)


def _cropped(item: TransformItem, first: int, count: int) -> Wave | None:
    """No gain would bring silence to the drawn ratio, so a silent crop moves to the clip's loudest moment."""
    if (crop := _crop(item, first, count)) is not None:
        return crop
    samples, rate = item.drawn("clip_samples"), item.drawn("clip_rate")
    clip = _stored(item, 0, samples)
    middle = int(np.abs(clip - clip[first * rate // item.sample_rate]).argmax()) * item.sample_rate // rate
    last = resampled_length(samples, rate, item.sample_rate) - count
    return _crop(item, min(max(middle - count // 2, 0), last), count)


def _crop(item: TransformItem, first: int, count: int) -> Wave | None:
    """That part of the resampled clip, for which no more is decoded than it needs. None if it is silent."""
    rate, new_rate = item.drawn("clip_rate"), item.sample_rate
    begin, end = first * rate // new_rate, -(-(first + count) * rate // new_rate)
    margin = filter_margin(rate, new_rate)
    start = max(begin - begin % period(rate, new_rate) - margin, 0)
    part = _stored(item, start, min(end + margin, item.drawn("clip_samples")))
    if is_silent(part[begin - start : end - start]):
        return None
    return fit_length(resample(part, rate, new_rate)[first - start * new_rate // rate :], count)


def _stored(item: TransformItem, first: int, stop: int) -> Wave:
    return decode_excerpt(item.member("clip") or b"", first, stop)
