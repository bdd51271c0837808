"""What a transform says: what it draws, what that does to the length, what else it reads, and how it is applied."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.resample import resample
from shardwriter.errors import UsageError
from stream.catalog.selection import Selection
from stream.plan.arrays import Floats, Ints, Mask
from stream.plan.random import Random, key_of
from stream.recipes.base import Draws, OtherDataset, Read, Work

# The draw that seeds an item's generators.
RANDOM_KEY = "random_key"


class Timing(NamedTuple):
    """A changed wave has `samples`, and its sample n is what the given wave had at `start` + n * `speed`.

    `pitch` is the factor by which its frequencies move.
    """

    samples: Ints
    speed: Floats | float = 1.0
    start: Ints | int = 0
    pitch: Floats | float = 1.0


def item_generator(work: Work, place: int, name: str) -> np.random.Generator:
    """A function of the seed, the epoch, the sample and the name, so any worker makes the same."""
    return np.random.default_rng([int(work.draws[RANDOM_KEY][place]), int(key_of(name))])


@dataclass
class TransformItem:
    """What one transform drew and read for the item at one `place` of a batch."""

    work: Work
    place: int
    prefix: str
    sample_rate: int

    @cached_property
    def rng(self) -> np.random.Generator:
        """Seeded by the loader's seed, the epoch, the sample and the transform."""
        return item_generator(self.work, self.place, self.prefix)

    def drawn(self, name: str) -> Any:
        return self.work.draws[self.prefix + name][self.place].tolist()

    def member(self, name: str) -> bytes | None:
        return self.work.members[self.prefix + name][self.place]

    def wave(self, name: str) -> Wave:
        """The audio that was read under this name, as mono float32 at `sample_rate`."""
        if (data := self.member(name)) is None:
            raise UsageError(f"A transform asks for {name!r}, whose row is NO_ROW. See first that `member` isn't None.")
        return resample(*decode_audio(data), self.sample_rate)


@dataclass(frozen=True, kw_only=True)
class Transform(ABC):
    """Changes a share `prob` of the items. Subclasses are frozen dataclasses. See docs/recipes/custom.md.

    All but `apply` is vectorised and sees only the index.
    """

    # Whether an item's clean wave goes without it. Such a transform keeps the timing and the speech's level.
    # There is no default, since a wrong one would spoil the clean wave unnoticed.
    degrades: ClassVar[bool | None] = None

    prob: float = 1.0

    @property
    def keeps_timing(self) -> bool:
        return bool(self.degrades) or type(self).timing is Transform.timing

    def chosen(self, random: Random) -> Mask:
        return random.chance("chosen?", self.prob)

    def draw(self, selection: Selection, rows: Ints, random: Random) -> Draws:
        """`rows` are the items' own. `selection` is theirs too, or a `DatasetTransform`'s other dataset."""
        return {}

    def timing(self, samples: Ints, draws: Draws, sample_rate: int) -> Timing:
        """What becomes of waves of these lengths. Features and alignments are moved to match."""
        return Timing(samples)

    def reads(self, draws: Draws) -> dict[str, Read]:
        """The members that `apply` needs, from rows of the selection that `draw` was given."""
        return {}

    @abstractmethod
    def apply(self, wave: Wave, item: TransformItem) -> Wave:
        """In a worker: mono float32 at `item.sample_rate`, as long as `timing` said. It may pass ±1."""


@dataclass(frozen=True)
class DatasetTransform(Transform, OtherDataset):
    """A transform that draws from and reads another dataset, such as one of noises."""
