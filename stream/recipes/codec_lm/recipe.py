"""`CodecLM`: which samples it takes, and how it draws their changes and their prompts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from shardwriter.errors import UsageError
from shardwriter.format.members import CODES, PHONEMES
from stream.catalog.selection import Selection
from stream.catalog.table import Table
from stream.plan.arrays import Floats, Ints, Mask
from stream.plan.random import Random
from stream.recipes.base import NO_ROW, Context, Draws, Probe, Read, Work
from stream.recipes.codec_lm.arguments import CodecLMArguments
from stream.recipes.codec_lm.sequences import Sequences, mask_on_host
from stream.recipes.items import padding_mask
from stream.recipes.prompting.recipe import UNLIMITED
from stream.recipes.prompting.shortage import explain_shortage
from stream.recipes.seconds import default_seconds, outside_seconds
from stream.recipes.transforms.coded import draw_frames
from stream.recipes.unasked import Unasked, missing_column
from stream.recipes.view import Role, Tokens, View

# VoiceStar caps only a prompt that it cuts at a word's end. A whole utterance just has to fit beside the target.
_VOICESTAR_PROMPTS: dict[str, Any] = {"prompt_seconds": (0.5, float("inf")), "prefix_seconds": 10}


@dataclass(frozen=True, kw_only=True)
class CodecLM(CodecLMArguments):
    """Phoneme ids `x` and codes `y`, each as prompt, separator, target. See docs/recipes.md."""

    name: ClassVar[str] = "codec_lm"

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
    def narrow_keys(self) -> Sequence[str]:
        return ("y",) if self._is_plain else ()

    @cached_property
    def _is_plain(self) -> bool:
        """Then `build` may do the work of `finish`. A subclass's own must see the same batch on every device."""
        return type(self).build is CodecLM.build and type(self).finish is CodecLM.finish

    def listed_draws(self, draws: Draws) -> Draws:
        return super().listed_draws(draws) | {"prompt_frames": draws["target_start"]}

    @property
    def fixed_frames(self) -> int | None:
        return self.pad_audio_to

    def frame_rate(self, context: Context) -> float:
        assert context.codec is not None
        return context.codec.frame_rate

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        super().check(selections, context)
        codec = context.codec
        assert codec is not None
        ids = self.special_ids(context)
        for name, value in ids.items():
            twins = [other for other in ids if other != name and other[:4] == name[:4] and ids[other] == value]
            if twins and getattr(self, name) == "auto":
                raise UsageError(f"{twins[0]}={value} is also {name}'s default. Give {name} an id, or None.")
            if name.startswith("audio") and value < codec.codebook_size:
                raise UsageError(f"{name}={value} is one of the codebook's ids. Use {codec.codebook_size} or more.")
            if name.startswith("text"):
                context.vocabulary.require_unused(name, value)
        context.vocabulary.require_covered("text_unknown", self.text_unknown)

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        phonemes, frames = table.phoneme_counts(rows), table.frames(rows)
        return {
            "no codes": frames == 0,
            "no phonemes": phonemes == 0,
            **outside_seconds(table, rows, self.seconds),
            "too few phonemes": phonemes < (self.min_phonemes or 0),
            "too many phonemes": phonemes > min(self.max_phonemes or UNLIMITED, self.text_room),
            "longer than pad_audio_to": frames > (self.pad_audio_to or UNLIMITED),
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
        longest = min(longest, self.pad_audio_to or UNLIMITED)
        frames, draws = draw_frames(self.audio_chain, selection, rows, random, self.seconds, longest)
        most = int(min(self.seconds[1] * table.codec.frame_rate + 1e-9, longest)) - (self.audio_sep is not None)

        def room(asking: Ints, _: Floats) -> tuple[Ints, Ints]:
            phonemes = self.text_room - (self.text_sep is not None) - table.phoneme_counts(rows[asking])
            return most - frames[asking], phonemes

        prompts, prompt_draws = self.draw_prompts(selection, rows, random, room)
        starts = prompts.frames + (prompts.rows != NO_ROW) * (self.audio_sep is not None)
        return {
            "frames": starts + frames,
            "target_start": starts,
            **draws,
            **prompt_draws,
            "prompt_phonemes": prompts.phonemes,
        }

    def reads(self, rows: Ints, draws: Draws) -> dict[str, Read]:
        return self.reads_with_text(rows, draws, PHONEMES, self.phonemes_column)

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        draws, sequences = work.draws, context.learnt.get(__name__)
        if sequences is None or sequences.recipe is not self:
            sequences = context.learnt[__name__] = Sequences(self, context)
        finishes = work.recipe is self and self._is_plain  # Another recipe may call this one, and change its batch.
        work.tally["prompted"] += len(work.sources) - draws["prompt"].tolist().count(NO_ROW)
        batch = {
            **sequences.text(work),
            "y": sequences.codes(work, wide=finishes and not work.narrow),
            "y_lens": draws["frames"],
            "y_sep_token_position": draws["target_start"],
            "prompt_ids": list(work.ids[f"prompt_{PHONEMES}"]),
            **self.audio_chain.report(work),
            **self.prompt_chain.report(work),
        }
        return batch | _masks(batch, mask_on_host) if finishes else batch

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        has_masks = self._is_plain and "audio_padding_mask" in batch
        return batch | {"y": batch["y"].long()} | ({} if has_masks else _masks(batch, padding_mask))

    def fill_view(self, view: View) -> None:
        row, y, start = view.row, view.row["y"], view.row["y_sep_token_position"]
        roles = np.where(y < view.codebook_size, Role.CODES, Role.SPECIAL)
        roles[:, :start][roles[:, :start] == Role.CODES] = Role.PROMPT
        roles[:, row["y_lens"] :] = Role.PADDING
        view.tokens = Tokens(y, roles, "codebook")
        view.codes = {"codes": [*y[:, roles[0] == Role.CODES]], "prompt-codes": [*y[:, roles[0] == Role.PROMPT]]}
        view.note_prompt()


def _masks(batch: dict[str, Any], make: Callable[[Any, int], Any]) -> dict[str, Any]:
    return {
        "text_padding_mask": make(batch["x_lens"], batch["x"].shape[1]),
        "audio_padding_mask": make(batch["y_lens"], batch["y"].shape[2]),
    }
