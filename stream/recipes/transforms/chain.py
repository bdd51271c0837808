"""The one way from stored audio to an item's wave: decode, resample, stretch, and then each further transform."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.resample import resample, resampled_length
from shardwriter.errors import UsageError
from stream.catalog.selection import Selection
from stream.catalog.table import Table
from stream.plan.arrays import Floats, Ints, Mask
from stream.plan.random import Random, key_of, mix
from stream.recipes.base import NO_ROW, Draws, OtherDataset, Read, Work, timed
from stream.recipes.transforms.stretch import Stretch
from stream.recipes.transforms.transform import Transform, TransformItem

_AUGMENT, _TIMELINE, _PITCH = "augment/", "timeline", "pitch_factor"


class Limits(NamedTuple):
    """What a changed wave must keep to. A transform that would break them is left out for that item."""

    sample_rate: int
    seconds: tuple[float, float]
    least_samples: int | Ints
    most_samples: float | Floats

    def allow(self, samples: Ints) -> Mask:
        seconds = samples / self.sample_rate
        allowed: Mask = (samples >= self.least_samples) & (samples <= self.most_samples)
        return allowed & (seconds >= self.seconds[0]) & (seconds <= self.seconds[1])


class Timeline(NamedTuple):
    """In samples of the unchanged wave: where the changed one starts, and the part that it still holds."""

    start: float = 0.0
    first_kept: float = 0.0
    stop_kept: float = np.inf


def resampled_lengths(table: Table, rows: Ints, sample_rate: int) -> Ints:
    """How many samples `load_wave` will give, and 0 where there is no audio."""
    stored = table.counts("num_samples", rows)
    return resampled_length(stored, np.maximum(table.counts("sample_rate", rows), 1), sample_rate) * (stored > 0)


def load_wave(data: bytes, sample_rate: int, work: Work) -> Wave:
    with timed(work.tally, "decode"):
        return resample(*decode_audio(data), sample_rate)


class Chain:
    """`transforms` has each under the prefix of its draws and reads. The draw "speed" is that of all together.

    For a stretch alone, that draw says everything, so no other is kept: each would be sent with every job.
    """

    def __init__(self, stretch: Stretch, augment: Sequence[Transform] = (), prefix: str = "") -> None:
        self.stretch, self._prefix = stretch, prefix
        self._augment = {f"{_AUGMENT}{n}/": one for n, one in enumerate(augment) if one.prob}
        first = {"stretch/" if self._augment else prefix: stretch} if stretch.prob and stretch.spread else {}
        self.transforms = first | self._augment
        self.other_datasets = {name: one for name, one in self._augment.items() if isinstance(one, OtherDataset)}

    def draw(
        self, selection: Selection, rows: Ints, random: Random, samples: Ints, limits: Limits, too_long: Mask
    ) -> tuple[Ints, Draws]:
        """What waves of so many `samples` become, and the draws. Those that are `too_long` already stay as they are."""
        draws: Draws = {}
        speeds, (starts, firsts, stops) = np.ones(len(rows)), np.array(Timeline())
        for prefix, transform in self.transforms.items():
            # Two transforms may use one name, and the stretch draws the same with and without the others.
            own_random = Random(mix(random.keys ^ key_of(prefix))) if prefix in self._augment else random
            drawn_from = selection.others[prefix] if prefix in self.other_datasets else selection
            own = transform.draw(drawn_from, rows, own_random)
            if taken := own.keys() & {"applied", "samples"}:
                raise UsageError(f"{type(transform).__name__} draws {min(taken)!r}, a name that is taken. Rename it.")
            timing = transform.timing(samples.copy(), own, limits.sample_rate)
            applied = transform.chosen(own_random) & limits.allow(timing.samples) & ~too_long
            earlier_samples, earlier_speeds = samples, speeds
            samples = np.where(applied, timing.samples, samples).astype(np.int64, copy=False)
            speeds = speeds * np.where(applied, timing.speed, 1)
            if self._augment:
                earlier_ends = starts + earlier_samples * earlier_speeds
                starts = starts + np.where(applied, timing.start, 0) * earlier_speeds
                ends = starts + samples * speeds
                moved = np.abs(ends - earlier_ends) > speeds  # By more than a length's rounding.
                stops = np.where(moved, np.minimum(stops, np.minimum(ends, earlier_ends)), stops)
                firsts = np.maximum(firsts, starts)
                draws |= {prefix + name: values for name, values in own.items()}
                draws |= {f"{prefix}applied": applied, f"{prefix}samples": samples}
                draws[_TIMELINE] = np.stack([starts, firsts, stops], axis=1)
                draws[_PITCH] = draws.get(_PITCH, 1.0) * np.where(applied, timing.pitch, 1)
        return samples, {"speed": speeds} | draws

    def changed(self, draws: Draws) -> Mask:
        """The items whose wave isn't the stored one."""
        changed: Mask = draws[f"{self._prefix}speed"] != 1
        for prefix in self._augment:
            changed |= draws[f"{prefix}applied"]
        return changed

    def reads(self, draws: Draws) -> dict[str, Read]:
        reads = {}
        for prefix, transform in self._augment.items():
            own = {name.removeprefix(prefix): values for name, values in draws.items() if name.startswith(prefix)}
            dataset = prefix if prefix in self.other_datasets else None
            for name, read in transform.reads(own).items():
                rows = np.where(own["applied"], read.rows.astype(np.int64), NO_ROW)
                reads[prefix + name] = Read(read.column, rows, dataset)
        return reads

    def apply(self, wave: Wave, sample_rate: int, work: Work, place: int) -> Wave:
        # A subclass's own `draw` may give speeds, although the stretch draws none.
        for prefix, transform in (self.transforms if self._augment else {self._prefix: self.stretch}).items():
            item = TransformItem(work, place, prefix, sample_rate)
            if item.drawn("applied") if self._augment else item.drawn("speed") != 1:
                with timed(work.tally, "stretch"):
                    wave = np.asarray(transform.apply(wave, item), np.float32)
                if self._augment and wave.shape != (item.drawn("samples"),):
                    raise UsageError(
                        f"The plan counts on {item.drawn('samples')} samples, but {type(transform).__name__}.apply "
                        f"gave the shape {wave.shape}. Give a mono wave, and say in `timing` how long it will be."
                    )
                if prefix in self._augment and (peak := max(wave.max(), -wave.min())) > 1:
                    wave = wave / peak  # As a whole, so that nothing clips and a drawn ratio stays true.
        return wave

    def timeline(self, work: Work, place: int) -> Timeline:
        return Timeline(*work.draws[_TIMELINE][place].tolist()) if self._augment else Timeline()

    def pitch_factor(self, work: Work, place: int) -> float:
        return float(work.draws[_PITCH][place]) if self._augment else 1.0

    def report(self, work: Work, places: Sequence[int] | slice = slice(None)) -> Draws:
        """The batch's keys that say what was drawn for these items. It counts the stretched ones too."""
        speeds = work.draws["speed"]
        work.tally["stretched"] += len(speeds) - speeds.tolist().count(1)
        names = [name for name in work.draws if name.startswith(_AUGMENT)] if self._augment else ()
        return {"speed": speeds[places].astype(np.float32)} | {name: work.draws[name][places] for name in names}
