"""`Durations`: its arguments, its draws and its batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import msgspec
import numpy as np

from shardwriter.audio import measures
from shardwriter.audio.decode import Wave
from shardwriter.errors import UsageError, refuse_unknown, require_integer, require_number
from shardwriter.format.members import ALIGNMENT, AUDIO, FEATURE
from shardwriter.utterance import Alignment
from stream.catalog.selection import Selection
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.recipes.arguments import require_integers_or_none
from stream.recipes.audio import AudioItem
from stream.recipes.base import Context, Work
from stream.recipes.durations.alignments import alignment_facts
from stream.recipes.durations.phones import FIXED_TOKENS, PAUSES, tokenize
from stream.recipes.items import pad_stack
from stream.recipes.mels import MelRecipe
from stream.recipes.pitch import pitch_hertz
from stream.recipes.transforms.chain import resampled_lengths
from stream.recipes.unasked import Unasked, default_limit
from stream.recipes.view import Mel
from stream.recipes.vocabulary import Vocabulary

MEASURES = ("pitch", "energy", "snr", "srmr")
# Without the guards of `decode_alignment`, which each one has passed on its way into the plan.
_ALIGNMENTS = msgspec.json.Decoder(Alignment)


@dataclass(frozen=True, kw_only=True)
class Durations(MelRecipe):
    """`phones`, their `phone_durations` in frames, and the `mel` that those sum to. See docs/recipes/durations.md."""

    name: ClassVar[str] = "durations"

    seconds: tuple[float, float] = (0.25, float("inf"))
    max_phones: int | None = 383
    edge_seconds: float = 0.0
    alignment_column: str = ALIGNMENT
    phone_pad: int = 0
    phone_unknown: int | None = None

    measures: tuple[str, ...] = ()
    measure_per: Literal["frame", "phone"] = "frame"
    pitch_column: str = "pitch"
    snr_seconds: float = 0.256
    srmr_seconds: float = 0.256

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("phone_pad", self.phone_pad, 0)
        require_integers_or_none(self, 1, "max_phones")
        require_integers_or_none(self, 0, "phone_unknown")
        require_number("edge_seconds", self.edge_seconds, 0, float("inf"))
        names = self.measures if isinstance(self.measures, list | tuple) else [self.measures] * bool(self.measures)
        refuse_unknown("measure", names, MEASURES)
        object.__setattr__(self, "measures", tuple(names))
        if self.measure_per not in ("frame", "phone"):
            raise UsageError(f"measure_per must be 'frame' or 'phone', not {self.measure_per!r}.")
        require_number("snr_seconds", self.snr_seconds, 0.001, 3600)
        require_number("srmr_seconds", self.srmr_seconds, 0.001, 3600)

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        pitch = [(FEATURE, self.pitch_column)] if "pitch" in self.measures else []
        return (AUDIO, AUDIO), (ALIGNMENT, self.alignment_column), *pitch

    def span(self, table: Table, rows: Ints) -> tuple[Ints, Ints]:
        facts = alignment_facts(table, self.alignment_column)
        seconds = np.array([facts["start"][rows] - self.edge_seconds, facts["end"][rows] + self.edge_seconds])
        samples = np.clip(np.rint(seconds * self.sample_rate), 0, resampled_lengths(table, rows, self.sample_rate))
        first, stop = samples.astype(np.int64)
        return first, stop - first

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        tokens = alignment_facts(table, self.alignment_column)["tokens"][rows].astype(np.int64)
        reasons = super().exclusions(table, rows)
        lacking = {reason: reasons[reason] for reason in ("no audio", f"no {self.alignment_column}")}
        too_many = tokens > (self.max_phones or np.inf)
        return lacking | {"empty alignment": tokens == 0} | reasons | {"too many phones": too_many}

    def unasked(self) -> dict[str, Unasked]:
        empty = Unasked(f"Their {self.alignment_column} has no phones. Add alignments with a tier of phones.")
        too_many = {} if self.was_set("max_phones") else {"too many phones": default_limit(self, "max_phones")}
        return super().unasked() | {"empty alignment": empty} | too_many

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        super().check(selections, context)
        found = [alignment_facts(one.table, self.alignment_column)["symbols"].tolist() for one in selections]
        pinned = context.vocabulary.pinned
        vocabulary = context.vocabulary = Vocabulary([FIXED_TOKENS if pinned is None else PAUSES, *found], pinned)
        vocabulary.require_unused("phone_pad", self.phone_pad)
        vocabulary.require_covered("phone_unknown", self.phone_unknown)

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        items = self.items(work, context)
        batch = self.build_audio(items, context)
        tokens = [tokenize(_ALIGNMENTS.decode(one.member(self.alignment_column)), one.facts["text"]) for one in items]
        durations = [self._durations(item, own.starts) for item, own in zip(items, tokens, strict=True)]
        width = context.padded(max(map(len, durations)))
        batch |= {
            "text": [item.facts["text"] for item in items],
            "start": (work.draws["first_sample"] / self.sample_rate).astype(np.float32),
            "end": ((work.draws["first_sample"] + work.draws["plain_samples"]) / self.sample_rate).astype(np.float32),
            "phones": pad_stack([self._ids(own.symbols, work, context) for own in tokens], width, self.phone_pad),
            "phone_symbols": [own.symbols for own in tokens],
            "phone_lengths": np.array([len(own) for own in durations]),
            "phone_durations": pad_stack(durations, width),
        }
        waves = [row[:length] for row, length in zip(batch["wav"], batch["wav_lengths"], strict=True)]
        for name in self.measures:
            values = [self._measure(name, item, wave) for item, wave in zip(items, waves, strict=True)]
            if self.measure_per == "phone":
                means = [_means(own, frames, name == "pitch") for own, frames in zip(values, durations, strict=True)]
                batch[name] = pad_stack(means, width)
            else:
                batch[name] = pad_stack(values, batch["wav"].shape[1] // self.hop_length)
        return batch

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        return batch | {"mel": self.mel(batch)}

    def _mel_view(self, row: Mapping[str, Any]) -> Mel:
        durations, pitch = row["phone_durations"], row.get("pitch")
        if pitch is not None and self.measure_per == "phone":
            pitch = np.repeat(pitch, durations)
        edges = np.cumsum([0, *durations[: row["phone_lengths"]]]).tolist()
        return Mel(row["mel"], self.mel_settings, row["phone_symbols"], edges, pitch=pitch)

    def _durations(self, item: AudioItem, starts: list[float]) -> Ints:
        """Boundaries are rounded rather than lengths, so that errors don't add up."""
        span_start = max(starts[0] - self.edge_seconds, 0)
        first, *kept = (span_start + samples / self.sample_rate for samples in item.timeline)
        # Where a transform pads in place of what another has cut off, the silences at the edges take the frames.
        times = np.array([first, *starts])
        if self.augment:
            times[1:] = times[1:].clip(kept[0], kept[1])
        frames = np.rint(times * self.sample_rate / self.hop_length / item.speed).astype(np.int64)
        edges = np.minimum(np.maximum.accumulate(frames - frames[0]), item.frames)
        return np.diff(edges, append=item.frames)

    def _ids(self, symbols: list[str], work: Work, context: Context) -> Ints:
        ids = list(map(context.vocabulary.ids.get, symbols))
        if None in ids:
            work.tally["unknown_symbols"] += ids.count(None)
            ids = [self.phone_unknown if id is None else id for id in ids]
        return np.array(ids, np.int64)

    def _measure(self, name: str, item: AudioItem, wave: Wave) -> Wave:
        if name == "pitch":
            return pitch_hertz(item, self.pitch_column)
        if name == "energy":
            return measures.rms_energy(wave, self.hop_length, self.win_length)
        if name == "snr":
            return measures.wada_snr(wave, self.hop_length, max(round(self.snr_seconds * self.sample_rate), 1))
        return measures.srmr(wave, self.sample_rate, self.hop_length, self.srmr_seconds)


def _means(values: Wave, durations: Ints, voiced_only: bool) -> Wave:
    """Over each token's frames, and 0 for a token that has none."""
    owners = np.repeat(np.arange(len(durations)), durations)
    counts = np.bincount(owners, values > 0, len(durations)) if voiced_only else durations
    return (np.bincount(owners, values, len(durations)) / np.maximum(counts, 1)).astype(np.float32)
