"""A batch's texts and codes, each laid out as prompt, separator, target."""

from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from shardwriter.common import shared
from shardwriter.errors import DatasetError
from shardwriter.format.members import CODES, PHONEMES, Codes, codes_dtype, decode_codes
from stream.plan.arrays import Ints, Mask
from stream.recipes.base import Context, ToEncode, Work
from stream.recipes.codec_lm.arguments import CodecLMArguments
from stream.recipes.transforms.chain import PROMPT


class Sequences:
    """It works out once what is the same for all of a run's batches."""

    def __init__(self, recipe: CodecLMArguments, context: Context) -> None:
        codec, ids = context.codec, recipe.special_ids(context)
        assert codec is not None
        self.recipe, self._context, self._codec = recipe, context, codec
        # Each holds its id, or nothing.
        self._bos, self._sep, self._eos, self._audio_sep = (
            np.array([ids[name]] if name in ids else [], np.int64)
            for name in ("text_bos", "text_sep", "text_eos", "audio_sep")
        )
        self._audio_pad, self._codebooks = ids["audio_pad"], recipe.codebooks or codec.codebooks
        self._stored_type = codes_dtype(codec.codebook_size)
        self._narrow_type = codes_dtype(max(ids["audio_pad"], ids.get("audio_sep", 0)) + 1)
        # Sources may store more codebooks than they all share.
        self._stored = np.array([(columns[recipe.codes_column].codec or codec).codebooks for columns in context.stored])

    def text(self, work: Work) -> dict[str, Any]:
        recipe, encode, count = self.recipe, self._context.vocabulary.encode, len(work.sources)
        stored = work.members[PROMPT + PHONEMES]
        prompts = encode(stored, recipe.text_unknown, work.tally, work.draws["prompt_phonemes"])
        targets = encode(work.members[PHONEMES], recipe.text_unknown, work.tally)
        marks, x_lens, starts = (self._bos, self._sep, self._eos), np.empty(count, np.int64), np.empty(count, np.int64)
        longest = _kernels().measure_texts(stored.bounds, prompts[1], targets[1], *map(len, marks), x_lens, starts)
        x = shared.empty((count, recipe.pad_text_to or self._context.padded(longest)), np.int64)
        if longest > x.shape[1]:
            raise _longer_than_listed(work, PHONEMES, int(x_lens.argmax()))
        _kernels().join_texts(*prompts, *targets, *marks, starts, recipe.text_pad, x)
        return {"x": x, "x_lens": x_lens, "x_sep_token_position": starts}

    def codes(self, work: Work, wide: bool) -> Codes:
        """Unless they are `wide`, they have the narrowest type until `finish`, and cost a quarter as much to send."""
        draws, prompts, targets = work.draws, work.members[PROMPT + CODES], work.members[CODES]
        width = self.recipe.pad_audio_to or self._context.padded(max(draws["frames"].tolist()))
        y = shared.empty((len(work.sources), self._codebooks, width), np.int64 if wide else self._narrow_type)
        stored = self._stored.take(work.sources) if len(self._stored) > 1 else self._stored
        members = targets.buffer, targets.buffer.view(self._stored_type), prompts.bounds, targets.bounds, stored
        places = draws["prompt_stored_frames"], draws["target_start"]
        if (item := _kernels().join_codes(*members, *places, self._audio_pad, self._audio_sep, y)) >= 0:
            for data in filter(None, (prompts[item], targets[item])):
                decode_codes(data, stored[item % len(stored)], self._stored_type)
            raise _longer_than_listed(work, CODES, item)
        for prefix, item, wave in self.recipe.changed_waves(work, self._codec):
            work.to_encode.append(ToEncode("y", item, 0 if prefix else int(draws["target_start"][item]), wave))
        return y


def mask_on_host(lengths: Ints, width: int) -> Mask:
    """As `padding_mask`, without torch's cost for each call."""
    mask = np.empty((len(lengths), width), np.uint8)
    _kernels().mark_padding(lengths, mask)
    return mask.view(bool)


@cache
def _kernels() -> ModuleType:
    """Not before a batch is built, since numba is slow to import."""
    from stream.recipes.codec_lm import kernels

    return kernels


def _longer_than_listed(work: Work, kind: str, item: int) -> DatasetError:
    return DatasetError(
        f"The {kind} of sample {work.ids[PHONEMES][item]!r}, or of its prompt, don't fit the length in the dataset's "
        "index. Run `shardwriter verify`."
    )
