"""The one way from stored audio to an item's wave: decode, resample, stretch, and then each further transform."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.resample import resample, resampled_length
from shardwriter.errors import UsageError
from stream.catalog.selection import Selection
from stream.catalog.table import Table
from stream.plan.arrays import Floats, Ints, Mask
from stream.plan.random import Random, key_of, mix
from stream.recipes.base import NO_ROW, Draws, OtherDataset, Read, Work, timed
from stream.recipes.transforms.checks import check_timing, checked_draws, checked_peak
from stream.recipes.transforms.stretch import Stretch
from stream.recipes.transforms.transform import RANDOM_KEY, Transform, TransformItem

PROMPT = "prompt_"
_TIMELINE, _PITCH = "timeline", "pitch_factor"


class Limits(NamedTuple):
    """What a changed wave must keep to. A transform that would break them is left out for that item."""

    sample_rate: int
    seconds: tuple[float, float | Floats]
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
    """A target's transforms, or with the `prefix` PROMPT a prompt's. All names of its draws and reads begin with that.

    `augment` has each transform under its own prefix, such as "augment/noise/". The draw "speed" is that of all
    together. For a stretch alone, that draw says everything, so no other is kept: each would be sent with every job.
    """

    def __init__(self, stretch: Stretch, augment: Sequence[Transform] = (), prefix: str = "") -> None:
        self.stretch, self._prefix = stretch, prefix
        named = zip(_names(augment), augment, strict=True)
        self.augment = {f"{prefix}augment/{name}/": one for name, one in named if one.prob}
        stretch_prefix = f"{prefix}stretch/" if self.augment else prefix
        first: dict[str, Transform] = {stretch_prefix: stretch} if stretch.prob and stretch.spread else {}
        self.transforms = first | self.augment
        self.other_datasets = {name: one for name, one in self.augment.items() if isinstance(one, OtherDataset)}
        self.names = {own: own.rstrip("/") for own in self.augment}

    def draw(
        self,
        selection: Selection,
        rows: Ints,
        random: Random,
        samples: Ints,
        limits: Limits,
        fixed: Mask,
        stretched: Floats | None = None,
    ) -> tuple[Ints, Draws]:
        """What waves of so many `samples` become, and the draws. Those that are `fixed` stay as they are.

        `stretched` has the stretch's speeds, if those are settled already.
        """
        draws: Draws = {}
        speeds, pitches, (starts, firsts, stops) = np.ones(len(rows)), np.ones(len(rows)), np.array(Timeline())
        for prefix, transform in self.transforms.items():
            if prefix not in self.augment and stretched is not None:
                own: Draws = {"speed": stretched}
                timing, applied = transform.timing(samples, own, limits.sample_rate), stretched != 1
            else:
                # Two transforms may use one name, and the stretch draws the same with and without the others.
                own_random = Random(mix(random.keys ^ key_of(prefix))) if prefix in self.augment else random
                drawn_from = selection.others[prefix] if prefix in self.other_datasets else selection
                own = checked_draws(transform, transform.draw(drawn_from, rows, own_random), len(rows))
                timing = transform.timing(samples.copy(), own, limits.sample_rate)
                check_timing(transform, samples, timing)
                allowed = limits.allow(timing.samples)
                if prefix in self.augment:  # Resampling may have rounded a sample that is kept past its `seconds`.
                    allowed |= (timing.samples == samples) & (samples <= limits.most_samples)
                applied = transform.chosen(own_random) & allowed & ~fixed
            earlier_samples, earlier_speeds = samples, speeds
            samples = np.where(applied, timing.samples, samples).astype(np.int64, copy=False)
            speeds = speeds * np.where(applied, timing.speed, 1)
            if self.augment:
                earlier_ends = starts + earlier_samples * earlier_speeds
                starts = starts + np.where(applied, timing.start, 0) * earlier_speeds
                ends = starts + samples * speeds
                moved = np.abs(ends - earlier_ends) > speeds  # By more than a length's rounding.
                stops = np.where(moved, np.minimum(stops, np.minimum(ends, earlier_ends)), stops)
                firsts, pitches = np.maximum(firsts, starts), pitches * np.where(applied, timing.pitch, 1)
                draws |= {prefix + name: values for name, values in own.items()}
                draws |= {f"{prefix}applied": applied, f"{prefix}samples": samples}
        if self.augment:
            whole = {_TIMELINE: np.stack([starts, firsts, stops], axis=1), _PITCH: pitches}
            draws |= {self._prefix + name: values for name, values in whole.items()}
        return samples, {f"{self._prefix}speed": speeds, RANDOM_KEY: random.keys} | draws

    def changed(self, draws: Draws) -> Mask:
        """The items whose wave isn't the stored one."""
        changed: Mask = draws[f"{self._prefix}speed"] != 1
        for prefix in self.augment:
            changed |= draws[f"{prefix}applied"]
        return changed

    def reads(self, draws: Draws) -> dict[str, Read]:
        reads = {}
        for prefix, transform in self.augment.items():
            own = {name.removeprefix(prefix): values for name, values in draws.items() if name.startswith(prefix)}
            dataset = prefix if prefix in self.other_datasets else None
            for name, read in transform.reads(own).items():
                rows = np.where(own["applied"], read.rows.astype(np.int64), NO_ROW)
                reads[prefix + name] = Read(read.column, rows, dataset)
        return reads

    def apply(self, wave: Wave, sample_rate: int, work: Work, place: int) -> Wave:
        for transform, item in self._applied(sample_rate, work, place):
            wave = self._change(transform, wave, item)
            if item.prefix in self.augment and (peak := checked_peak(transform, wave)) > 1:
                wave = wave / peak  # As a whole, so that nothing clips and a drawn ratio stays true.
            work.note_changed(self._prefix, place, wave, sample_rate)
        return wave

    def apply_with_clean(self, wave: Wave, sample_rate: int, work: Work, place: int) -> tuple[Wave, Wave]:
        """The changed wave, and one that went without the transforms that degrade. Both are turned down alike."""
        clean = wave
        for transform, item in self._applied(sample_rate, work, place):
            if transform.degrades:
                wave = self._change(transform, wave.copy() if wave is clean else wave, item)
            elif wave is clean:
                wave = clean = self._change(transform, wave, item)
            else:
                twin = TransformItem(work, place, item.prefix, sample_rate)  # Its generator starts again.
                wave, clean = self._change(transform, wave, item), self._change(transform, clean, twin)
            if (
                item.prefix in self.augment
                and (peak := max(checked_peak(transform, wave), checked_peak(transform, clean))) > 1
            ):
                wave, clean = (wave / peak,) * 2 if wave is clean else (wave / peak, clean / peak)
        return wave, clean

    def timeline(self, work: Work, place: int) -> Timeline:
        return Timeline(*work.draws[self._prefix + _TIMELINE][place].tolist()) if self.augment else Timeline()

    def pitch_factor(self, work: Work, place: int) -> float:
        return float(work.draws[self._prefix + _PITCH][place]) if self.augment else 1.0

    def report(self, work: Work, places: Sequence[int] | slice = slice(None)) -> dict[str, Any]:
        """The batch's keys that say what was drawn for these items. It counts the stretched targets too."""
        speeds = work.draws[name := f"{self._prefix}speed"]
        if not self._prefix:
            work.tally["stretched"] += len(speeds) - speeds.tolist().count(1)
        report: dict[str, Any] = {name: speeds[places].astype(np.float32)}
        for prefix in self.augment:
            report |= {name: _plain(values[places]) for name, values in work.draws.items() if name.startswith(prefix)}
            read = {name: ids for name, ids in work.ids.items() if name.startswith(prefix)}
            for name, ids in read.items():
                report[f"{prefix}id" if len(read) == 1 else f"{name}_id"] = np.array(ids, object)[places].tolist()
        return report

    def _applied(self, sample_rate: int, work: Work, place: int) -> Iterator[tuple[Transform, TransformItem]]:
        # A subclass's own `draw` may give speeds, although the stretch draws none.
        for prefix, transform in (self.transforms if self.augment else {self._prefix: self.stretch}).items():
            item = TransformItem(work, place, prefix, sample_rate)
            if item.drawn("applied") if self.augment else item.drawn("speed") != 1:
                yield transform, item

    def _change(self, transform: Transform, wave: Wave, item: TransformItem) -> Wave:
        with timed(item.work.tally, self.names.get(item.prefix, "stretch")):
            wave = np.asarray(transform.apply(wave, item), np.float32)
        if self.augment and wave.shape != (item.drawn("samples"),):
            raise UsageError(
                f"The plan counts on {item.drawn('samples')} samples, but {type(transform).__name__}.apply "
                f"gave the shape {wave.shape}. Give a mono wave, and say in `timing` how long it will be."
            )
        return wave


def _names(transforms: Sequence[Transform]) -> Iterator[str]:
    """Such as noise, leading_silence and noise_2. They seed the draws, which a transform of another kind can't move."""
    seen: Counter[str] = Counter()
    for transform in transforms:
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(transform).__name__).lower()
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}_{seen[name]}"


def _plain(values: NDArray[Any]) -> Any:
    """As a batch holds them. torch can do little with unsigned integers, and nothing with text."""
    if values.dtype.kind in "iu":
        return values.astype(np.int64)
    return values if values.dtype.kind in "bf" else values.tolist()
