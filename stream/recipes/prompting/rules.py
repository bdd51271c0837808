"""What a prompt must be like, and the targets that want one."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from stream.catalog.table import Arrays, Table
from stream.plan.arrays import Floats, Ints, Mask
from stream.plan.random import Random
from stream.recipes.prompting.lengths import word_ends


@dataclass(frozen=True)
class WholeClips:
    """For prompts whose text isn't phonemes, and so can't be cut.

    `sizes` stands in for the numbers of phonemes, with 0 for a clip that can't be a prompt. `key` names it.
    """

    key: str
    sizes: Callable[[Table, Ints], Ints] = field(repr=False)


@dataclass(frozen=True)
class PromptRules:
    """`prefix_seconds` is a further cap on a prompt that is cut at a word's end. Speeds lie within 1 ± `spread`."""

    seconds: tuple[float, float]
    prefix_seconds: float | None
    spread: float
    distance: float | None
    nearby: bool
    whole: WholeClips | None = None

    def phoneme_counts(self, table: Table, rows: Ints) -> Ints:
        return self.whole.sizes(table, rows) if self.whole else table.phoneme_counts(rows)

    def word_ends(self, table: Table) -> Arrays | None:
        return None if self.whole else word_ends(table)

    def has_word_ends(self, table: Table, rows: Ints) -> Mask:
        ends = self.word_ends(table)
        return ends["offsets"][rows + 1] > ends["offsets"][rows] if ends else np.zeros(len(rows), bool)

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
