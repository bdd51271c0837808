"""The planning that recipes on frames of audio share, and the base for a user's own."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave
from shardwriter.audio.stretch import check_method, stretched_lengths, time_stretch
from shardwriter.errors import UsageError, require_integer
from shardwriter.format.members import ALIGNMENT, AUDIO, CODES, FEATURE, PHONEMES, decode_array
from shardwriter.utterance import Alignment, Interval
from stream.catalog.selection import Selection
from stream.catalog.summaries import has_member
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.plan.random import Random
from stream.recipes.base import Context, Draws, Recipe, Work, checked_range, default_seconds, timed
from stream.recipes.items import Item, collate
from stream.recipes.transforms.speed import check_stretch, draw_speeds, load_wave, samples_at
from stream.recipes.unasked import Unasked


@dataclass(frozen=True, kw_only=True)
class AudioRecipe(Recipe):
    """A frame is `hop_length` samples, and an item of N samples has N // `hop_length` frames."""

    sample_rate: int = 16_000
    hop_length: int = 1
    seconds: tuple[float, float] = (0.0, float("inf"))
    stretch_prob: float = 0.0
    stretch: float = 0.1
    stretch_method: str = "wsola"

    def __post_init__(self) -> None:
        object.__setattr__(self, "seconds", checked_range("seconds", self.seconds))
        require_integer("sample_rate", self.sample_rate, 1)
        require_integer("hop_length", self.hop_length, 1)
        check_stretch("stretch", self.stretch_prob, self.stretch)
        check_method(self.stretch_method)

    @property
    def fewest_samples(self) -> int:
        return self.hop_length

    def span(self, table: Table, rows: Ints) -> tuple[Ints, Ints]:
        """The first sample to take of each one's resampled audio, and how many."""
        return np.zeros(len(rows), np.int64), whole_samples(table, rows, self.sample_rate)

    @property
    def speed_method(self) -> str:
        return self.stretch_method

    def frame_rate(self, context: Context) -> float:
        return self.sample_rate / self.hop_length

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        lacking = {f"no {name}": ~has_member(table, rows, name) for _, name in self.columns}
        return lacking | self._outside_limits(self.span(table, rows)[1])

    def unasked(self) -> dict[str, Unasked]:
        return super().unasked() | default_seconds(self, self.seconds)

    def frames(self, table: Table, rows: Ints) -> Ints:
        return self.span(table, rows)[1] // self.hop_length

    def draw(self, selection: Selection, rows: Ints, random: Random, longest: int) -> Draws:
        firsts, plain = self.span(selection.table, rows)
        speeds = draw_speeds(random, "speed", self.stretch_prob, self.stretch)
        samples = stretched_lengths(plain, speeds)
        unfit = np.any([*self._outside_limits(samples).values()], axis=0)
        unfit |= np.maximum(samples, plain) // self.hop_length > longest
        speeds[unfit], samples[unfit] = 1, plain[unfit]
        return {"frames": samples // self.hop_length, "speed": speeds, "first_sample": firsts, "plain_samples": plain}

    def items(self, work: Work, context: Context) -> list["AudioItem"]:
        work.tally["stretched"] += int(np.count_nonzero(work.draws["speed"] != 1))
        return [AudioItem(work, context, place, self) for place in range(len(work.sources))]

    def _outside_limits(self, samples: Ints) -> dict[str, Mask]:
        seconds = samples / self.sample_rate
        return {
            "too short": (seconds < self.seconds[0]) | (samples < self.fewest_samples),
            "too long": seconds > self.seconds[1],
        }


def whole_samples(table: Table, rows: Ints, sample_rate: int) -> Ints:
    """After resampling, with 0 where there is no audio."""
    samples = np.zeros(len(rows), np.int64)
    heard = has_member(table, rows, AUDIO)
    samples[heard] = samples_at(table, rows[heard], sample_rate, np.ones(heard.sum()))
    return samples


@dataclass
class AudioItem(Item):
    """An item whose wave, features and alignment are all cut and stretched alike."""

    recipe: AudioRecipe

    @property
    def speed(self) -> float:
        return float(self.drawn("speed"))

    @property
    def start(self) -> float:
        """Where it begins in the stored audio, in seconds."""
        return float(self.drawn("first_sample") / self.recipe.sample_rate)

    def wave(self) -> Wave:
        """Mono float32, at the recipe's rate."""
        rate, method, tally = self.recipe.sample_rate, self.recipe.stretch_method, self.work.tally
        wave = load_wave(self.member(AUDIO), rate, 1, method, tally)
        wave = wave[self.drawn("first_sample") :][: self.drawn("plain_samples")]
        if self.speed == 1:
            return wave
        with timed(tally, "stretch"):
            return time_stretch(wave, rate, self.speed, method)

    def feature(self, column: str) -> NDArray[np.float32]:
        """[frames] or [C, frames]: the nearest stored frame, which keeps 0 Hz exact, and 0 past the last."""
        values = decode_array(self.member(column))
        stored_rate = self.context.stored[self.work.sources[self.place]][column].frame_rate or 0
        step = self.speed * stored_rate / self.recipe.frame_rate(self.context)
        places = np.rint(self.start * stored_rate + step * np.arange(self.frames)).astype(np.int64)
        return np.where(places < values.shape[-1], values.take(places, -1, mode="clip"), 0)

    def alignment(self, column: str = ALIGNMENT) -> Alignment:
        """In the seconds of `wave`."""
        stored, start, speed = super().alignment(column), self.start, self.speed
        tiers = (
            [Interval((one.start - start) / speed, (one.end - start) / speed, one.label) for one in tier]
            for tier in (stored.words, stored.phones)
        )
        return Alignment(*tiers)


@dataclass(frozen=True, kw_only=True)
class SimpleRecipe(AudioRecipe):
    """Subclasses say how one item is loaded, and the rest is done for them. See docs/recipes/custom.md.

    Attributes:
        needs: The columns to read beside the audio: "phonemes", "codes", "alignment", a feature's name, or a pair
            (kind, name).
        pads: The padding of each key whose padding isn't 0.
    """

    needs: ClassVar[Sequence[str | tuple[str, str]]] = ()
    pads: ClassVar[Mapping[str, float]] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if "__dataclass_fields__" not in vars(type(self)) and vars(type(self)).keys() & vars(self).keys():
            raise UsageError(f"Put @dataclass(frozen=True, kw_only=True) above {self.name}, or its settings are lost.")

    @abstractmethod
    def load(self, item: AudioItem) -> dict[str, Any]:
        """Arrays with time last, numbers and JSON values. One of the arrays is `item.frames` long."""

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        needs = [self.needs] if isinstance(self.needs, str) else self.needs
        kinds = (AUDIO, PHONEMES, CODES, ALIGNMENT)
        named = ((need if need in kinds else FEATURE, need) if isinstance(need, str) else need for need in needs)
        return list(dict.fromkeys([(AUDIO, AUDIO), *named]))

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        kinds = dict(self.columns)
        if CODES in kinds and self.stretch_prob:
            raise UsageError(f"{self.name} reads stored codes, which a stretch leaves behind. Set stretch_prob to 0.")
        if PHONEMES in kinds:
            context.vocabulary.require_complete("Add them to it.")

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        items = self.items(work, context)
        loaded = [self.load(item) for item in items]
        for item, values in zip(items, loaded, strict=True):
            lengths = {key: value.shape[-1] for key, value in values.items() if getattr(value, "ndim", 0)}
            if item.frames not in lengths.values():
                raise UsageError(
                    f"The budget counts {item.frames} frames for {item.facts['id']!r}, but {self.name}.load gave the "
                    f"lengths {lengths}. Set hop_length to match, and cut the frames to item.frames."
                )
        return {"speed": work.draws["speed"].astype(np.float32)} | collate(loaded, context, self.pads)
