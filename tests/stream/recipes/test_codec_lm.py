from dataclasses import dataclass

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwriter
from shardwriter.audio.resample import resample
from stream import CodecError, CodecLM, Recipe, UsageError
from tests.support.batches import ids, loader
from tests.support.datasets import FRAME_RATE, coded, coded_corpus, listing, pack_coded
from tests.support.speech import audio_bytes, save_seeded_encodec


def items(batches):
    return [
        {key: value if isinstance(value, int) else value[n] for key, value in batch.items()}
        for batch in batches
        for n in range(len(batch["ids"]))
    ]


def prompts_of(batches):
    return {item["ids"]: item["prompt_ids"] for item in items(batches)}


@pytest.mark.parametrize(
    "specials",
    [
        {"text_bos": 2, "text_sep": 3, "text_eos": 4, "text_pad": 500, "audio_sep": 40_000, "audio_pad": 2050},
        {"text_bos": None, "text_sep": None, "text_eos": None, "text_pad": 0, "audio_sep": None, "audio_pad": 1024},
    ],
)
def test_a_batch_is_prompt_separator_target(small, specials):
    corpus = {utterance.id: utterance for utterance in coded_corpus(120, 6)}
    batches = loader(small, CodecLM(prompt_prob=0.5, codebooks=1, **specials), max_frames=5000)
    vocab, seen = batches.vocab, items(batches)
    bos, sep, eos, audio_sep = (
        [] if specials[n] is None else [specials[n]] for n in ("text_bos", "text_sep", "text_eos", "audio_sep")
    )
    for item in seen:
        target, prompt = corpus[item["ids"]], corpus.get(item["prompt_ids"])
        lead = bos + ([vocab[symbol] for symbol in prompt.phonemes] + sep if prompt else [])
        text = lead + [vocab[symbol] for symbol in target.phonemes] + eos
        lead_codes = prompt.codes[0].tolist() + audio_sep if prompt else []
        codes = lead_codes + target.codes[0].tolist()
        assert item["x"].tolist() == text + [specials["text_pad"]] * (len(item["x"]) - len(text))
        assert item["y"].tolist() == [codes + [specials["audio_pad"]] * (item["y"].shape[1] - len(codes))]
        assert (item["x_lens"], item["y_lens"]) == (len(text), len(codes))
        assert item["x_sep_token_position"] == (len(lead) if prompt else 0)
        assert item["y_sep_token_position"] == len(lead_codes)
        assert item["text_padding_mask"].tolist() == [n >= len(text) for n in range(len(item["x"]))]
        assert item["audio_padding_mask"].tolist() == [n >= len(codes) for n in range(item["y"].shape[1])]
        assert (item["speed"], item["prompt_speed"], item["x"].dtype, item["y"].dtype) == (
            1,
            1,
            torch.int64,
            torch.int64,
        )
    assert 40 < sum(item["prompt_ids"] is not None for item in seen) < 80


@pytest.fixture(scope="module")
def tangled(tmp_path_factory):
    """Overlapping spans, lone speakers, none at all, two splits and some neighbour lists."""
    random = np.random.default_rng(0)
    corpus = [
        coded(
            f"u{n}",
            random.uniform(0.3, 14),
            random.choice([None, f"lone{n}", "a", "b", "c"], p=[0.05, 0.05, 0.5, 0.3, 0.1]),
            recording=f"{split}{random.integers(3)}",  # The writer takes what overlaps a test span out of training.
            start=float(random.uniform(0, 200)),
            split=split,
            neighbors={f"u{m}": random.uniform(0, 50) for m in random.choice(150, n % 4)} if n % 7 == 0 else None,
        )
        for n, split in enumerate(random.choice(["train", "test"], 150, p=[0.8, 0.2]).tolist())
    ]
    return pack_coded(corpus, tmp_path_factory.mktemp("tangled")), {utterance.id: utterance for utterance in corpus}


