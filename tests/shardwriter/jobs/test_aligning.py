"""`add --align`: real speech with a real model, and the ways to run it with a seeded one."""

import random
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import soundfile
import torch
from distributed import Client, LocalCluster
from praatio import textgrid

import shardwriter
import stream
from shardwriter import UsageError, Utterance
from shardwriter.listening.aligner import LEAST_FIT, Aligner
from tests.support.batches import loader
from tests.support.commands import run
from tests.support.gpus import calls, stand_in_gpus
from tests.support.jobs import contents, finished_shards, stop_after_shards
from tests.support.seeded_ctc import save_seeded_ctc
from tests.support.speech import audio_bytes, expected_rows, sweep

MODEL = "facebook/wav2vec2-base-960h"
GRIDS = ("mfa_textgrid/*.TextGrid", "praat_textgrid/short*/*.TextGrid")


def scores(url, field="align_score"):
    return {sample.id: sample.metadata.get(field) for sample in shardwriter.open(url)}


@pytest.fixture(scope="module")
def grids(corpora):
    """Each TextGrid's audio and words, as praatio reads them."""
    found = {}
    for path in sorted(path for pattern in GRIDS for path in corpora.glob(pattern)):
        grid = textgrid.openTextgrid(str(path), False)
        (audio,) = (other for other in path.parent.glob(f"{path.stem}.*") if other != path)
        found[path.stem] = audio, grid.getTier(next(name for name in grid.tierNames if "word" in name)).entries
    return found


@pytest.fixture(scope="module")
def timed(grids, encodec_path, tmp_path_factory):
    """Packed without the TextGrids, and aligned."""
    out = tmp_path_factory.mktemp("timed")
    texts = {id: " ".join(word.label for word in words) for id, (_, words) in grids.items()}
    shardwriter.pack([Utterance(id, grids[id][0], text, "one") for id, text in texts.items()], out, codec=encodec_path)
    assert "to 5 samples" in run("shardwriter", "add", out, "--align", MODEL).stdout
    return out


@pytest.mark.soak
def test_words_end_where_the_textgrids_say(timed, grids):
    errors = []
    for sample in shardwriter.open(timed):
        for ours, theirs in zip(sample["alignment"].words, grids[sample.id][1], strict=True):
            assert ours.label == theirs.label
            errors.append((abs(ours.start - theirs.start), abs(ours.end - theirs.end)))
    print(len(errors), "words; the median and p90 of starts and ends:", np.quantile(errors, [0.5, 0.9], axis=0))
    assert len(errors) > 140
    assert np.median(errors, axis=0).max() < 0.06
    assert np.quantile(errors, 0.9, axis=0).max() < 0.15
    shardwriter.verify(timed)


@pytest.mark.soak
def test_a_prompt_has_the_phonemes_of_the_words_that_the_textgrid_puts_in_its_sound(timed, grids):
    batches = loader(timed, stream.CodecLM(seconds=(1, 40), prompt_prob=1, prompt_seconds=(0.5, 4)))
    dataset, gaps = shardwriter.open(timed), []
    for _ in range(8):
        for batch in batches:
            for n, id in enumerate(batch["prompt_ids"]):
                frames, count = (int(batch[f"{part}_sep_token_position"][n]) - 1 for part in "yx")
                assert torch.equal(batch["y"][n, :, :frames], torch.tensor(dataset[id]["codes"][:, :frames]).long())
                said = " ".join(word.label for word in grids[id][1] if (word.start + word.end) / 2 < frames / 75)
                spoken = (shardwriter.phonemize([said])[0], dataset[id].phonemes[:count])
                gaps.append(np.ptp([len([symbol for symbol in own if symbol != "_"]) for own in spoken]))
    assert len(gaps) == 40
    assert np.mean(np.array(gaps) <= 1) >= 0.95


