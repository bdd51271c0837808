"""`TokenLM`: text and codes in one vocabulary, padded or packed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch

from shardwriter.errors import UsageError, require_integer
from shardwriter.format.manifest import CodecInfo
from shardwriter.text.subwords import tokenizer_name
from stream.catalog.selection import Selection
from stream.catalog.summaries import require_read
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.plan.budget import Budget
from stream.plan.cutter import Cutter
from stream.recipes.arguments import require_flags, require_integers_or_none
from stream.recipes.base import Context, Work
from stream.recipes.packing.boundaries import MODEL_KEYS, boundaries
from stream.recipes.packing.cutter import PackingCutter
from stream.recipes.prompting.recipe import UNLIMITED
from stream.recipes.token_lm import presets
from stream.recipes.token_lm.vocabulary import TokenVocabulary
from stream.recipes.tokens.lengths import frames_without_repeats
from stream.recipes.tokens.recipe import TokenRecipe
from stream.recipes.tokens.sequences import IGNORED, Sequences
from stream.recipes.tokens.template import parse
from stream.recipes.transforms.coded import NEW_CODES, add_new_codes
from stream.recipes.unasked import Unasked
from stream.recipes.view import Role, Tokens, View

_NO_ROOM = "longer than pack_to"


@dataclass(frozen=True, kw_only=True)
class TokenLM(TokenRecipe):
    """`input_ids` and `labels` for a causal language model. A frame is a token. See docs/recipes/token_lm.md."""

    name: ClassVar[str] = "token_lm"

    template: str | None = None
    audio_offset: int | None = None
    codebook_size: int | None = None
    pad_id: int = 0
    mask_pad_id: bool = False
    drop_repeats: bool = False
    pack_to: int | None = None

    @classmethod
    def recognition(cls, tokenizer: str, **changes: Any) -> Self:
        """The audio first, and the loss on its text."""
        return cls(tokenizer=tokenizer, template=changes.pop("template", presets.RECOGNITION), **changes)

    @classmethod
    def orpheus(cls, tokenizer: str, **changes: Any) -> Self:
        """Orpheus's sequences, from SNAC's codes."""
        return cls(tokenizer=tokenizer, **(presets.orpheus(bool(changes.get("speakers"))) | changes))

    @classmethod
    def llasa(cls, tokenizer: str, **changes: Any) -> Self:
        """Llasa's sequences, from X-Codec2's codes."""
        preset = presets.llasa(tokenizer_name(tokenizer) or "", bool(changes.get("speakers")))
        return cls(tokenizer=tokenizer, **(preset | changes))

    def __post_init__(self) -> None:
        super().__post_init__()
        require_flags(self, "mask_pad_id", "drop_repeats")
        require_integer("pad_id", self.pad_id, 0)
        require_integers_or_none(self, 0, "audio_offset")
        require_integers_or_none(self, 1, "codebook_size", "pack_to")
        if self.drop_repeats and self.encodes:
            raise UsageError(
                "The plan can't know which frames of changed audio will repeat. Set drop_repeats=False, or leave out "
                "the stretches and the transforms."
            )

    @staticmethod
    def inputs(batch: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments for a causal model of transformers."""
        return {key: batch[key] for key in ("input_ids", "labels", "attention_mask", *MODEL_KEYS) if key in batch}

    def vocabulary(self, codec: CodecInfo | None) -> TokenVocabulary:
        """For the codes of `loader.codec_info`."""
        if not isinstance(codec, CodecInfo):
            raise UsageError(f"vocabulary takes a loader's codec_info or a codec's info, not {codec!r}.")
        least = max(self.subwords.size, self.pad_id + 1)
        return TokenVocabulary(
            self.form(codec), self.audio_ids(codec), self.frame_width(codec), least, self.drop_repeats
        )

    @property
    def full_template(self) -> str:
        default = presets.SYNTHESIS if self.speakers else presets.SYNTHESIS.replace(presets.SPEAKER, "")
        return default if self.template is None else self.template

    def audio_ids(self, codec: CodecInfo) -> range:
        first = self.subwords.size if self.audio_offset is None else self.audio_offset
        return range(first, first + self.frame_width(codec) * codec.codebook_size)

    def frame_width(self, codec: CodecInfo) -> int:
        return self.codebooks or codec.codebooks

    def given_frames(self, table: Table, rows: Ints) -> Ints:
        if self.drop_repeats:
            return frames_without_repeats(table)["frames"][rows].astype(np.int64)
        return table.frames(rows)

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        if self.drop_repeats:
            require_read(table, frames_without_repeats(table), rows)
        return super().exclusions(table, rows) | {_NO_ROOM: self.frames(table, rows) > (self.pack_to or UNLIMITED)}

    def unasked(self) -> dict[str, Unasked]:
        cause = f"No item is cut, and they don't fit a row of pack_to={self.pack_to}. Raise it to keep them."
        acceptance = f"To do without them, pass max_tokens={self.pack_to}."
        return super().unasked() | {_NO_ROOM: Unasked(cause, acceptance)}

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        codec = context.codec
        assert codec is not None
        if self.codebook_size not in (None, codec.codebook_size):
            raise UsageError(
                f"The model takes codebooks of {self.codebook_size:,} entries, but the data has codes of "
                f"{codec.describe()}. Add its own codec's with `shardwriter add`, and name them as codes_column=."
            )
        super().check(selections, context)
        if any(self.frame_width(own.table.codec or codec) != self.frame_width(codec) for own in selections):
            raise UsageError(f"The sources have different numbers of codebooks. Set codebooks={codec.codebooks}.")
        audio_ids, added = self.audio_ids(codec), set(self.subwords.added.values())
        marks = {part.name for part in parse(self.full_template)} & {"start", "end"}
        taken = range(audio_ids.start, min(audio_ids.stop + 2 * bool(marks), self.subwords.size))
        if not added.issuperset(taken):
            raise UsageError(
                f"audio_offset={audio_ids.start} gives codes the ids of the tokenizer's own words. "
                f"Use {self.subwords.size} or more, or leave it out."
            )
        if self.mask_pad_id and self.pad_id in audio_ids:
            raise UsageError(f"pad_id={self.pad_id} is the id of a code, which mask_pad_id would hide. Choose another.")

    def batch_cutter(self, budget: Budget) -> Cutter:
        return PackingCutter(budget, self.pack_to) if self.pack_to else super().batch_cutter(budget)

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        codec, lengths = context.codec, work.draws["frames"]
        assert codec is not None
        if self.pack_to:
            cutter = PackingCutter(context.budget, self.pack_to)
            shape, starts = (cutter.rows, self.pack_to), cutter.starts(lengths)
        else:
            shape = len(lengths), context.padded(int(lengths.max()))
            starts = np.arange(shape[0]) * shape[1]
        sequences = Sequences.of(self, context)
        ids, labels, places, batch = sequences.write_text(work, starts, shape, self.pad_id)
        offsets = np.arange(self.frame_width(codec)) * codec.codebook_size + self.audio_ids(codec).start
        batch |= sequences.write_codes(work, places, ids, offsets, self.drop_repeats)
        sequences.copy_into_labels(ids, labels)
        if self.mask_pad_id:
            labels[ids == self.pad_id] = IGNORED
        batch |= {"input_ids": ids, "labels": labels}
        if self.pack_to:
            # The model shifts the labels, so the last token of the item before would have to predict this one.
            labels.ravel()[starts] = IGNORED
            return batch | boundaries(starts, lengths, shape)
        real = ids != self.pad_id if self.mask_pad_id else np.arange(shape[1]) < lengths[:, None]
        return batch | {"attention_mask": real.astype(np.int64)}

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        if NEW_CODES not in batch:
            return batch
        batch = add_new_codes(batch, "input_ids")
        return batch | {"labels": torch.where(batch["labels"] == IGNORED, IGNORED, batch["input_ids"])}

    def fill_view(self, view: View) -> None:
        row, codec = view.row, view.codec
        assert codec is not None
        rows, vocabulary = view.batch["input_ids"], self.vocabulary(codec)
        # A packed item is shown at its place in its row.
        number, first = divmod(int(row.get("offsets", 0)), rows.shape[1])
        ids, view.frames = rows[number].cpu().numpy() if self.pack_to else row["input_ids"], int(row["lengths"])
        is_audio = (ids >= vocabulary.audio_ids.start) & (ids < vocabulary.audio_ids.stop)
        is_word = (ids < self.subwords.size) & ~np.isin(ids, list(self.subwords.added.values()))
        roles = np.select([is_audio, is_word], [Role.PROMPT, Role.TEXT], Role.SPECIAL)
        roles[first + row["audio_starts"] :][: row["audio_frames"] * self.frame_width(codec)] = Role.CODES
        roles[:first] = roles[first + view.frames :] = Role.PADDING
        view.tokens = Tokens(ids[None], roles[None], "sequence")
        for name, role in (("codes", Role.CODES), ("prompt-codes", Role.PROMPT)):
            if (roles == role).any():
                view.codes[name] = [*vocabulary.codes(ids[roles == role].tolist()).numpy()]
        view.note_prompt()
