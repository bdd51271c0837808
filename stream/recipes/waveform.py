"""Batches of audio, for recognisers, vocoders and codecs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from shardwriter.errors import UsageError, require_positive
from shardwriter.format.members import AUDIO, FEATURE, decode_array
from stream.catalog.selection import Selection
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.plan.random import Random
from stream.recipes.arguments import require_flags
from stream.recipes.audio import AudioItem, WaveRecipe
from stream.recipes.base import Context, Draws, Work
from stream.recipes.items import pad_stack
from stream.recipes.seconds import checked_range, default_seconds, outside_seconds
from stream.recipes.transforms.chain import Limits, Timeline, resampled_lengths
from stream.recipes.unasked import Unasked
from stream.recipes.view import View


@dataclass(frozen=True, kw_only=True)
class Waveform(WaveRecipe):
    """Mono float32 `wav` with its `text` and `speaker`. A frame is one sample. See docs/recipes.md."""

    name: ClassVar[str] = "waveform"

    seconds: tuple[float, float] = (0.0, float("inf"))
    crop_seconds: float | None = None
    features: tuple[str, ...] = ()
    clean_wav: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "seconds", checked_range("seconds", self.seconds))
        if self.crop_seconds is not None:
            require_positive("crop_seconds", self.crop_seconds)
        object.__setattr__(
            self, "features", (self.features,) if isinstance(self.features, str) else tuple(self.features)
        )
        require_flags(self, "clean_wav")
        for transform in self.augment if self.clean_wav else ():
            if transform.degrades is None:
                raise UsageError(
                    f"clean_wav must know whether {type(transform).__name__} belongs in the clean wave. Give its class "
                    "`degrades = True` to leave it out, as noise is, or `degrades = False` to apply it to both waves."
                )

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        return [(AUDIO, AUDIO), *((FEATURE, name) for name in self.features)]

    @property
    def fixed_frames(self) -> int | None:
        return None if self.crop_seconds is None else max(round(self.crop_seconds * self.sample_rate), 1)

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        return {
            "no audio": table.counts("num_samples", rows) == 0,
            **{f"no {name}": table.counts(f"{name}.length", rows) == 0 for name in self.features},
            **outside_seconds(table, rows, self.seconds),
        }

    def unasked(self) -> dict[str, Unasked]:
        return super().unasked() | default_seconds(self, self.seconds)

    def frames(self, table: Table, rows: Ints) -> Ints:
        return self._cropped(resampled_lengths(table, rows, self.sample_rate))

    def draw(self, selection: Selection, rows: Ints, random: Random, longest: int) -> Draws:
        plain = resampled_lengths(selection.table, rows, self.sample_rate)
        most = np.inf if self.fixed_frames and self.fixed_frames <= longest else longest
        limits = Limits(self.sample_rate, self.seconds, 1, most)
        samples, draws = self.audio_chain.draw(selection, rows, random, plain, limits, plain > most)
        frames = self._cropped(samples)
        return {"frames": frames, **draws, "crop_start": random.below("crop", samples - frames + 1)}

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        items, lengths, starts = self.items(work, context), work.draws["frames"], work.draws["crop_start"]
        wav = np.empty((len(lengths), self.fixed_frames or context.padded(int(lengths.max()))), np.float32)
        waves = {"wav": wav, "clean_wav": np.empty_like(wav)} if self.clean_wav else {"wav": wav}
        for item, start, length in zip(items, starts.tolist(), lengths.tolist(), strict=True):
            for rows, wave in zip(
                waves.values(), item.wave_and_clean() if self.clean_wav else [item.wave()], strict=True
            ):
                rows[item.place, :length], rows[item.place, length:] = wave[start : start + length], 0
        batch = {
            **waves,
            "wav_lengths": lengths,
            "text": [item.facts["text"] for item in items],
            "speaker": [item.facts["speaker"] for item in items],
            **self.audio_chain.report(work),
            "crop_start": starts,
        }
        for name in self.features:
            values = [self._feature(item, name).astype(np.float32, copy=False) for item in items]
            counts = np.array([own.shape[-1] for own in values])
            batch |= {f"features/{name}": pad_stack(values, counts.max()), f"features/{name}_lengths": counts}
        return batch

    def fill_view(self, view: View) -> None:
        if self.crop_seconds:
            view.notes.append(f"cropped from sample {view.row['crop_start']:,}")
        if self.clean_wav:
            view.waves["clean"] = view.row["clean_wav"][: view.frames]

    def _feature(self, item: AudioItem, name: str) -> NDArray[Any]:
        """At its own frame rate: as stored, or in step with the changed and cropped wave."""
        if item.speed == item.pitch_factor == 1 and self.crop_seconds is None and item.timeline == Timeline():
            return decode_array(item.member(name))
        rate = item.stored_rate(name)
        first, count = (item.drawn(key) * rate / self.sample_rate for key in ("crop_start", "frames"))
        return item.feature_at(name, first + np.arange(np.ceil(count)), rate, hold_last=True)

    def _cropped(self, samples: Ints) -> Ints:
        return samples if self.fixed_frames is None else np.minimum(samples, self.fixed_frames)
