"""Time-stretch in a recipe: drawing speeds, knowing the lengths that they give, and making the audio."""

from collections import Counter
from math import gcd

import numpy as np

from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.resample import resample, resampled_length
from shardwriter.audio.stretch import stretched_lengths, time_stretch
from shardwriter.errors import require_number
from stream.catalog.table import Table
from stream.plan.arrays import Floats, Ints
from stream.plan.random import Random
from stream.recipes.base import timed

_WIDEST = 0.75
# How far the resampler's filter reaches, in samples at the lower rate, with room to spare.
_FILTER_REACH = 256


def check_stretch(name: str, probability: float, spread: float) -> None:
    require_number(f"{name}_prob", probability, 0, 1)
    require_number(name, spread, 0, _WIDEST)


def draw_speeds(random: Random, name: str, probability: float, spread: float) -> Floats:
    """1 where there is no stretch. Speeds fit float32, so a batch reports exactly the one that was used."""
    speeds = np.ones(len(random.keys))
    chosen = random.chance(f"{name}?", probability)
    speeds[chosen] = (1 + spread * (2 * random[chosen].uniform(name) - 1)).astype(np.float32)
    return speeds


def samples_at(table: Table, rows: Ints, sample_rate: int, speeds: Floats, limits: Ints | None = None) -> Ints:
    """How many samples `load_wave` will give."""
    resampled = resampled_length(table.counts("num_samples", rows), table.counts("sample_rate", rows), sample_rate)
    return stretched_lengths(resampled if limits is None else np.minimum(resampled, limits), speeds)


def load_wave(
    data: bytes | None, sample_rate: int, speed: float, method: str, tally: Counter[str], limit: int | None = None
) -> Wave:
    """`limit` keeps to the first so many samples, before the stretch."""
    assert data is not None
    with timed(tally, "decode"):
        wave = resample(*decode_audio(data), sample_rate)[:limit]
    if speed == 1:
        return wave
    with timed(tally, "stretch"):
        return time_stretch(wave, sample_rate, speed, method)


def resampled_part(wave: Wave, rate: int, new_rate: int, start: int, count: int) -> Wave:
    """resample(wave)[start : start + count], to within rounding, at the cost of that part alone."""
    # The part begins where a sample at one rate falls on a sample at the other.
    step, new_step = rate // gcd(rate, new_rate), new_rate // gcd(rate, new_rate)
    reach = _FILTER_REACH * -(-new_rate // rate)
    first, stop = max(start - reach, 0) // new_step, (start + count + reach) // new_step + 1
    return resample(wave[first * step : stop * step], rate, new_rate)[start - first * new_step :][:count]
