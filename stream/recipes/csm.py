"""`Csm`: batches for Sesame's CSM, from stored Mimi codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from shardwriter.errors import UsageError, require_number
from shardwriter.format.manifest import CodecInfo
from stream.catalog.selection import Selection
from stream.plan.arrays import Ints
from stream.plan.random import Random
from stream.recipes.base import Context, Draws, Work
from stream.recipes.tokens.recipe import TokenRecipe
from stream.recipes.tokens.sequences import IGNORED, Sequences
from stream.recipes.transforms.coded import add_new_codes
from stream.recipes.view import Role, Tokens, View

_AUDIO, _AUDIO_END = 128_002, 128_003
# The model's own pad id is the audio's, which would be ambiguous.
_PAD = 128_001
_CODEBOOKS, _CODEBOOK_SIZE = 32, 2048


@dataclass(frozen=True, kw_only=True)
class Csm(TokenRecipe):
    """An item is one turn, after a prompt's turn if it has one. See docs/recipes/token_lm.md."""

    name: ClassVar[str] = "csm"

    tokenizer: str = "sesame/csm-1b"
    max_tokens: int | None = 2048
    depth_share: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("depth_share", self.depth_share, 0, 1)

    @staticmethod
    def inputs(model: Any, batch: dict[str, Any]) -> dict[str, Any]:
        """The arguments for a `CsmForConditionalGeneration`, which takes codes only as embeddings."""
        audio, text = model.backbone_model.embed_tokens(batch["codes"]), model.embed_text_tokens(batch["input_ids"])
        embedded = torch.where(batch["audio_mask"][..., None], audio, text)
        return {"inputs_embeds": embedded, "attention_mask": batch["attention_mask"], "labels": batch["labels"]}

    @property
    def full_template(self) -> str:
        def turn(prefix: str) -> str:
            speaker = f"{{{prefix}speaker}}" if self.speakers else "0"
            audio = f"{{loss}}{{{prefix}audio}}{{{_AUDIO_END}}}{{/loss}}"
            return f"<|begin_of_text|>[{speaker}]{{{prefix}text}}<|end_of_text|>{audio}"

        return "{prompt}" + turn("prompt_") + "{/prompt}" + turn("")

    def audio_ids(self, codec: CodecInfo) -> range:
        return range(_AUDIO, _AUDIO_END + 1)

    def frame_width(self, codec: CodecInfo) -> int:
        return 1

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        codec, wanted = context.codec, self.codebooks or _CODEBOOKS
        assert codec is not None
        if (codec.frame_rate, codec.codebook_size) != (12.5, _CODEBOOK_SIZE) or codec.codebooks < wanted:
            raise UsageError(
                f"CSM takes {wanted} of Mimi's codebooks, but the data has codes of {codec.describe()}. Get them with "
                f"`shardwriter add URL --codec mimi --codebooks {wanted} --name csm`, and pass codes_column='csm'."
            )
        super().check(selections, context)

    def draw(self, selection: Selection, rows: Ints, random: Random, longest: int) -> Draws:
        draws = super().draw(selection, rows, random, longest)
        return draws | {"depth_keys": random.keys} if self.depth_share < 1 else draws

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        lengths, count = work.draws["frames"], self.codebooks or _CODEBOOKS
        shape = len(lengths), context.padded(int(lengths.max()))
        sequences, codes = Sequences.of(self, context), np.zeros((*shape, count), np.int16)
        ids, labels, places, batch = sequences.write_text(work, np.arange(shape[0]) * shape[1], shape, _PAD)
        batch |= sequences.write_codes(work, places * count, codes, np.zeros(count, np.int64))
        is_audio = labels != IGNORED
        ids[is_audio & (ids == _PAD)] = _AUDIO
        if self.depth_share < 1:
            drawn = Random(work.draws["depth_keys"]).uniforms("depth", shape[1])
            batch["skips_depth"] = (drawn >= self.depth_share) & (ids == _AUDIO)
        real = np.arange(shape[1]) < lengths[:, None]
        return batch | {"input_ids": ids, "attention_mask": real, "codes": codes, "audio_mask": is_audio}

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        batch = add_new_codes(batch, "codes")
        codes = batch["codes"].long()
        labels = codes.masked_fill(~batch["audio_mask"][..., None], IGNORED)
        if self.depth_share < 1:
            labels[..., 1:].masked_fill_(batch.pop("skips_depth")[..., None], IGNORED)
        return batch | {"codes": codes, "labels": labels, "attention_mask": batch["attention_mask"].long()}

    def fill_view(self, view: View) -> None:
        row, ids, codes = view.row, view.row["input_ids"], view.row["codes"].T
        view.frames = int(row["lengths"])
        roles = np.select([ids == _AUDIO, ids < _PAD - 1], [Role.PROMPT, Role.TEXT], Role.SPECIAL)
        roles[row["audio_starts"] :][: row["audio_frames"]] = Role.CODES
        roles[view.frames :] = Role.PADDING
        view.tokens = Tokens(np.where(row["audio_mask"], codes, ids), np.broadcast_to(roles, codes.shape), "codebook")
        view.codes = {"codes": [*codes[:, roles == Role.CODES]], "prompt-codes": [*codes[:, roles == Role.PROMPT]]}
        view.note_prompt()