def is_candidate(target, prompt, recipe, max_frames, left_out):
    frames = [one.codes.shape[1] for one in (target, prompt)]
    ends = [one.start + count / FRAME_RATE for one, count in zip((target, prompt), frames, strict=True)]
    gap = max(prompt.start - ends[0], target.start - ends[1]) if target.recording == prompt.recording else np.inf
    if target.neighbors is not None:
        related = prompt.id in target.neighbors and target.neighbors[prompt.id] <= (recipe.prompt_distance or np.inf)
    else:
        related = (
            target.speaker is not None
            and target.speaker == prompt.speaker
            and gap <= (recipe.prompt_distance or np.inf)
        )
    return (
        related
        and prompt is not target
        and gap >= -0.001
        and prompt.split == "train"
        and prompt.id not in left_out
        and recipe.prompt_seconds[0] <= frames[1] / FRAME_RATE <= recipe.prompt_seconds[1]
        and sum(frames) + 1 <= min(recipe.seconds[1] * FRAME_RATE, max_frames, recipe.pad_audio_to or np.inf)
        and len(target.phonemes) + 1 + len(prompt.phonemes) <= (recipe.pad_text_to or np.inf)
    )


@pytest.mark.filterwarnings("ignore:.*left out")
@settings(max_examples=60)
@given(
    recipe=st.builds(
        CodecLM,
        prompt_prob=st.just(1),
        seconds=st.tuples(st.just(1), st.integers(6, 30)),
        prompt_seconds=st.tuples(st.floats(0, 5), st.floats(5, 12)),
        prompt_scope=st.sampled_from(["nearby", "speaker"]),
        prompt_distance=st.none() | st.floats(1, 60),
        pad_text_to=st.none() | st.integers(20, 60),
        pad_audio_to=st.none() | st.just(800),
    ),
    max_frames=st.integers(800, 4000),
    left_out=st.sets(st.integers(0, 149).map("u{}".format), max_size=40),
    seed=st.integers(0, 99),
)
def test_prompts_obey_their_rules_and_are_missing_only_if_none_fits(tangled, recipe, max_frames, left_out, seed):
    url, corpus = tangled
    options = {"max_frames": max_frames, "split": "train", "exclude_ids": left_out, "seed": seed}
    batches = list(loader(url, recipe, min_prompt_share=0, **options))
    assert all(batch["y"].shape[0] * batch["y"].shape[2] <= max_frames for batch in batches)
    assert all(batch["x"].shape[1] == (recipe.pad_text_to or batch["x_lens"].max()) for batch in batches)
    assert all(batch["y"].shape[2] == (recipe.pad_audio_to or batch["y_lens"].max()) for batch in batches)
    for id, prompt in prompts_of(batches).items():
        candidates = [one.id for one in corpus.values() if is_candidate(corpus[id], one, recipe, max_frames, left_out)]
        assert prompt in (candidates or [None])


