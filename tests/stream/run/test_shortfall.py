"""A run that would give far less than the user asked for is refused, and each way out that its error names works."""

import json
import logging
import pickle
import re
import socket
from dataclasses import dataclass, replace

import numpy as np
import pytest

import shardwriter
import stream
from stream import CodecLM, DelayedCodes, Durations, PairedVoice, Source, UsageError, Waveform
from tests.support.batches import ids, loader, ranks
from tests.support.commands import error_line, run
from tests.support.datasets import FRAME_RATE, coded, pack_coded
from tests.support.speech import audio_bytes, tone


def clips(seconds, speaker="s", prefix="u", **fields):
    return [coded(f"{prefix}{n}", own, speaker, **fields) for n, own in enumerate(seconds)]


def without_phonemes(id, seconds):
    return shardwriter.Utterance(id, codes=np.ones((2, seconds * FRAME_RATE), int))


def prompted(batches):
    return [prompt is not None for batch in batches for prompt in batch["prompt_ids"]]


@pytest.fixture(scope="module")
def lectures(tmp_path_factory):
    """Two of the 22 samples are too long by default, and they hold 400 of the 1,000 seconds."""
    return pack_coded(clips([30] * 20 + [200] * 2), tmp_path_factory.mktemp("lectures"))


@pytest.fixture(scope="module")
def audiobook(tmp_path_factory):
    """One speaker's clips of 10 to 20 s. Only the first is short enough for a prompt."""
    return pack_coded(clips(np.linspace(10, 20, 60)), tmp_path_factory.mktemp("audiobook"))


def test_a_default_limit_that_costs_over_a_fifth_of_the_hours_is_named(lectures):
    with pytest.raises(UsageError) as caught:
        loader(lectures)
    for words in ("40% of its 0.28 hours", "too long: 2 samples, 0.11 hours", "seconds=(1, 30)", "max_left_out=0.4 "):
        assert words in str(caught.value)
    with pytest.raises(UsageError, match="40% of its"):
        stream.Dataset(lectures)


@pytest.mark.parametrize(
    ("recipe", "options", "kept"),
    [
        (CodecLM(seconds=(1, 200)), {}, 22),
        (CodecLM(seconds=(1, 30)), {}, 20),
        (CodecLM(), {"max_left_out": 0.4}, 20),
        (CodecLM(), {"where": "duration <= 30"}, 20),
    ],
)
def test_each_way_out_works(lectures, recipe, options, kept):
    assert sorted(ids(loader(lectures, recipe, **options))) == sorted(f"u{n}" for n in range(kept))


def test_exactly_a_fifth_may_go_and_hours_count_not_samples(tmp_path):
    assert len(ids(loader(pack_coded(clips([20] * 8 + [40]), tmp_path / "fifth")))) == 8
    with pytest.raises(UsageError, match="would lose 20%"):
        loader(pack_coded(clips([20] * 8 + [41]), tmp_path / "more"))
    assert len(ids(loader(pack_coded(clips([20] * 2 + [0.4] * 20), tmp_path / "crumbs")))) == 2


@pytest.mark.parametrize(
    "copy",
    [lambda recipe: replace(recipe, codebooks=1), lambda recipe: pickle.loads(pickle.dumps(recipe))],
    ids=["replace", "pickle"],
)
def test_a_copy_of_a_recipe_knows_what_was_set(lectures, copy):
    assert len(ids(loader(lectures, copy(CodecLM(seconds=(1.0, 30.0)))))) == 20
    with pytest.raises(UsageError, match="by default"):
        loader(lectures, copy(CodecLM()))


def test_the_limits_of_a_preset_are_not_the_users(lectures):
    with pytest.raises(UsageError, match=r"seconds=\(1, 30\) by default"):
        loader(lectures, CodecLM.voicestar(codebooks=2, prompt_prob=0))


def test_naming_a_default_leaves_a_state_valid(lectures):
    first = loader(lectures, CodecLM(), max_left_out=0.5)
    taken = next(iter(first))["ids"]
    (second,) = ranks(lectures, CodecLM(seconds=(1, 30)), 1, first.state_dict())
    assert sorted(taken + ids(second)) == sorted(f"u{n}" for n in range(20))


def test_a_column_that_many_samples_lack(tmp_path):
    pack_coded([*clips([5] * 7), *(without_phonemes(f"mute{n}", 5) for n in range(3))], tmp_path)
    with pytest.raises(UsageError, match=r"(?s)lose 30%.*no phonemes: 3 samples") as caught:
        loader(tmp_path, CodecLM())
    (where,) = re.findall(r'where="(.*?)"', str(caught.value))
    assert len(ids(loader(tmp_path, CodecLM(), where=where))) == 7