@pytest.mark.soak
def test_numbers_other_scripts_and_a_long_wave_leave_the_other_words_in_place(grids):
    listen = Aligner.named(MODEL).load("cpu")
    wave, words = soundfile.read(grids["acoustic_corpus"][0], dtype="float32")[0], grids["acoustic_corpus"][1]
    labels = [word.label for word in words]
    marred = [{0: "1984", 3: "слово"}.get(n % 7, label) for n, label in enumerate(labels)]
    plain, odd, twice = listen([wave, wave, np.tile(wave, 2)], [" ".join(one) for one in (labels, marred, labels * 2)])
    ends = np.array([word.end for word in plain.words])
    assert [word.label for word in odd.words] == marred
    moved = np.abs([word.end for word in odd.words] - ends)[np.array(marred) == labels]
    assert np.median(moved) == 0
    assert moved.max() < 0.1
    assert odd.score > 0.9 * plain.score
    errors = np.abs([word.end for word in twice.words] - np.concatenate([ends, ends + len(wave) / 16_000]))
    assert np.quantile(errors, 0.95) < 0.05


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_swapped_transcripts_are_found(corpora, tmp_path):
    rows = [(name, row) for name in ("librispeech", "ljspeech") for row in expected_rows(corpora, name)]
    right = [Utterance(row["utt_id"], corpora / name / row["audio_path"], row["transcript"]) for name, row in rows]
    chosen = random.Random(20).sample(right, 10)
    swapped = {one.id: replace(one, text=chosen[n ^ 1].text) for n, one in enumerate(chosen)}
    shardwriter.pack([swapped.get(one.id, one) for one in right], tmp_path, codec=None)
    summary, found = shardwriter.add(tmp_path, align=MODEL), scores(tmp_path)
    low = {id for id, score in found.items() if score < LEAST_FIT}
    print(
        "swapped:", sorted(found[id] for id in swapped), "others:", sorted(found[id] for id in found.keys() - swapped)
    )
    assert len(found) == 102
    assert len(low & swapped.keys()) >= 9
    assert len(low - swapped.keys()) <= 2
    assert f"align_score under 0.1: {len(low)}" in str(summary)
    assert {sample.id for sample in shardwriter.open(tmp_path) if not sample["alignment"].words} == low
    shardwriter.remove(tmp_path, where=f"align_score < {LEAST_FIT}")
    assert scores(tmp_path).keys() == found.keys() - low


def utterances(count, prefix="u"):
    """Each has its own sound and text, but the third has no text."""
    texts = [None if n == 2 else f"word {'abcdefghij'[n % 10]}" for n in range(count)]
    return [
        Utterance(f"{prefix}{n}", audio_bytes(sweep(1 + n / 9, 99 + 9 * n)), texts[n], f"s{n}") for n in range(count)
    ]


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    return save_seeded_ctc(tmp_path_factory.mktemp("ctc"))


@pytest.fixture(scope="module")
def unaligned(tmp_path_factory):
    out = tmp_path_factory.mktemp("unaligned")
    assert shardwriter.pack(utterances(16), out, codec=None, shard_size="150kB", jobs=1).shards > 3
    return out


@pytest.fixture(scope="module")
def alone(unaligned, seeded, tmp_path_factory):
    out = shutil.copytree(unaligned, tmp_path_factory.mktemp("alone") / "out")
    assert shardwriter.add(out, align=seeded, jobs=1).without == {"no text": 1}
    return out


@pytest.fixture
def out(unaligned, tmp_path):
    return shutil.copytree(unaligned, tmp_path / "out")


def columns(url):
    return {path: digest for path, digest in contents(url).items() if path.startswith(("columns/", "catalog/"))}


def assert_own_scores(url, seeded):
    listen = Aligner.named(seeded).load("cpu")
    for sample in shardwriter.open(url):
        (result,) = listen([sample.wave], [sample.text])
        assert sample.metadata.get("align_score") == (result.score and pytest.approx(result.score, abs=0.01))
        assert sample.text is None or sample["alignment"].words[-1].label == sample.text.split()[-1]


def test_each_sample_gets_its_own_result_and_appended_ones_do_too(alone, seeded, tmp_path):
    out = shutil.copytree(alone, tmp_path / "out")
    assert "alignment to 3 samples" in str(shardwriter.pack(utterances(4, "new"), out, append=True, jobs=1))
    assert np.ptp([score for score in scores(out).values() if score]) > 0.05
    assert_own_scores(out, seeded)


def test_a_model_whose_folder_has_moved_completes_its_column(out, seeded, tmp_path):
    shardwriter.add(out, align=shutil.copytree(seeded, tmp_path / "gone"), jobs=1)
    shutil.rmtree(tmp_path / "gone")
    assert "lack alignment until" in str(shardwriter.pack(utterances(2, "new"), out, append=True, jobs=1))
    assert shardwriter.add(out, align=seeded, jobs=1).samples == 2
    assert_own_scores(out, seeded)


def test_a_stopped_job_resumes_and_parts_give_the_same(alone, out, unaligned, seeded, tmp_path):
    stop_after_shards(2, lambda: shardwriter.add(out, align=seeded, jobs=1))
    assert len(finished_shards(out)) == 2
    assert "kept from an earlier run: 2" in str(shardwriter.add(out, align=seeded, jobs=1))
    parted = shutil.copytree(unaligned, tmp_path / "parted")
    for part in ("0/2", "1/2"):
        shardwriter.add(parted, align=seeded, jobs=1, part=part)
    shardwriter.commit(parted)
    assert columns(out) == columns(parted) == columns(alone)