def test_the_scope_decides_how_far_prompts_come_from(tmp_path):
    pack_coded([coded(f"{n}", 2, "s") for n in range(160)], tmp_path)
    near, far = (prompts_of(loader(tmp_path, CodecLM(prompt_prob=1, prompt_scope=s))) for s in ("nearby", "speaker"))
    assert all(int(id) // 16 == int(prompt) // 16 for id, prompt in near.items())
    assert sum(int(id) // 16 == int(prompt) // 16 for id, prompt in far.items()) < 30
    assert len(set(near.values())) > 80


def test_utterances_with_only_a_position_lie_end_to_end(tmp_path):
    pack_coded([coded(f"{n}", 4, "s", recording=f"r{n // 20}", position=n) for n in range(40)], tmp_path)
    found = prompts_of(loader(tmp_path, CodecLM(prompt_prob=1, prompt_distance=5)))
    assert {abs(int(id) - int(prompt)) for id, prompt in found.items()} == {1, 2}
    assert all(int(id) // 20 == int(prompt) // 20 for id, prompt in found.items())


def test_only_a_dataset_with_no_speakers_at_all_takes_prompts_by_distance(tmp_path):
    bare = [coded(f"{n}", 4, recording=f"r{n // 10}", position=n) for n in range(20)]
    named = [coded(f"{n}", 4, "s", recording="r2", position=n) for n in range(20, 30)]
    recipe = CodecLM(prompt_prob=1, prompt_distance=1)
    for name, corpus, prompted in (("bare", bare, bare), ("mix", bare + named, named)):
        pack_coded(corpus, tmp_path / name)
        found = {int(id): int(prompt) for id, prompt in prompts_of(loader(tmp_path / name, recipe)).items() if prompt}
        assert set(found) == {int(one.id) for one in prompted}
        assert all(abs(id - prompt) == 1 and id // 10 == prompt // 10 for id, prompt in found.items())
    with pytest.raises(UsageError, match=r"no speakers.*pass prompt_distance"):
        loader(tmp_path / "bare", CodecLM(prompt_prob=1))


def test_the_voicestar_preset():
    special = {"audio_pad": 2050, "audio_sep": 2052, "text_pad": 500, "text_sep": 498}
    preset = {"codebooks": 4, "prompt_prob": 0.5, "prompt_distance": 60, **special}
    assert CodecLM.voicestar() == CodecLM(prompt_seconds=(0.5, None), prefix_seconds=10, **preset)
    assert CodecLM.voicestar(prompt_seconds=(1, 15)) == CodecLM(prompt_seconds=(1, 15), **preset)


def test_prompts_that_cant_be_had_are_reported(tmp_path, small):
    pack_coded([coded("a", 2, neighbors=["b", "gone"]), coded("b", 2)], tmp_path)
    with pytest.warns(UserWarning, match="1 listed neighbours"):
        assert prompts_of(loader(tmp_path, CodecLM(prompt_prob=1))) == {"a": "b", "b": None}
    with pytest.raises(UsageError, match="prompt_distance=60 needs recordings"):
        loader(small, CodecLM.voicestar(codebooks=2))


@pytest.mark.parametrize("method", ["wsola", pytest.param("atempo", marks=pytest.mark.soak)])
def test_stretched_codes_are_the_codecs_codes_of_the_stretched_audio(spoken, spoken_dataset, encodec_path, method):
    codec, stored = shardwriter.load_codec(encodec_path, 4), listing(spoken_dataset)
    recipe = CodecLM(
        prompt_prob=1,
        stretch_prob=0.7,
        stretch=0.3,
        prompt_stretch_prob=0.5,
        codebooks=4,
        seconds=(1.2, 5),
        stretch_method=method,
    )
    seen = items(loader(spoken_dataset, recipe, max_frames=800, where="speaker == 'ada'"))
    assert (
        {item["speed"].item() == 1 for item in seen}
        == {item["prompt_speed"].item() == 1 for item in seen}
        == {True, False}
    )
    for item in seen:
        start, end = item["y_sep_token_position"], item["y_lens"]
        assert end <= 5 * 75
        parts = [(item["ids"], item["speed"].item(), item["y"][:, start:end])]
        if item["prompt_ids"]:
            parts.append((item["prompt_ids"], item["prompt_speed"].item(), item["y"][:, : start - 1]))
        for id, speed, codes in parts:
            assert 0.7 <= speed <= 1.3
            wave = resample(*soundfile.read(spoken / f"{id}.wav", dtype="float32"), 24_000)
            (expected,) = codec.encode([torch.from_numpy(shardwriter.time_stretch(wave, 24_000, speed, method))])
            assert codes.shape == expected.shape
            assert (codes == expected).float().mean() >= 0.99
            assert speed != 1 or codes.shape[1] == stored[id]["frames"]


def test_a_stretch_that_would_leave_the_limits_is_not_applied(encodec_path, tmp_path):
    audio = audio_bytes(np.zeros(4000))
    shardwriter.pack([shardwriter.Utterance(str(n), audio, "a") for n in range(30)], tmp_path, codec=encodec_path)
    for seconds, faster in [((0.25, 9), False), ((0, 0.25), True)]:
        speeds = torch.cat(
            [b["speed"] for b in loader(tmp_path, CodecLM(seconds=seconds, stretch_prob=1, stretch=0.5))]
        )
        assert set((speeds[speeds != 1] > 1).tolist()) == {faster}
        assert (speeds == 1).sum() > 5


def test_a_stretch_needs_audio_and_the_datasets_own_weights(small, spoken_dataset, speech, tmp_path):
    recipe = CodecLM(stretch_prob=0.1)
    with pytest.raises(UsageError, match="needs audio"):
        loader(small, recipe)
    with pytest.raises(CodecError, match="weights that it was packed with"):
        loader(spoken_dataset, recipe, codec=save_seeded_encodec(speech[:1], tmp_path / "other.th", seed=1))
    with pytest.raises(CodecError, match="codec="):
        loader(spoken_dataset, recipe, codec=tmp_path / "absent.th")


def test_limits_exclude_samples_and_count_them(tmp_path):
    corpus = [coded("short", 0.5), coded("long", 31), coded("wordy", 20), coded("terse", 1), coded("fine", 5)]
    corpus += [coded("wide", 12), shardwriter.Utterance("mute", codes=np.ones((2, 99), int))]
    recipe = CodecLM(seconds=(1, 30), min_phonemes=4, max_phonemes=50)
    with pytest.warns(UserWarning, match="1 samples are longer than the 800 frames"):
        batches = loader(pack_coded(corpus, tmp_path), recipe, max_frames=800)
    assert ids(batches) == ["fine"]
    reasons = ("too_short", "too_long", "too_many_phonemes", "too_few_phonemes", "over_budget", "no_phonemes")
    assert {key: n for key, n in batches.stats().items() if "skipped/" in key} == {f"skipped/{r}": 1 for r in reasons}


def test_a_pinned_vocabulary(small):
    table = {"<pad>": 0, "e": 50, "d": 51, "c": 52, "b": 53}
    with pytest.raises(UsageError, match="lacks 1 of the data's symbols: a"):
        loader(small, CodecLM(), vocab=table)
    batches = loader(small, CodecLM(text_unknown=9), vocab=table)
    tokens = torch.cat([batch["x"][~batch["text_padding_mask"]] for batch in batches])
    assert set(tokens.tolist()) == {9, 50, 51, 52, 53}
    unknown = sum(utterance.phonemes.count("a") for utterance in coded_corpus(120, 6))
    assert batches.stats()["unknown_symbols"] == (tokens == 9).sum() == unknown
    assert loader(small, vocab=["<pad>", *"edcba"]).vocab["a"] == 5


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"text_eos": 8}, "text_eos=8 is also the id of the phoneme 'a'"),
        ({"audio_sep": 1023}, "1024 or more"),
        ({"prompt_prob": 1, "text_bos": 1}, "also text_sep's default"),
        ({"codes_column": "dac"}, "Choose from codes, or get it with `shardwriter add .* --name dac`"),
        ({"codebooks": 3}, "the data has 2"),
        ({"prompt_prob": 1.5}, "prompt_prob"),
        ({"stretch": 1}, "stretch"),
        ({"seconds": (5, 1)}, "seconds must be a pair"),
        ({"seconds": (40, 50)}, "too short: 120"),
        ({"prompt_scope": "far"}, "nearby"),
        ({"text_bos": "auto"}, "text_bos"),
    ],
)
def test_wrong_arguments_are_explained(small, arguments, words):
    with pytest.raises(UsageError, match=words):
        loader(small, CodecLM(**arguments))