def test_a_waveform_recipe_on_samples_without_audio(tmp_path):
    heard = [replace(one, audio=audio_bytes(tone(1))) for one in clips([1] * 4)]
    pack_coded([*heard, *clips([1] * 4, prefix="codes only")], tmp_path)
    with pytest.raises(UsageError, match=r"(?s)lose 50%.*no audio: 4 samples") as caught:
        loader(tmp_path, Waveform())
    (where,) = re.findall(r'where="(.*?)"', str(caught.value))
    assert sorted(ids(loader(tmp_path, Waveform(), where=where))) == ["u0", "u1", "u2", "u3"]


@pytest.mark.filterwarnings("ignore:.*left out")
def test_the_default_budget_is_a_limit_too(tmp_path):
    pack_coded(clips([100, 100, 201]), tmp_path)
    recipe = CodecLM(seconds=(1, None))
    with pytest.raises(UsageError, match=r"over budget: 1 samples.*max_seconds=200"):
        loader(tmp_path, recipe)
    assert [len(ids(loader(tmp_path, recipe, max_seconds=seconds))) for seconds in (200, 201)] == [2, 3]


def test_other_recipes_name_their_own_defaults(lectures, tmp_path):
    with pytest.raises(UsageError, match=rf"block_size={DelayedCodes.block_size} by default.*crop=True"):
        loader(lectures, DelayedCodes())
    assert len(ids(loader(lectures, DelayedCodes(crop=True)))) == 22

    def aligned(id, phones):
        spans = [shardwriter.Interval(n / phones, (n + 1) / phones, "M") for n in range(phones)]
        alignment = shardwriter.Alignment([shardwriter.Interval(0, 1, "m")], spans)
        return shardwriter.Utterance(id, audio_bytes(tone(1)), phonemes=["m"], alignment=alignment)

    shardwriter.pack([aligned("slow", 2), aligned("fast", 400)], tmp_path, codec=None, jobs=1)
    with pytest.raises(UsageError, match="max_phones=383 by default"):
        loader(tmp_path, Durations())
    assert ids(loader(tmp_path, Durations(max_phones=383))) == ["slow"]


