"""What the recipes that give waves share: their items, and planning in frames of audio."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave
from shardwriter.errors import require_integer
from shardwriter.format.members import ALIGNMENT, AUDIO, PITCH, decode_array
from shardwriter.utterance import Alignment, Interval
from stream.catalog.selection import Selection
from stream.catalog.summaries import has_member
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.plan.random import Random
from stream.recipes.base import Context, Draws, Read, Work
from stream.recipes.items import Item
from stream.recipes.seconds import checked_range, default_seconds
from stream.recipes.transforms.chain import Limits, Timeline, load_wave, resampled_lengths
from stream.recipes.transforms.recipe import TransformingRecipe
from stream.recipes.transforms.transform import item_generator
from stream.recipes.unasked import Unasked


@dataclass(frozen=True, kw_only=True)
class WaveRecipe(TransformingRecipe):
    """Its items' waves are at `sample_rate`. A frame is one of their samples, unless a subclass says otherwise."""

    sample_rate: int = 16_000

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("sample_rate", self.sample_rate, 1)

    def frame_rate(self, context: Context) -> float:
        return self.sample_rate

    def reads(self, rows: Ints, draws: Draws) -> dict[str, Read]:
        return super().reads(rows, draws) | self.audio_chain.reads(draws)

    def items(self, work: Work, context: Context) -> list["AudioItem"]:
        return [AudioItem(work, context, place, self) for place in range(len(work.sources))]


@dataclass(frozen=True, kw_only=True)
class AudioRecipe(WaveRecipe):
    """A frame is `hop_length` samples, and an item of N samples has (N + `spare_samples`) // `hop_length` frames."""

    hop_length: int = 1
    seconds: tuple[float, float] = (0.0, float("inf"))

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "seconds", checked_range("seconds", self.seconds))
        require_integer("hop_length", self.hop_length, 1)

    @property
    def fewest_samples(self) -> int:
        return self.hop_length

    @property
    def spare_samples(self) -> int:
        """A whole hop gives the count of centred frames, and one sample less counts a last hop that isn't full."""
        return 0

    @property
    def most_frames(self) -> int | None:
        """Longer samples are left out, and no transform makes an item longer."""
        return None

    def most_samples(self, frames: int) -> int:
        """The longest wave that has so many frames."""
        return (frames + 1) * self.hop_length - 1 - self.spare_samples

    def frames_needed(self, table: Table, rows: Ints) -> Ints | int:
        """The fewest that each item's text needs. No transform makes an item shorter than that."""
        return 0

    def span(self, table: Table, rows: Ints) -> tuple[Ints, Ints]:
        """The first sample to take of each one's resampled audio, and how many."""
        return np.zeros(len(rows), np.int64), resampled_lengths(table, rows, self.sample_rate)

    def frame_rate(self, context: Context) -> float:
        return self.sample_rate / self.hop_length

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        samples = self.span(table, rows)[1]
        seconds = samples / self.sample_rate
        return {
            **{f"no {name}": ~has_member(table, rows, name) for _, name in self.columns},
            "too short": (seconds < self.seconds[0]) | (samples < self.fewest_samples),
            "too long": (seconds > self.seconds[1]) | (self._frame_counts(samples) > (self.most_frames or np.inf)),
        }

    def unasked(self) -> dict[str, Unasked]:
        return super().unasked() | default_seconds(self, self.seconds)

    def frames(self, table: Table, rows: Ints) -> Ints:
        return self._frame_counts(self.span(table, rows)[1])

    def draw(self, selection: Selection, rows: Ints, random: Random, longest: int) -> Draws:
        firsts, plain = self.span(selection.table, rows)
        needed = self.frames_needed(selection.table, rows) * self.hop_length - self.spare_samples
        most = self.most_samples(min(int(longest), self.most_frames or int(longest)))
        limits = Limits(self.sample_rate, self.seconds, np.maximum(needed, self.fewest_samples), most)
        samples, draws = self.audio_chain.draw(selection, rows, random, plain, limits, plain > limits.most_samples)
        return {"frames": self._frame_counts(samples), **draws, "first_sample": firsts, "plain_samples": plain}

    def _frame_counts(self, samples: Ints) -> Ints:
        return (samples + self.spare_samples) // self.hop_length


