"""The codes of augmented targets and prompts, against those of waves that are made from the batch's keys alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import MimiModel

import shardwriter
import stream
from shardwriter.format.manifest import CodecInfo
from stream import CodecLM, DelayedCodes, PreferencePairs, Speed, TokenLM, UsageError
from tests.stream.cases.tokens import small_tokenizer
from tests.stream.recipes.test_transforms import items
from tests.support.augmenting import RATE, as_told, built_in, is_changed, stored
from tests.support.batches import loader
from tests.support.codes import Reference, assert_equal_codes, mimi_parts
from tests.support.speech import audio_bytes, sweep
from tests.support.voices import pack_audio

HOP, PROMPT = 240, "prompt_augment/"
WAVES = {f"u{n}": stored(sweep(1 + n * 0.0731, 200 + 20 * n, RATE)) for n in range(20)}
WORD_ENDS = [(0.555, 2), (0.805, 4), (0.995, 6)]


class Levels:
    """A codec that costs nothing and hides nothing: a frame's codes are three of its samples."""

    info = CodecInfo(
        name="levels",
        fingerprint="1",
        sample_rate=RATE,
        hop_length=HOP,
        frame_rate=100,
        codebooks=3,
        codebook_size=1024,
    )

    def encode(self, waves):
        padded = (torch.nn.functional.pad(wave.clamp(-1, 1), (0, -len(wave) % HOP)) for wave in waves)
        return [((wave[:: HOP // 3] + 1) * 511.5).round().long().reshape(-1, 3).T for wave in padded]

    def decode(self, codes):
        return (codes.T.flatten() / 511.5 - 1).repeat_interleave(HOP // 3)


def pack_waves(waves, out, codec):
    """Every second one has word ends, so a prompt from it is cut."""
    utterances = [
        shardwriter.Utterance(
            id,
            audio_bytes(wave, RATE, subtype="FLOAT"),
            "Hello there",
            "ann",
            phonemes=list("abcdef"),
            word_ends=WORD_ENDS if n % 2 else None,
            metadata={"start_s": 0, "end_s": len(wave) / RATE, "original_duration_s": len(wave) / RATE},
        )
        for n, (id, wave) in enumerate(waves.items())
    ]
    return pack_audio(utterances, out, codec=codec, device="cpu")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return pack_waves(WAVES, tmp_path_factory.mktemp("levels"), Levels())


@pytest.fixture(scope="module")
def transforms(request):
    return built_in(request.getfixturevalue, 0.3)


def assert_codes_of(codes, wave):
    """The resampler's rounding may move a level by one."""
    (expected,) = Levels().encode([torch.from_numpy(wave)])
    assert codes.shape == expected.shape
    assert (codes - expected).abs().max() <= 1


def heard_prompt(item, waves, frame_rate):
    """Before any transform: whole, or up to the last word that the text has."""
    wave, phonemes = waves[item["prompt_ids"]], int(item["x_sep_token_position"]) - 1
    if list(waves).index(item["prompt_ids"]) % 2:
        seconds = next(seconds for seconds, count in WORD_ENDS if count == phonemes)
        return wave[: int(seconds * frame_rate) * round(RATE / frame_rate)]
    assert phonemes == 6
    return wave


@pytest.mark.parametrize(
    ("longest", "prompt_seconds", "prefix_seconds", "max_frames"),
    [(3, (0.3, 10), None, 2000), (30, (0.3, 10), None, 300), (30, (0.5, 1.5), None, 900), (30, (0.3, 2), 0.85, 900)],
    ids=["seconds", "budget", "prompt_seconds", "prefix_seconds"],
)
def test_prompts_and_targets_are_changed_apart_and_keep_to_every_limit(
    data, transforms, longest, prompt_seconds, prefix_seconds, max_frames
):
    limits = {"seconds": (1, longest), "prompt_seconds": prompt_seconds, "prefix_seconds": prefix_seconds}
    wide = [replace(one, factors=(0.6, 1.5), prob=0.8) if isinstance(one, Speed) else one for one in transforms]
    recipe = CodecLM(prompt_prob=0.8, augment=transforms, prompt_augment=wide, **limits)
    options = {"codec": Levels(), "max_frames": max_frames}
    batches = list(loader(data, recipe, **options))
    assert max(batch["y"][:, 0].numel() for batch in batches) <= max_frames
    untouched = items(loader(data, replace(recipe, prompt_augment=[]), **options))
    assert {(one["ids"], one["prompt_ids"]) for one in items(batches)} == {
        (o["ids"], o["prompt_ids"]) for o in untouched
    }
    assert any(is_changed(item, PROMPT) for item in items(batches))
    for item in items(batches):
        start = int(item["y_sep_token_position"])
        assert item["y_lens"] <= longest * 100
        assert_codes_of(item["y"][:, start : item["y_lens"]], as_told(WAVES[item["ids"]], item)[0])
        if item["prompt_ids"] is None:
            assert (start, item["prompt_speed"], is_changed(item, PROMPT)) == (0, 1, False)
            continue
        plain = heard_prompt(item, WAVES, 100)
        prompt = as_told(plain, item, PROMPT)[0]
        assert_codes_of(item["y"][:, : start - 1], prompt)
        assert (item["y"][:, start - 1] == 1025).all()
        cap = prefix_seconds if len(plain) < RATE and prefix_seconds else np.inf
        assert prompt_seconds[0] <= len(prompt) / RATE <= min(prompt_seconds[1], cap)
        assert item["prompt_speed"] == pytest.approx(len(plain) / len(prompt), rel=1e-3)


def test_a_prompt_is_cut_then_stretched_then_changed(data, transforms):
    recipe = CodecLM(prompt_prob=1, prompt_stretch_prob=0.7, prompt_augment=[stream.Gain((-9, -3)), Speed((1.25,))])
    stretches = {one["ids"]: one for one in items(loader(data, replace(recipe, prompt_augment=[]), codec=Levels()))}
    assert len({one["prompt_speed"].item() for one in stretches.values()}) > 5
    for item in items(loader(data, replace(recipe, prompt_augment=recipe.prompt_augment[:1]), codec=Levels())):
        speed = stretches[item["ids"]]["prompt_speed"].item()
        wave = shardwriter.time_stretch(heard_prompt(item, WAVES, 100), RATE, speed)
        gain = np.float32(10 ** (item[f"{PROMPT}gain/db"].item() / 20))
        assert_codes_of(item["y"][:, : item["y_sep_token_position"] - 1], wave * gain)
    for item in items(loader(data, recipe, codec=Levels())):
        factor = 1.25 if item[f"{PROMPT}speed/applied"] else 1
        assert item["prompt_speed"] == pytest.approx(stretches[item["ids"]]["prompt_speed"] * factor)


@pytest.mark.parametrize("pack_to", [None, 1100])
def test_token_lm_has_the_changed_codes_within_its_tokens(data, transforms, request, pack_to):
    slow = [replace(one, factors=(0.7,), prob=0.8) if isinstance(one, Speed) else one for one in transforms]
    changes = {"augment": transforms, "prompt_augment": slow, "pack_to": pack_to}
    recipe = TokenLM(tokenizer=small_tokenizer(request.getfixturevalue), prompt_prob=1, max_tokens=1100, **changes)
    batches = loader(data, recipe, codec=Levels(), max_frames=3300)
    vocabulary, slowed = recipe.vocabulary(batches.codec_info), []
    for batch in batches:
        ids = batch["input_ids"]
        told = {key: value for key, value in batch.items() if "augment/" in key or key in ("ids", "prompt_ids")}
        starts = batch.get("offsets", range(0, ids.numel(), ids.shape[1]))
        assert ids.numel() <= 3300
        assert batch["lengths"].max() <= 1100
        for item, start, length in zip(items([told]), starts, batch["lengths"], strict=True):
            audio = [id for id in ids.ravel()[start : start + length].tolist() if id in vocabulary.audio_ids]
            codes, target = vocabulary.codes(audio), as_told(WAVES[item["ids"]], item)[0]
            before = codes.shape[1] - -(-len(target) // HOP)
            assert_codes_of(codes[:, before:], target)
            if item["prompt_ids"]:
                assert_codes_of(codes[:, :before], as_told(WAVES[item["prompt_ids"]], item, PROMPT)[0])
                slowed.append(bool(item[f"{PROMPT}speed/applied"]))
    assert set(slowed) == {True, False}


@pytest.mark.parametrize("crop", [False, True])
def test_delayed_codes_puts_the_changed_codes_at_their_delays(data, transforms, crop):
    recipe = DelayedCodes(block_size=64 + (92 if crop else 245), t_text=64, crop=crop, augment=transforms)
    batches = list(loader(data, recipe, codec=Levels(), batch_size=4))
    assert {is_changed(item) for item in items(batches)} == {True, False}
    for batch in batches:
        offset = batch["text_offset"]
        assert torch.equal(batch["x"][:, 1:, offset + 1 : offset + recipe.t_audio], batch["y"][:, :, :-1])
        for item in items([batch]):
            frames, wave = int(item["y_lens"]), as_told(WAVES[item["ids"]], item)[0]
            assert frames == (min(90, -(-len(wave) // HOP)) if crop else -(-len(wave) // HOP))
            codes = torch.stack([row[delay : delay + frames] for delay, row in enumerate(item["y"])])
            assert_codes_of(codes, wave[item["crop_start"] * HOP :][: frames * HOP])
            assert (item["y"] == 1024).sum() == 3 * (recipe.t_audio - frames)


def test_control_tags_go_by_the_time_of_the_stored_audio(data):
    settings = {"block_size": 64 + 102, "t_text": 64, "crop": True, "control_prob": 1}
    seen = items(loader(data, DelayedCodes(**settings, augment=[Speed((0.5,))]), codec=Levels(), batch_size=4))
    for item in seen:
        first = item["crop_start"].item() / 200
        assert ("{start}" in item["text"]) == (first <= 0.5)
        assert ("{end}" in item["text"]) == (-(-len(WAVES[item["ids"]]) // HOP) / 100 - first - 0.5 <= 0.5)
    assert len({("{start}" in item["text"], "{end}" in item["text"]) for item in seen}) > 2


def test_both_rows_of_a_pair_are_changed_alike(data, transforms, tmp_path):
    others = {id: -wave[: len(wave) * 2 // 3] for id, wave in WAVES.items()}
    recipe = PreferencePairs(block_size=200, t_text=64, crop=True, augment=transforms)
    seen = items(loader([data, pack_waves(others, tmp_path, Levels())], recipe, codec=Levels(), batch_size=4))
    assert any(map(is_changed, seen))
    for rejected, chosen in zip(seen[::2], seen[1::2], strict=True):
        drawn = [key for key in chosen if key.startswith("augment/") and not key.endswith("/samples")]
        assert all(rejected[key] == chosen[key] for key in drawn)
        for item, waves in ((rejected, WAVES), (chosen, others)):
            codes = torch.stack([row[delay:][: item["y_lens"]] for delay, row in enumerate(item["y"])])
            assert_codes_of(codes, as_told(waves[item["ids"]], item)[0][: item["y_lens"] * HOP])


def test_a_recipe_that_cannot_change_its_audio_says_so(small):
    gain = [stream.Gain()]
    for make, words in [
        (lambda: CodecLM(prompt_augment=gain), "no effect without prompts"),
        (lambda: CodecLM(prompt_prob=1, prompt_augment=gain[0]), "prompt_augment takes a list"),
        (lambda: stream.PairedVoice(prompt_augment=gain), "no effect without conditioning=True"),
        (lambda: DelayedCodes(semantic_column="other", augment=gain), "no codec to make semantic_column's codes"),
        (lambda: DelayedCodes(dummy=True, augment=gain), "reads no audio"),
        (lambda: PreferencePairs(augment=[Speed()]), "Pass crop=True"),
        (lambda: loader(small, DelayedCodes(augment=gain)), "needs audio"),
        (lambda: loader(small, CodecLM(prompt_prob=1, prompt_augment=gain)), "needs audio"),
    ]:
        with pytest.raises(UsageError, match=words):
            make()
    assert PreferencePairs(augment=[stream.Bandlimit(), *gain]).encodes


@pytest.mark.soak
def test_the_codes_are_mimis_own_for_the_changed_waves_and_else_the_stored_ones(speech, transforms, tmp_path):
    waves = {f"u{n}": stored(wave[12_000:][: 40_000 + 1111 * n].numpy()) for n, wave in enumerate(speech[:12])}
    data = pack_waves(waves, tmp_path, "mimi")
    kept = {item["ids"]: item["y"][:, : item["y_lens"]] for item in items(loader(data, CodecLM()))}
    recipe = CodecLM(prompt_prob=1, prompt_seconds=(0.3, 10), augment=transforms, prompt_augment=transforms)
    parts, ours, theirs, unchanged = mimi_parts(MimiModel.from_pretrained("kyutai/mimi")), [], [], 0
    for item in items(loader(data, recipe)):
        start = int(item["y_sep_token_position"])
        target = "augment/", item["ids"], item["y"][:, start : item["y_lens"]], waves[item["ids"]]
        prompt = PROMPT, item["prompt_ids"], item["y"][:, : start - 1], heard_prompt(item, waves, 12.5)
        for prefix, id, codes, wave in (target, prompt):
            if is_changed(item, prefix):
                ours.append(codes)
                theirs.append(Reference(*parts, torch.from_numpy(as_told(wave, item, prefix)[0])))
                assert not torch.equal(codes[:, :4], kept[id][:, :4])
            else:
                unchanged += 1
                assert torch.equal(codes, kept[id][:, : -(-len(wave) // 1920)])
    assert len(ours) >= 12
    assert unchanged >= 3
    assert_equal_codes(ours, theirs)
