"""A batch's texts and codes, each laid out as prompt, separator, target."""

from typing import Any

import numpy as np

from shardwriter.format.members import AUDIO, CODES, PHONEMES, codes_dtype, decode_codes
from stream.recipes.base import Context, ToEncode, Work
from stream.recipes.codec_lm.arguments import UNLIMITED, CodecLMArguments
from stream.recipes.transforms.chain import load_wave

# Stand-ins within a text, which are not UTF-8 and so can be no phoneme.
_MARKS = {"text_bos": b"\xf8", "text_sep": b"\xf9", "text_eos": b"\xfa"}


def build_text(recipe: CodecLMArguments, work: Work, context: Context, ids: dict[str, int]) -> dict[str, Any]:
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
    joined, x_lens = context.vocabulary.encode(texts, recipe.text_unknown, work.tally, marks)
    x = np.full((len(texts), recipe.pad_text_to or context.padded(int(x_lens.max()))), recipe.text_pad, np.int64)
    x[np.arange(x.shape[1]) < x_lens[:, None]] = joined
    return {"x": x, "x_lens": x_lens, "x_sep_token_position": np.array(target_starts)}


def build_codes(recipe: CodecLMArguments, work: Work, context: Context, ids: dict[str, int]) -> np.ndarray:
    codec, draws = context.codec, work.draws
    assert codec is not None
    codebooks, stored_type = recipe.codebooks or codec.codebooks, codes_dtype(codec.codebook_size)
    shape = (len(draws["frames"]), codebooks, recipe.pad_audio_to or context.padded(int(draws["frames"].max())))
    # Narrow until `finish`, which makes it a quarter as costly to send.
    y = np.full(shape, ids["audio_pad"], codes_dtype(max(ids["audio_pad"], ids.get("audio_sep", 0)) + 1))
    # Sources may store more codebooks than they all share.
    stored = [(columns[recipe.codes_column].codec or codec).codebooks for columns in context.stored]
    parts = (
        ("prompt_", recipe.prompt_chain, [0] * len(y), draws["prompt_stored_frames"].tolist()),
        ("", recipe.audio_chain, draws["target_start"].tolist(), [UNLIMITED] * len(y)),
    )
    for prefix, chain, starts, limits in parts:
        found = zip(work.members[prefix + CODES], work.members[prefix + AUDIO], starts, limits, strict=True)
        for item, (data, audio, start, limit) in enumerate(found):
            if data:
                codes = decode_codes(data, stored[work.sources[item]], stored_type)[:codebooks, :limit]
                y[item, :, start : start + codes.shape[1]] = codes
            elif audio and codec.sample_rate and codec.hop_length:
                wave = load_wave(audio, codec.sample_rate, work)[: limit * codec.hop_length]
                work.to_encode.append(ToEncode("y", item, start, chain.apply(wave, codec.sample_rate, work, item)))
    if "audio_sep" in ids:
        prompted = np.flatnonzero(draws["target_start"])
        y[prompted, :, draws["target_start"][prompted] - 1] = ids["audio_sep"]
    return y
