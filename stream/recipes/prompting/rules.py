"""What a prompt must be like, and the targets that want one."""

from dataclasses import dataclass

import numpy as np

from stream.plan.arrays import Floats, Ints, Mask
from stream.plan.random import Random


@dataclass(frozen=True)
class PromptRules:
    """`prefix_seconds` is a further cap on a prompt that is cut at a word's end. Speeds lie within 1 ± `spread`."""

    seconds: tuple[float, float]
    prefix_seconds: float | None
    spread: float
    distance: float | None
    nearby: bool

    def too_short(self, frames: Ints, seconds: Floats) -> Mask:
        too_short: Mask = (seconds < self.seconds[0]) | (frames == 0)
        return too_short

    def too_long(self, seconds: Floats, cut: Mask | bool) -> Mask:
        too_long: Mask = (seconds > self.seconds[1]) | (cut & (seconds > (self.prefix_seconds or np.inf)))
        return too_long


@dataclass(frozen=True)
class Targets:
    """Samples that want a prompt, each with the prompt's speed and the room that is left for it."""

    rows: Ints
    random: Random
    speeds: Floats
    frames: Ints
    phonemes: Ints

    def __getitem__(self, chosen: Ints) -> "Targets":
        return Targets(
            self.rows[chosen], self.random[chosen], self.speeds[chosen], self.frames[chosen], self.phonemes[chosen]
        )
