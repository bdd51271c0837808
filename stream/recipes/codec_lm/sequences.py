"""A batch's texts and codes, each laid out as prompt, separator, target. numba is imported late, as it is slow."""

from functools import cache
from typing import Any

import numpy as np

from shardwriter.common import shared
from shardwriter.errors import DatasetError
from shardwriter.format.members import AUDIO, CODES, PHONEMES, codes_dtype, decode_codes
from stream.plan.arrays import Ints
from stream.recipes.base import Context, ToEncode, Work
from stream.recipes.codec_lm.arguments import UNLIMITED, CodecLMArguments
from stream.recipes.transforms.chain import load_wave


def build_text(recipe: CodecLMArguments, work: Work, context: Context, ids: dict[str, int]) -> dict[str, Any]:
    from stream.recipes.codec_lm import kernels

    encode, unknown, count = context.vocabulary.encode, recipe.text_unknown, len(work.sources)
    prompts = encode(work.members[f"prompt_{PHONEMES}"], unknown, work.tally, work.draws["prompt_phonemes"])
    targets = encode(work.members[PHONEMES], unknown, work.tally)
    bos, sep, eos = _mark(ids.get("text_bos")), _mark(ids.get("text_sep")), _mark(ids.get("text_eos"))
    x_lens, starts = np.empty(count, np.int64), np.empty(count, np.int64)
    longest = kernels.measure_texts(prompts[1], targets[1], len(bos), len(sep), len(eos), x_lens, starts)
    x = shared.empty((count, recipe.pad_text_to or context.padded(longest)), np.int64)
    if longest > x.shape[1]:
        raise _longer_than_listed(work, PHONEMES, int(x_lens.argmax()))
    kernels.join_texts(*prompts, *targets, bos, sep, eos, recipe.text_pad, x)
    return {"x": x, "x_lens": x_lens, "x_sep_token_position": starts}


def build_codes(recipe: CodecLMArguments, work: Work, context: Context, ids: dict[str, int], wide: bool) -> np.ndarray:
    """Unless it is `wide`, it has the narrowest type until `finish`, which makes it a quarter as costly to send."""
    from stream.recipes.codec_lm import kernels

    codec, draws, pad = context.codec, work.draws, ids["audio_pad"]
    assert codec is not None
    width = recipe.pad_audio_to or context.padded(max(draws["frames"].tolist()))
    dtype = np.int64 if wide else codes_dtype(max(pad, ids.get("audio_sep", 0)) + 1)
    y = shared.empty((len(work.sources), recipe.codebooks or codec.codebooks, width), dtype)
    # Sources may store more codebooks than they all share.
    stored = np.array([(columns[recipe.codes_column].codec or codec).codebooks for columns in context.stored])
    stored, stored_type = stored.take(work.sources), codes_dtype(codec.codebook_size)
    prompts, targets = work.members[f"prompt_{CODES}"], work.members[CODES]
    members = targets.buffer, targets.buffer.view(stored_type), prompts.bounds, targets.bounds, stored
    places = draws["prompt_stored_frames"], draws["target_start"]
    if (item := kernels.join_codes(*members, *places, pad, _mark(ids.get("audio_sep")), y)) >= 0:
        for data in filter(None, (prompts[item], targets[item])):
            decode_codes(data, stored[item], stored_type)
        raise _longer_than_listed(work, CODES, item)
    if not (work.members[AUDIO].are_all_absent and work.members[f"prompt_{AUDIO}"].are_all_absent):
        _leave_waves(recipe, work, codec.sample_rate or 0, codec.hop_length or 0)
    return y


def _leave_waves(recipe: CodecLMArguments, work: Work, rate: int, hop: int) -> None:
    count, draws = len(work.sources), work.draws
    parts = (
        ("prompt_", recipe.prompt_chain, [0] * count, draws["prompt_stored_frames"].tolist()),
        ("", recipe.audio_chain, draws["target_start"].tolist(), [UNLIMITED] * count),
    )
    for prefix, chain, starts, limits in parts:
        for item, (audio, start, limit) in enumerate(zip(work.members[prefix + AUDIO], starts, limits, strict=True)):
            if audio and rate and hop:
                wave = load_wave(audio, rate, work)[: limit * hop]
                work.to_encode.append(ToEncode("y", item, start, chain.apply(wave, rate, work, item)))


@cache
def _mark(id: int | None) -> Ints:
    return np.array([] if id is None else [id], np.int64)


def _longer_than_listed(work: Work, kind: str, item: int) -> DatasetError:
    return DatasetError(
        f"The {kind} of sample {work.ids[PHONEMES][item]!r}, or of its prompt, don't fit the length in the dataset's "
        "index. Run `shardwriter verify`."
    )