@dataclass
class AudioItem(Item):
    """An item whose wave, features and alignment are all cut and changed alike."""

    recipe: WaveRecipe

    @cached_property
    def rng(self) -> np.random.Generator:
        """Seeded by the loader's seed, the epoch and the sample."""
        return item_generator(self.work, self.place, "item")

    @property
    def speed(self) -> float:
        return float(self.drawn("speed"))

    @property
    def pitch_factor(self) -> float:
        """By how much the transforms have moved its frequencies."""
        return self.recipe.audio_chain.pitch_factor(self.work, self.place)

    @property
    def timeline(self) -> Timeline:
        return self.recipe.audio_chain.timeline(self.work, self.place)

    @property
    def start(self) -> float:
        """Where it begins in the stored audio, in seconds."""
        return float(self._span.start + self.timeline.start) / self.recipe.sample_rate

    def plain_wave(self) -> Wave:
        """As it is before any transform."""
        return load_wave(self.member(AUDIO), self.recipe.sample_rate, self.work)[self._span]

    def wave(self) -> Wave:
        """Mono float32, at the recipe's rate."""
        return self.recipe.audio_chain.apply(self.plain_wave(), self.recipe.sample_rate, self.work, self.place)

    def wave_and_clean(self) -> tuple[Wave, Wave]:
        """`wave`, and the same without the transforms that degrade it: in step with it, and at its level."""
        chain = self.recipe.audio_chain
        return chain.apply_with_clean(self.plain_wave(), self.recipe.sample_rate, self.work, self.place)

    def stored_rate(self, column: str) -> float:
        return self.context.stored[self.work.sources[self.place]][column].frame_rate or 0

    def is_pitch(self, column: str) -> bool:
        """Whether it is the built-in pitch, whose values `feature` moves with the sound."""
        return self.context.stored[self.work.sources[self.place]][column].feature == PITCH

    def feature(self, column: str) -> NDArray[np.float32]:
        """[frames] or [C, frames], at the recipe's frame rate, and 0 past the last stored frame."""
        return self.feature_at(column, np.arange(self.frames), self.recipe.frame_rate(self.context), hold_last=False)

    def feature_at(self, column: str, frames: NDArray[Any], frame_rate: float, hold_last: bool) -> NDArray[np.float32]:
        """At these frames of `wave`: the nearest stored frame, which keeps 0 Hz exact, or 0 where a transform pads."""
        values, rate, timeline = decode_array(self.member(column)), self.stored_rate(column), self.timeline
        places = np.rint(self.start * rate + self.speed * rate / frame_rate * frames).astype(np.int64)
        stored = (places < values.shape[-1]) | hold_last
        if timeline != Timeline():
            samples = timeline.start + self.speed * self.recipe.sample_rate / frame_rate * frames
            stored &= (samples >= timeline.first_kept) & (samples < timeline.stop_kept)
        values = np.where(stored, values.take(places, -1, mode="clip"), 0)
        return values * np.float32(self.pitch_factor) if self.is_pitch(column) else values

    def alignment(self, column: str = ALIGNMENT) -> Alignment:
        """In the seconds of `wave`. What a transform has cut off lasts no time."""
        stored, timeline, rate = super().alignment(column), self.timeline, self.recipe.sample_rate
        start, speed = self.start, self.speed
        first, last = (
            (-np.inf, np.inf) if timeline == Timeline() else (self._span.start + np.array(timeline[1:])) / rate
        )

        def moved(seconds: float) -> float:
            return float(min(max(seconds, first), last) - start) / speed

        tiers = (stored.words, stored.phones)
        return Alignment(*([Interval(moved(one.start), moved(one.end), one.label) for one in tier] for tier in tiers))

    @property
    def _span(self) -> slice:
        """All of the audio, unless the recipe drew a part."""
        if "first_sample" not in self.work.draws:
            return slice(0, None)
        return slice(first := self.drawn("first_sample"), first + self.drawn("plain_samples"))
