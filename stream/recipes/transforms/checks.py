"""Slips in what a transform gives, which would else spoil a batch unnoticed."""

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.errors import UsageError
from stream.plan.arrays import Ints
from stream.recipes.base import Draws
from stream.recipes.transforms.transform import Timing, Transform


def checked_draws(transform: Transform, draws: Draws, count: int) -> Draws:
    for name, values in draws.items():
        if name in ("applied", "samples", "id"):
            raise UsageError(f"{type(transform).__name__} draws {name!r}, a name that is taken. Rename it.")
        if not isinstance(values, np.ndarray) or values.shape[:1] != (count,):
            raise UsageError(
                f"{type(transform).__name__}.draw must give {name!r} as an array with a value for each row."
            )
    return draws


def check_timing(transform: Transform, samples: Ints, timing: Timing) -> None:
    if transform.degrades and any(np.any(own != same) for own, same in zip(timing, Timing(samples), strict=True)):
        raise UsageError(
            f"{type(transform).__name__} degrades and changes the timing, so a clean wave would fall out of step. "
            "Split it into two transforms."
        )


def checked_peak(transform: Transform, wave: Wave) -> float:
    if not np.isfinite(peak := max(wave.max(), -wave.min())):
        raise UsageError(f"{type(transform).__name__}.apply gave NaN or infinity. See what it does with silence.")
    return float(peak)
