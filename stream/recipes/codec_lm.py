"""Batches for codec language models, such as VALL-E, VoiceCraft and VoiceStar."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from shardwriter.audio.stretch import check_method
from shardwriter.codecs import Precision, check_precision
from shardwriter.errors import UsageError, require_integer, require_number, require_positive
from shardwriter.format.members import AUDIO, CODES, PHONEMES, codes_dtype, decode_codes
from stream.catalog.selection import Selection
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.plan.random import Random
from stream.recipes.base import (
    NO_ROW,
    CodecSettings,
    Context,
    Draws,
    Probe,
    Read,
    Recipe,
    ToEncode,
    Work,
    checked_range,
    default_seconds,
    outside_seconds,
    padding_mask,
)
from stream.recipes.prompting.choice import PromptChooser, Prompts
from stream.recipes.prompting.lengths import coded_lengths
from stream.recipes.prompting.rules import PromptRules, Targets
from stream.recipes.prompting.shortage import explain_shortage
from stream.recipes.transforms.speed import check_stretch, draw_speeds, load_wave
from stream.recipes.unasked import Unasked, missing_column

_TEXT_SPECIALS = ("text_pad", "text_bos", "text_sep", "text_eos", "text_unknown")
# Stand-ins within a text, which are not UTF-8 and so can be no phoneme.
_MARKS = {"text_bos": b"\xf8", "text_sep": b"\xf9", "text_eos": b"\xfa"}
_UNLIMITED = 2**40
# VoiceStar caps only a prompt that it cuts at a word's end. A whole utterance just has to fit beside the target.
_VOICESTAR_PROMPTS: dict[str, Any] = {"prompt_seconds": (0.5, float("inf")), "prefix_seconds": 10}


@dataclass(frozen=True, kw_only=True)
class CodecLM(Recipe):
    """Phoneme ids `x` and codes `y`, each as prompt, separator, target. docs/recipes.md explains the arguments."""

    name: ClassVar[str] = "codec_lm"

    seconds: tuple[float, float] = (1.0, 30.0)
    min_phonemes: int | None = None
    max_phonemes: int | None = None
    codebooks: int | None = None
    codes_column: str = CODES
    phonemes_column: str = PHONEMES

    stretch_prob: float = 0.0
    stretch: float = 0.1
    stretch_method: str = "wsola"
    codec_precision: Precision = "float32"

    prompt_prob: float = 0.0
    prompt_seconds: tuple[float, float] = (0.5, 10.0)
    prefix_seconds: float | None = None
    prompt_scope: Literal["nearby", "speaker"] = "nearby"
    prompt_distance: float | None = None
    prompt_stretch_prob: float = 0.0
    prompt_stretch: float = 0.3

    text_pad: int = 0
    text_bos: int | None = None
    text_sep: int | Literal["auto"] | None = "auto"
    text_eos: int | None = None
    text_unknown: int | None = None
    audio_pad: int | Literal["auto"] | None = "auto"
    audio_sep: int | Literal["auto"] | None = "auto"
    pad_text_to: int | None = None
    pad_audio_to: int | None = None

    def __post_init__(self) -> None:
        for name in ("seconds", "prompt_seconds"):
            object.__setattr__(self, name, checked_range(name, getattr(self, name)))
        check_stretch("stretch", self.stretch_prob, self.stretch)
        check_stretch("prompt_stretch", self.prompt_stretch_prob, self.prompt_stretch)
        check_method(self.stretch_method)
        check_precision("codec_precision", self.codec_precision)
        require_number("prompt_prob", self.prompt_prob, 0, 1)
        if self.prompt_scope not in ("nearby", "speaker"):
            raise UsageError(f"prompt_scope must be 'nearby' or 'speaker', not {self.prompt_scope!r}.")
        if self.prefix_seconds is not None:
            require_positive("prefix_seconds", self.prefix_seconds)
        if self.prompt_distance is not None:
            require_number("prompt_distance", self.prompt_distance, 0, float("inf"))
        for name in ("max_phonemes", "codebooks", "pad_text_to", "pad_audio_to"):
            if getattr(self, name) is not None:
                require_integer(name, getattr(self, name), 1)
        require_integer("text_pad", self.text_pad, 0)
        for name in ("min_phonemes", *_TEXT_SPECIALS, "audio_pad", "audio_sep"):
            value = getattr(self, name)
            if value is not None and not (value == "auto" and name in ("text_sep", "audio_pad", "audio_sep")):
                require_integer(name, value, 0)

    @classmethod
    def voicestar(cls, **changes: Any) -> "CodecLM":
        """The settings and special ids that VoiceStar trains with. A `prompt_seconds` replaces both its caps."""
        ids = {"audio_pad": 2050, "audio_sep": 2052, "text_pad": 500, "text_sep": 498}
        preset: dict[str, Any] = {"codebooks": 4, "prompt_prob": 0.5, "prompt_distance": 60, **ids}
        return cls(**(preset | ({} if "prompt_seconds" in changes else _VOICESTAR_PROMPTS) | changes))

    @property
    def predecessor(self) -> "CodecLM | None":
        if all(getattr(self, name) == value for name, value in _VOICESTAR_PROMPTS.items()):
            return replace(self, prompt_seconds=CodecLM.prompt_seconds, prefix_seconds=None)
        return None

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        return (CODES, self.codes_column), (PHONEMES, self.phonemes_column)

    @property
    def encodes(self) -> bool:
        stretches_prompts = self.prompt_prob and self.prompt_stretch_prob and self.prompt_stretch
        return bool((self.stretch_prob and self.stretch) or stretches_prompts)

    @property
    def codec_settings(self) -> CodecSettings:
        return CodecSettings(self.codebooks, self.codec_precision)

    @property
    def narrow_keys(self) -> Sequence[str]:
        # A subclass's own `finish` may read the codes, or be worth a worker's time.
        return ("y",) if type(self).finish is CodecLM.finish else ()

    def listed_draws(self, draws: Draws) -> Draws:
        prompts = np.where(draws["prompt"] == NO_ROW, np.array(None), draws["prompt"])
        return super().listed_draws(draws) | {"prompt_row": prompts, "prompt_frames": draws["target_start"]}

    @property
    def speed_method(self) -> str:
        return self.stretch_method

    @property
    def fixed_frames(self) -> int | None:
        return self.pad_audio_to

    def frame_rate(self, context: Context) -> float:
        assert context.codec is not None
        return context.codec.frame_rate

    def special_ids(self, context: Context) -> dict[str, int]:
        """The ids that can appear in a batch, with "auto" worked out."""
        assert context.codec is not None
        size = context.codec.codebook_size
        automatic = {"text_sep": 1, "audio_pad": size, "audio_sep": size + 1}
        ids = {name: getattr(self, name) for name in (*_TEXT_SPECIALS, "audio_pad", "audio_sep")}
        ids["audio_pad"] = "auto" if self.audio_pad is None else self.audio_pad
        unused = [name for name in ("text_sep", "audio_sep") if ids[name] == "auto" and not self.prompt_prob]
        return {
            name: automatic[name] if value == "auto" else value
            for name, value in ids.items()
            if value is not None and name not in unused
        }

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        codec = context.codec
        assert codec is not None
        if (self.codebooks or 0) > codec.codebooks:
            raise UsageError(f"codebooks={self.codebooks}, but the data has {codec.codebooks}. Ask for fewer.")
        ids = self.special_ids(context)
        for name, value in ids.items():
            twins = [other for other in ids if other != name and other[:4] == name[:4] and ids[other] == value]
            if twins and getattr(self, name) == "auto":
                raise UsageError(f"{twins[0]}={value} is also {name}'s default. Give {name} an id, or None.")
            if name.startswith("audio") and value < codec.codebook_size:
                raise UsageError(f"{name}={value} is one of the codebook's ids. Use {codec.codebook_size} or more.")
            if name.startswith("text"):
                context.vocabulary.require_unused(name, value)
        if self.text_unknown is None:
            context.vocabulary.require_complete("Add them to it, or map them to one id with text_unknown=.")
        for selection in selections if self.encodes else ():
            _require_audio(selection)

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        phonemes, frames = table.phoneme_counts(rows), table.frames(rows)
        return {
            "no codes": frames == 0,
            "no phonemes": phonemes == 0,
            **outside_seconds(table, rows, self.seconds),
            "too few phonemes": phonemes < (self.min_phonemes or 0),
            "too many phonemes": phonemes > min(self.max_phonemes or _UNLIMITED, self._text_room),
            "longer than pad_audio_to": frames > (self.pad_audio_to or _UNLIMITED),
        }

    def unasked(self) -> dict[str, Unasked]:
        lacking = {f"no {kind}": missing_column(name, kind) for kind, name in self.columns}
        return lacking | default_seconds(self, self.seconds)

    def prompt_shortage(self, selection: Selection, probe: Probe) -> str | None:
        return explain_shortage(self, selection, probe)

    def frames(self, table: Table, rows: Ints) -> Ints:
        return table.frames(rows)

    def draw(self, selection: Selection, rows: Ints, random: Random, longest: int) -> Draws:
        table = selection.table
        assert table.codec is not None
        longest = min(longest, self.pad_audio_to or _UNLIMITED)
        stored = table.frames(rows)
        speeds = draw_speeds(random, "speed", self.stretch_prob, self.stretch)
        frames, seconds = coded_lengths(table, rows, speeds)
        unfit = (seconds < self.seconds[0]) | (seconds > self.seconds[1]) | (frames == 0)
        unfit |= np.maximum(frames, stored) > longest
        speeds[unfit], frames[unfit] = 1, stored[unfit]

        prompts = Prompts.none(len(rows))
        if (asking := np.flatnonzero(random.chance("prompt?", self.prompt_prob))).size:
            room = int(min(self.seconds[1] * table.codec.frame_rate + 1e-9, longest)) - (self.audio_sep is not None)
            targets = Targets(
                rows[asking],
                random[asking],
                draw_speeds(random[asking], "prompt speed", self.prompt_stretch_prob, self.prompt_stretch),
                room - frames[asking],
                self._text_room - (self.text_sep is not None) - table.phoneme_counts(rows[asking]),
            )
            nearby, spread = self.prompt_scope == "nearby", self.prompt_stretch
            rules = PromptRules(self.prompt_seconds, self.prefix_seconds, spread, self.prompt_distance, nearby)
            prompts.fill(asking, PromptChooser(selection, rules)(targets))
        starts = prompts.frames + (prompts.rows != NO_ROW) * (self.audio_sep is not None)
        return {
            "frames": starts + frames,
            "target_start": starts,
            "speed": speeds,
            "prompt": prompts.rows,
            "prompt_speed": prompts.speeds,
            "prompt_stored_frames": prompts.stored_frames,
            "prompt_phonemes": prompts.phonemes,
        }

    def reads(self, rows: Ints, draws: Draws) -> dict[str, Read]:
        reads = {}
        for prefix, own_rows in (("", rows), ("prompt_", draws["prompt"])):
            stretched = draws[f"{prefix}speed"] != 1
            reads[prefix + PHONEMES] = Read(self.phonemes_column, own_rows)
            reads[prefix + CODES] = Read(self.codes_column, np.where(stretched, NO_ROW, own_rows))
            reads[prefix + AUDIO] = Read(AUDIO, np.where(stretched, own_rows, NO_ROW))
        return reads

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        ids, draws = self.special_ids(context), work.draws
        work.tally["prompted"] += int(np.count_nonzero(draws["prompt"] != NO_ROW))
        work.tally["stretched"] += int(np.count_nonzero(draws["speed"] != 1))
        return {
            **self._build_text(work, context, ids),
            "y": self._build_codes(work, context, ids),
            "y_lens": draws["frames"],
            "y_sep_token_position": draws["target_start"],
            "prompt_ids": list(work.ids[f"prompt_{PHONEMES}"]),
            "speed": draws["speed"].astype(np.float32),
            "prompt_speed": draws["prompt_speed"].astype(np.float32),
        }

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        return batch | {
            "y": batch["y"].long(),
            "text_padding_mask": padding_mask(batch["x_lens"], batch["x"].shape[1]),
            "audio_padding_mask": padding_mask(batch["y_lens"], batch["y"].shape[2]),
        }

    @property
    def _text_room(self) -> int:
        return (self.pad_text_to or _UNLIMITED) - (self.text_bos is not None) - (self.text_eos is not None)

    def _build_text(self, work: Work, context: Context, ids: dict[str, int]) -> dict[str, Any]:
        marks = tuple((mark, ids[name]) for name, mark in _MARKS.items() if name in ids)
        bos, sep, eos = ([mark] if name in ids else [] for name, mark in _MARKS.items())
        prompts = zip(work.members[f"prompt_{PHONEMES}"], work.draws["prompt_phonemes"].tolist(), strict=True)
        texts, target_starts = [], []
        for (prompt, count), target in zip(prompts, work.members[PHONEMES], strict=True):
            assert target is not None
            if prompt:
                stored = prompt.count(b" ") + 1
                prompt = prompt if stored <= count else b" ".join(prompt.split()[:count])
                texts.append(b" ".join([*bos, prompt, *sep, target, *eos]))
                target_starts.append(len(bos) + min(count, stored) + len(sep))
            else:
                texts.append(b" ".join([*bos, target, *eos]))
                target_starts.append(0)
        joined, x_lens = context.vocabulary.encode(texts, self.text_unknown, work.tally, marks)
        x = np.full((len(texts), self.pad_text_to or context.padded(int(x_lens.max()))), self.text_pad, np.int64)
        x[np.arange(x.shape[1]) < x_lens[:, None]] = joined
        return {"x": x, "x_lens": x_lens, "x_sep_token_position": np.array(target_starts)}

    def _build_codes(self, work: Work, context: Context, ids: dict[str, int]) -> np.ndarray:
        codec, draws = context.codec, work.draws
        assert codec is not None
        codebooks, stored_type = self.codebooks or codec.codebooks, codes_dtype(codec.codebook_size)
        shape = (len(draws["frames"]), codebooks, self.pad_audio_to or context.padded(int(draws["frames"].max())))
        # Narrow until `finish`, which makes it a quarter as costly to send.
        y = np.full(shape, ids["audio_pad"], codes_dtype(max(ids["audio_pad"], ids.get("audio_sep", 0)) + 1))
        # Sources may store more codebooks than they all share.
        stored = [(columns[self.codes_column].codec or codec).codebooks for columns in context.stored]
        parts = (
            ("prompt_", [0] * len(y), draws["prompt_stored_frames"].tolist()),
            ("", draws["target_start"].tolist(), [_UNLIMITED] * len(y)),
        )
        for prefix, starts, limits in parts:
            found = zip(work.members[prefix + CODES], work.members[prefix + AUDIO], starts, limits, strict=True)
            for item, (data, audio, start, limit) in enumerate(found):
                if data:
                    codes = decode_codes(data, stored[work.sources[item]], stored_type)[:codebooks, :limit]
                    y[item, :, start : start + codes.shape[1]] = codes
                elif audio and codec.sample_rate and codec.hop_length:
                    speed, samples = float(draws[f"{prefix}speed"][item]), limit * codec.hop_length
                    wave = load_wave(audio, codec.sample_rate, speed, self.stretch_method, work.tally, samples)
                    work.to_encode.append(ToEncode("y", item, start, wave))
        if "audio_sep" in ids:
            prompted = np.flatnonzero(draws["target_start"])
            y[prompted, :, draws["target_start"][prompted] - 1] = ids["audio_sep"]
        return y


def _require_audio(selection: Selection) -> None:
    table = selection.table
    column = table.manifest.columns.get(AUDIO)
    if column is None or (
        column.samples < len(table)
        and not all(table.counts("num_samples", rows).all() for rows in selection.allowed_pieces())
    ):
        raise UsageError(
            f"A stretch needs audio, and {table.store} has samples without any. "
            "Set stretch_prob and prompt_stretch_prob to 0, or keep to where='sample_rate > 0'."
        )