@pytest.mark.parametrize("copy", [shutil.copytree, partial(shardwriter.pack, jobs=1)])
def test_a_corrected_text_loses_its_alignment_and_score_until_it_is_aligned_again(alone, seeded, tmp_path, copy):
    copy(alone, out := tmp_path / "out")
    shardwriter.update(out, [{"id": "u5", "text": "quite other"}, {"id": "u2", "text": "at last"}], jobs=1)
    assert scores(out) == scores(alone) | {"u5": None}
    assert shardwriter.add(out, align=seeded, jobs=1).samples == 2
    assert_own_scores(out, seeded)


def test_a_listing_that_is_handed_back_again_restores_no_score(alone, tmp_path):
    out, listed = shutil.copytree(alone, tmp_path / "out"), [{"id": "u5", "text": "other", "align_score": 0.9}]
    for _ in range(2):
        assert "no update can change them: align_score" in str(shardwriter.update(out, listed, jobs=1))
    assert scores(out)["u5"] is None


def test_another_model_needs_a_name_and_gets_a_score_of_its_own(alone, tmp_path):
    out, other = shutil.copytree(alone, tmp_path / "out"), save_seeded_ctc(tmp_path / "other", seed=1)
    with pytest.raises(UsageError, match="made another way"):
        shardwriter.add(out, align=other, jobs=1)
    shardwriter.add(out, align=other, name="second", jobs=1)
    assert scores(out) == scores(alone) != scores(out, "second_align_score")
    shardwriter.pack(out, tmp_path / "copy", jobs=1)
    assert scores(tmp_path / "copy", "second_align_score") == scores(out, "second_align_score")


@pytest.mark.parametrize("append", [False, True])
def test_two_models_scores_are_not_merged_but_can_be_left_behind(alone, seeded, tmp_path, append):
    shardwriter.pack(utterances(2, "v"), theirs := tmp_path / "theirs", codec=None, jobs=1)
    shardwriter.add(theirs, align=save_seeded_ctc(tmp_path / "other", seed=1), jobs=1)
    out = shutil.copytree(alone, tmp_path / "out") if append else tmp_path / "out"
    inputs, options = [theirs] if append else [alone, theirs], {"append": append, "shared_names": "same", "jobs": 1}
    with pytest.raises(UsageError, match=r"can't be joined.*--column alignment="):
        shardwriter.pack(inputs, out, **options)
    bare = shardwriter.ReadOptions(columns={"alignment": ""})
    shardwriter.pack([shardwriter.open_corpus(one, options=bare) for one in inputs], out, **options)
    if not append:
        assert set(scores(out).values()) == {None}
        shardwriter.add(out, align=seeded, jobs=1)
    assert_own_scores(out, seeded)


@pytest.mark.parametrize("append", [False, True])
def test_a_score_still_follows_its_text_after_a_merge_with_textgrids(alone, seeded, tmp_path, append):
    timed = replace(utterances(1, "v")[0], alignment=shardwriter.Alignment([shardwriter.Interval(0, 1, "word")], []))
    shardwriter.pack([timed], theirs := tmp_path / "theirs", codec=None, jobs=1)
    out = theirs if append else tmp_path / "out"
    shardwriter.pack([alone] if append else [theirs, alone], out, append=append, shared_names="same", jobs=1)
    shardwriter.update(out, [{"id": "u5", "text": "quite other"}], jobs=1)
    assert scores(out) == scores(alone) | {"u5": None, "v0": None}
    assert shardwriter.add(out, align=seeded, jobs=1).samples == 1


@pytest.mark.soak
@pytest.mark.parametrize("gpus", [1, 2])
def test_every_gpu_takes_a_share(alone, out, seeded, tmp_path, gpus):
    with stand_in_gpus(gpus, tmp_path / "calls"):
        shardwriter.add(out, align=seeded, jobs=2)
    assert sorted(call["device"] for call in calls(tmp_path / "calls")) == [f"cuda:{n}" for n in range(gpus)]
    assert columns(out) == columns(alone)


@pytest.mark.soak
def test_dask_gives_the_same(alone, out, seeded):
    settings = {"host": "127.0.0.1", "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster, set_as_default=False) as client:
        shardwriter.add(out, align=seeded, dask=client, jobs=1)
    assert columns(out) == columns(alone)


@pytest.mark.gpu
def test_a_gpu_gives_what_a_cpu_gives(out, seeded):
    shardwriter.add(out, align=seeded, device="cuda")
    assert_own_scores(out, seeded)