class UntranscribedPrompts(CodecLM):
    def draw(self, selection, rows, random, longest):
        return super().draw(selection, rows, random, longest) | {"prompt_phonemes": np.zeros(len(rows), np.int64)}


def test_a_prompt_cut_to_no_phonemes_keeps_its_separator(small):
    corpus = {utterance.id: utterance for utterance in coded_corpus(120, 6)}
    batches = loader(small, UntranscribedPrompts(prompt_prob=0.5, text_bos=2, text_sep=3), batch_size=8)
    seen = items(batches)
    assert {bool(item["prompt_ids"]) for item in seen} == {True, False}
    for item in seen:
        lead, start = ([2, 3], 2) if item["prompt_ids"] else ([2], 0)
        target = [batches.vocab[symbol] for symbol in corpus[item["ids"]].phonemes]
        assert item["x"][: item["x_lens"]].tolist() == lead + target
        assert item["x_sep_token_position"] == start


@dataclass(frozen=True, kw_only=True)
class Beginnings(Recipe):
    """It holds a CodecLM, and doesn't derive from it."""

    inner = CodecLM()
    columns = inner.columns
    frame_rate, frames, draw, reads, finish = inner.frame_rate, inner.frames, inner.draw, inner.reads, inner.finish

    def build(self, work, context):
        batch = self.inner.build(work, context)
        return batch | {"y": batch["y"][:, :, :50], "y_lens": np.minimum(batch["y_lens"], 40)}


def test_masks_follow_what_an_outer_recipe_makes_of_a_batch(small):
    batch = next(iter(loader(small, Beginnings(), batch_size=8)))
    assert batch["y"].dtype == torch.int64
    assert batch["audio_padding_mask"].tolist() == [[False] * 40 + [True] * 10] * 8