def test_a_recipe_of_ones_own_is_guarded_without_any_code(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Brief(stream.SimpleRecipe):
        seconds: tuple[float, float] = (0.0, 1.5)

        def load(self, item):
            return {"wave": item.wave()}

    shardwriter.pack(
        [shardwriter.Utterance(str(n), audio_bytes(tone(n))) for n in (1, 2)], tmp_path, codec=None, jobs=1
    )
    with pytest.raises(UsageError, match=r"Brief has seconds=\(0, 1.5\) by default"):
        loader(tmp_path, Brief())
    assert ids(loader(tmp_path, Brief(seconds=(0, 1.5)))) == ["1"]


def test_each_source_that_is_drawn_from_is_judged_alone(large, lectures):
    with pytest.raises(UsageError, match=r"^Source 1, \S*lectures\d*, would lose 40%"):
        loader([large, lectures])
    assert len(ids(loader([Source(large, 1), Source(lectures, 0)], epoch_samples=50))) == 50


def test_prompts_that_a_few_odd_clips_would_give_are_refused(audiobook):
    with pytest.raises(UsageError, match=r"too few prompts.*Widen prompt_seconds=\(0.5, 10\).*min_prompt_share=0"):
        loader(audiobook, CodecLM(prompt_prob=0.5))
    assert np.mean(prompted(loader(audiobook, CodecLM(prompt_prob=1, prompt_seconds=(0.5, 20))))) > 0.9
    accepted = loader(audiobook, CodecLM(prompt_prob=1), min_prompt_share=0)
    assert {prompt for batch in accepted for prompt in batch["prompt_ids"]} == {"u0", None}


def test_long_clips_that_can_be_cut_give_prompts(tmp_path):
    pack_coded(clips(np.linspace(11, 20, 30), word_ends=[(2, 3), (4, 6)]), tmp_path)
    assert all(prompted(loader(tmp_path, CodecLM(prompt_prob=1))))


@pytest.mark.parametrize(
    ("corpus", "arguments", "words", "fixed"),
    [
        (clips([6] * 9), {"seconds": (1, 10)}, r"together must fit seconds=\(1, 10\)", {"seconds": (1, 13)}),
        (clips([6] * 9), {"prompt_distance": 60}, "prompt_distance=60 needs recordings", {}),
        (clips([6] * 9, recording="r"), {"prompt_distance": 60}, "needs each sample's start or position", {}),
        (
            [coded(id, 2, neighbors={other: 90.0}) for id, other in ("ab", "ba")],
            {"prompt_distance": 60},
            "prompt_distance=60 is too tight",
            {"prompt_distance": 100},
        ),
        (
            [coded(f"u{n}", 2, "s", recording="r", start=100.0 * n) for n in range(9)],
            {"prompt_distance": 60},
            "prompt_distance=60 is too tight",
            {"prompt_distance": 100},
        ),
        (
            clips([16] * 9),
            {},
            r"Widen prompt_seconds.* must fit seconds",
            {"prompt_seconds": (1, 16), "seconds": (1, 33)},
        ),
    ],
)
def test_the_argument_that_keeps_prompts_away_is_named(tmp_path, corpus, arguments, words, fixed):
    pack_coded(corpus, tmp_path)
    with pytest.raises(UsageError, match=words):
        loader(tmp_path, CodecLM(prompt_prob=0.1, **arguments))
    assert all(prompted(loader(tmp_path, CodecLM(prompt_prob=1, **fixed))))


def test_prompts_and_conditioning_need_speakers(tmp_path):
    corpus = [replace(one, audio=audio_bytes(tone(1)), text="a") for one in clips([1] * 4, speaker=None)]
    pack_coded(corpus, tmp_path)
    with pytest.raises(UsageError, match="Pack it with speakers, or set prompt_prob=0"):
        loader(tmp_path, CodecLM(prompt_prob=0.5))
    with pytest.raises(UsageError, match="Pack it with speakers, or leave out conditioning=True"):
        loader(tmp_path, PairedVoice(conditioning=True))
    (batch,) = loader(tmp_path, PairedVoice(conditioning=True), min_prompt_share=0)
    assert batch["conditioning_contains_self"].all()


@pytest.mark.parametrize("recipe", [CodecLM(prompt_prob=0.5), PairedVoice(conditioning=True)])
def test_a_split_with_one_sample_of_each_speaker_is_not_blamed_on_packing(tmp_path, recipe):
    corpus = clips([1] * 3, "ann", "a") + clips([1] * 3, "bob", "b")
    pack_coded([replace(one, audio=audio_bytes(tone(1, 200 + n)), text="a") for n, one in enumerate(corpus)], tmp_path)
    shardwriter.split(tmp_path, last={"valid": 1})
    with pytest.raises(UsageError, match="Only those in the same split"):
        loader(tmp_path, recipe, split="valid")


@pytest.mark.parametrize("name", ["max_left_out", "min_prompt_share"])
@pytest.mark.parametrize("value", [20, -0.1, "0.2", None])
def test_a_share_is_a_number_from_0_to_1(small, name, value):
    with pytest.raises(UsageError, match=name):
        loader(small, **{name: value})


def test_plan_explains_a_refused_run_and_a_run_file_can_name_the_limit(lectures, tmp_path):
    report = json.loads(run("shardstream", "plan", lectures, "--json").stdout)
    assert (report["samples"], report["excluded_hours"]) == (20, pytest.approx(400 / 3600))
    assert "would lose 40%" in report["refusals"][0]
    assert "would lose 40%" in error_line("shardstream", "bench", lectures, status=2)
    (tmp_path / "run.toml").write_text(f'data = "{lectures}"\n[recipe]\nname = "codec_lm"\nseconds = [1, 30]')
    assert len(ids(stream.Loader.from_file(tmp_path / "run.toml", device="cpu"))) == 20


def test_rank_0_logs_one_line_on_the_epoch(lectures, caplog):
    caplog.set_level(logging.INFO, "speechshards")
    for one in ranks(lectures, CodecLM(seconds=(1, 30)), 2, exclude_ids=["u0", "u1"]):
        list(one)
    (record,) = caplog.records
    assert record.levelno == logging.WARNING
    assert record.getMessage() == (
        f"An epoch of {lectures} holds 18 samples, 0.15 hours. The recipe and the budget leave out 2 (too long: 2), "
        "0.11 hours. The filters leave out 2 (listed id: 2)."
    )


def test_a_server_logs_the_line_for_its_clients(tmp_path):
    pack_coded(clips([2, 2, 2, 0.4]), tmp_path / "set")
    with socket.create_server(("127.0.0.1", 0)) as taken:  # So that it ends after it has opened the run.
        ended = run("shardstream", "serve", tmp_path / "set", "--port", taken.getsockname()[1], status=2)
    assert "holds 3 samples, 6.0 seconds. The recipe and the budget leave out 1 (too short: 1)" in ended.stderr


def test_the_line_follows_the_epochs_size_and_is_quiet_if_nothing_is_left_out(audiobook, caplog):
    caplog.set_level(logging.INFO, "speechshards")
    next(iter(loader(audiobook, epoch_samples=120)))
    (record,) = caplog.records
    assert record.levelno == logging.INFO
    assert record.getMessage() == f"An epoch of {audiobook} holds 120 samples, 0.50 hours. Nothing is left out."
