"""A speaker with many clips is searched through a shortlist, which must find what testing each clip would."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwriter
from stream import CodecLM
from stream.plan.random import Random, key_of, keys_for
from stream.recipes.prompting.choice import PromptChooser
from stream.run.options import Options, as_sources
from stream.run.run import Run
from tests.support.batches import loader
from tests.support.datasets import FRAME_RATE, coded, listing, pack_coded
from tests.support.speech import audio_bytes

RATE, HOP = 24_000, 320


@pytest.fixture(scope="module")
def talkers(encodec_path, tmp_path_factory):
    """Two speakers in two splits. One has word ends in some clips, and the other has clips that overlap."""
    random, corpus = np.random.default_rng(0), {}
    for n in range(200):
        samples, count = int(random.integers(2400, 2 * RATE)), int(random.integers(3, 20))
        fields = {"split": "train" if n % 5 else "train-other"}
        if n % 2:
            fields |= {"recording": fields["split"], "offset": float(random.uniform(0, 40))}
        elif n % 3:
            ends = np.sort(random.uniform(0, samples / RATE, 3)).round(3).tolist()
            fields["word_ends"] = list(zip(ends, [1, 2, count], strict=True))
        audio, codes = audio_bytes(np.zeros(samples), RATE), np.zeros((2, math.ceil(samples / HOP)), int)
        corpus[f"u{n}"] = shardwriter.Utterance(
            f"u{n}", audio, speaker=f"s{n % 2}", phonemes=["a"] * count, codes=codes, duration=samples / RATE, **fields
        )
    out = tmp_path_factory.mktemp("talkers")
    shardwriter.pack(corpus.values(), out, codec=encodec_path, codebooks=2, jobs=1, device="cpu")
    assert {id: record["split"] for id, record in listing(out).items()} == {id: u.split for id, u in corpus.items()}
    return out, corpus


def draws(url, recipe, seed, wide_range):
    """Each target's id, its prompt's id or None, and all that was drawn."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("candidates", "shortlist"):
            patch.setattr(f"stream.recipes.prompting.{module}.WIDE_RANGE", wide_range)
        run = Run(as_sources(url), recipe, Options(split=["train", "train-other"], min_prompt_share=0), 1)
        rows = run.selections[0].rows.astype(np.int64)
        drawn = recipe.draw(run.selections[0], rows, Random(keys_for(rows, key_of(seed))), 10_000)
    names = list(listing(url))
    return [names[row] for row in rows], [names[row] if row >= 0 else None for row in drawn["prompt"]], drawn


def fitting_sizes(target, prompt, recipe):
    """The frames and phonemes of each part of `prompt` that the manual allows before `target`, with no stretch."""
    if prompt is target or (prompt.speaker, prompt.split) != (target.speaker, target.split):
        return []
    gap = np.inf
    if target.recording:
        gap = max(prompt.offset - target.offset - target.duration, target.offset - prompt.offset - prompt.duration)
    if gap < -0.001 or gap > (recipe.prompt_distance or np.inf):
        return []
    most = min(recipe.prompt_seconds[1], (prompt.word_ends and recipe.prefix_seconds) or np.inf)
    cuts = [(math.floor(end * FRAME_RATE), count) for end, count in prompt.word_ends or ()]
    parts = [(frames, frames / FRAME_RATE, count) for frames, count in cuts]
    return [
        (frames, count)
        for frames, seconds, count in parts or [(prompt.codes.shape[1], prompt.duration, len(prompt.phonemes))]
        if frames
        and recipe.prompt_seconds[0] <= seconds <= most
        and frames + 1 + target.codes.shape[1] <= recipe.seconds[1] * FRAME_RATE
        and count + 1 + len(target.phonemes) <= (recipe.pad_text_to or np.inf)
    ]


def recipes(**more):
    return st.builds(
        CodecLM,
        prompt_prob=st.just(1),
        seconds=st.sampled_from([(0, 1), (0, 2), (0, 3)]),
        prompt_seconds=st.sampled_from([(0, 0.2), (0.3, 0.35), (0.5, 1), (1.5, None), (0.1, None)]),
        prefix_seconds=st.sampled_from([None, 0.15, 0.6]),
        prompt_scope=st.sampled_from(["speaker", "nearby"]),
        prompt_distance=st.sampled_from([None, None, 3]),
        pad_text_to=st.sampled_from([None, 12, 22]),
        **more,
    )


@settings(max_examples=40)
@given(recipe=recipes(), seed=st.integers(0, 99))
def test_a_prompt_fits_and_is_missing_only_if_none_does(talkers, recipe, seed):
    url, corpus = talkers
    targets, prompts, drawn = draws(url, recipe, seed, wide_range=2)
    sizes = zip(drawn["prompt_stored_frames"], drawn["prompt_phonemes"], strict=True)
    for target, prompt, size in zip(targets, prompts, sizes, strict=True):
        if prompt:
            assert size in fitting_sizes(corpus[target], corpus[prompt], recipe)
        else:
            assert not any(fitting_sizes(corpus[target], other, recipe) for other in corpus.values())


@pytest.mark.soak
@settings(max_examples=40)
@given(recipe=recipes(prompt_stretch_prob=st.sampled_from([0.5, 1, 0])), seed=st.integers(0, 99))
def test_the_shortlist_finds_what_testing_each_clip_finds(talkers, recipe, seed):
    quick, slow = (draws(talkers[0], recipe, seed, wide_range)[2] for wide_range in (2, 10_000))
    assert {name: own.tolist() for name, own in quick.items()} == {name: own.tolist() for name, own in slow.items()}


@pytest.mark.soak
@pytest.mark.parametrize(
    ("recipe", "fields"),
    [
        (CodecLM(prompt_prob=1), lambda n: {}),
        (CodecLM(prompt_prob=1, seconds=(1, 20)), lambda n: {"word_ends": [(9.5 + n % 50, 1)]}),
        (CodecLM.voicestar(codebooks=2, prompt_prob=1), lambda n: {"recording": "r", "start": 25.0 * n}),
    ],
    ids=["whole", "cut", "one recording"],
)
def test_the_candidates_tested_for_a_sample_dont_grow_with_the_speakers_clips(tmp_path, monkeypatch, recipe, fields):
    tested, fits = [], PromptChooser._fits

    def counting(self, targets, rows):
        tested.append(len(rows))
        return fits(self, targets, rows)

    monkeypatch.setattr(PromptChooser, "_fits", counting)
    # Half of the clips are just too long for a prompt, so their stored frames alone don't rule them out.
    corpus = [coded(f"u{n}", 10.1 if n % 2 else 19.95, "s", **fields(n)) for n in range(1200)]
    assert len(loader(pack_coded(corpus, tmp_path), recipe, min_prompt_share=0)) > 0
    assert 0 < sum(tested) / len(corpus) < 100
