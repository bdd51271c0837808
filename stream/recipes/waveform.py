"""Batches of audio, for recognisers, vocoders and codecs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec
import numpy as np

from shardwriter.audio.stretch import check_method
from shardwriter.errors import require_integer, require_positive
from shardwriter.format.members import AUDIO, FEATURE, JSON, decode_array
from stream.catalog.selection import Selection
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.plan.random import Random
from stream.recipes.base import Context, Draws, Read, Recipe, Work, checked_range, default_seconds, outside_seconds
from stream.recipes.transforms.speed import check_stretch, draw_speeds, load_wave, samples_at
from stream.recipes.unasked import Unasked


@dataclass(frozen=True, kw_only=True)
class Waveform(Recipe):
    """Mono float32 `wav` with its `text` and `speaker`. A frame is one sample. See docs/recipes.md."""

    name: ClassVar[str] = "waveform"

    sample_rate: int = 16_000
    seconds: tuple[float, float] = (0.0, float("inf"))
    crop_seconds: float | None = None
    stretch_prob: float = 0.0
    stretch: float = 0.1
    stretch_method: str = "wsola"
    features: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "seconds", checked_range("seconds", self.seconds))
        require_integer("sample_rate", self.sample_rate, 1)
        if self.crop_seconds is not None:
            require_positive("crop_seconds", self.crop_seconds)
        check_stretch("stretch", self.stretch_prob, self.stretch)
        check_method(self.stretch_method)
        object.__setattr__(
            self, "features", (self.features,) if isinstance(self.features, str) else tuple(self.features)
        )

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        return [(AUDIO, AUDIO), *((FEATURE, name) for name in self.features)]

    @property
    def fixed_frames(self) -> int | None:
        return None if self.crop_seconds is None else max(round(self.crop_seconds * self.sample_rate), 1)

    @property
    def speed_method(self) -> str:
        return self.stretch_method

    def frame_rate(self, context: Context) -> float:
        return self.sample_rate

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        return {
            "no audio": table.counts("num_samples", rows) == 0,
            **{f"no {name}": table.counts(f"{name}.length", rows) == 0 for name in self.features},
            **outside_seconds(table, rows, self.seconds),
        }

    def unasked(self) -> dict[str, Unasked]:
        return super().unasked() | default_seconds(self, self.seconds)

    def frames(self, table: Table, rows: Ints) -> Ints:
        return self._cropped(samples_at(table, rows, self.sample_rate, np.ones(len(rows))))

    def draw(self, selection: Selection, rows: Ints, random: Random, longest: int) -> Draws:
        speeds = draw_speeds(random, "speed", self.stretch_prob, self.stretch)
        plain, samples = (samples_at(selection.table, rows, self.sample_rate, s) for s in (np.ones(len(rows)), speeds))
        seconds = samples / self.sample_rate
        unfit = (seconds < self.seconds[0]) | (seconds > self.seconds[1]) | (samples == 0)
        unfit |= self._cropped(np.maximum(samples, plain)) > longest
        speeds[unfit], samples[unfit] = 1, plain[unfit]
        frames = self._cropped(samples)
        return {"frames": frames, "speed": speeds, "crop_start": random.below("crop", samples - frames + 1)}

    def reads(self, rows: Ints, draws: Draws) -> dict[str, Read]:
        return {column: Read(column, rows) for column in (AUDIO, JSON, *self.features)}

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        lengths, speeds, starts = (work.draws[name] for name in ("frames", "speed", "crop_start"))
        wav = np.zeros((len(lengths), self.fixed_frames or context.padded(int(lengths.max()))), np.float32)
        for item, data in enumerate(work.members[AUDIO]):
            wave = load_wave(data, self.sample_rate, float(speeds[item]), self.stretch_method, work.tally)
            wav[item, : lengths[item]] = wave[starts[item] : starts[item] + lengths[item]]
        facts = [msgspec.json.decode(data) for data in work.members[JSON] if data]
        work.tally["stretched"] += int(np.count_nonzero(speeds != 1))
        return {
            "wav": wav,
            "wav_lengths": lengths,
            "text": [fact["text"] for fact in facts],
            "speaker": [fact["speaker"] for fact in facts],
            "speed": speeds.astype(np.float32),
            "crop_start": starts,
        } | {key: value for name in self.features for key, value in self._feature(name, work, context).items()}

    def _feature(self, name: str, work: Work, context: Context) -> dict[str, Any]:
        """In step with the stretched and cropped audio, by the nearest stored frame, which keeps 0 Hz exact."""
        items = []
        for item, data in enumerate(work.members[name]):
            values, rate = decode_array(data or b""), context.stored[work.sources[item]][name].frame_rate or 0
            samples, speed, start = (work.draws[key][item] for key in ("frames", "speed", "crop_start"))
            if speed != 1 or self.crop_seconds is not None:
                frames = start * rate / self.sample_rate + np.arange(np.ceil(samples * rate / self.sample_rate))
                values = values[..., np.minimum(np.rint(frames * speed).astype(int), values.shape[-1] - 1)]
            items.append(values)
        lengths = np.array([values.shape[-1] for values in items])
        padded = np.zeros((len(items), *items[0].shape[:-1], lengths.max()), np.float32)
        for row, values in zip(padded, items, strict=True):
            row[..., : values.shape[-1]] = values
        return {f"features/{name}": padded, f"features/{name}_lengths": lengths}

    def _cropped(self, samples: Ints) -> Ints:
        return samples if self.fixed_frames is None else np.minimum(samples, self.fixed_frames)
