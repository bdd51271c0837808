import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage, stats

import shardwriter
import stream
from shardwriter.audio.decode import decode_audio
from shardwriter.audio.resample import resample
from shardwriter.format.members import decode_array
from stream import FastPitch, Source, Tacotron, UsageError
from stream.pipeline.builder import Builder
from stream.pipeline.steps import windows
from stream.plan.position import Position
from stream.recipes.fast_pitch.prior import attention_priors
from tests.shardwriter.audio.test_mel import librosa_mel
from tests.support.batches import assert_same_batches, ids, loader
from tests.support.datasets import members
from tests.support.speech import audio_bytes, tone
from tests.support.sung import loudest_hertz, pack_sung, pitch, sung, sung_corpus, sung_dataset

HERTZ = {"pitch_mean": 0, "pitch_std": 1}


@pytest.fixture
def data(request):
    return sung_dataset(request.getfixturevalue)


@pytest.fixture(scope="module")
def corpus():
    return {one.id: one for one in sung_corpus()}


def scipy_prior(frames, tokens):
    rows, columns = 100 * max(1, round((frames + 1) / 100)), 20 * max(1, round((tokens + 1) / 20))
    table = np.array([stats.betabinom(rows, j, columns + 1 - j).pmf(range(rows)) for j in range(1, columns + 1)]).T
    return ndimage.zoom(table, (frames / rows, tokens / columns), order=1, mode="nearest")


def prior(frames, tokens):
    return attention_priors([frames], [tokens], (frames, tokens), (100, 20), torch.device("cpu"))[0]


def test_the_priors_check_values():
    values = prior(430, 57)[[0, 215, 429], [0, 28, 56]]
    assert values.tolist() == pytest.approx([0.130435, 0.0143467, 0.113669], rel=1e-5)


@pytest.mark.parametrize("size", [(430, 57), (149, 29), (249, 49), (1, 1), (3, 40), (2583, 131)])
def test_the_prior_is_scipys(size):
    np.testing.assert_allclose(prior(*size), scipy_prior(*size), rtol=0, atol=1e-5)


def test_each_row_of_a_tacotron_batch_is_one_sample(data, corpus):
    halves = [Source(data, where="speaker == 'amy'", type=7), Source(data, where="speaker != 'amy'", type=9)]
    batches = loader(halves, Tacotron(mel_pad=-11.5, stretch_prob=0.5), max_frames=900, pad_to_multiple=4)
    for batch in batches:
        assert batch.keys() - {"ids", "source", "repeated", "type", "global_frames", "epoch", "step"} == {
            *("text", "text_lengths", "mel", "mel_lengths", "gate", "speaker", "speed")
        }
        assert batch["text_lengths"].tolist() == sorted(batch["text_lengths"].tolist(), reverse=True)
        assert batch["mel"].shape[2] == -(-batch["mel_lengths"].max() // 4) * 4
        for n, one in enumerate(map(corpus.get, batch["ids"])):
            wave = shardwriter.time_stretch(
                resample(*decode_audio(one.audio), 22_050), 22_050, batch["speed"][n].item()
            )
            frames, padding = len(wave) // 256, batch["text"].shape[1] - len(one.phonemes)
            assert batch["text"][n].tolist() == [batches.vocab[symbol] for symbol in one.phonemes] + [0] * padding
            assert batch["mel_lengths"][n] == frames
            np.testing.assert_allclose(batch["mel"][n, :, :frames], librosa_mel(wave), rtol=0, atol=1e-3)
            assert (batch["mel"][n, :, frames:] == -11.5).all()
            assert batch["gate"][n].tolist() == [0] * (frames - 1) + [1] * (batch["mel"].shape[2] - frames + 1)
            expected = {"amy": (0, 0, 7), "max": (1, 1, 9), "zoe": (2, 1, 9)}[one.speaker]
            assert tuple(batch[key][n] for key in ("speaker", "source", "type")) == expected


def test_a_repeat_stays_marked_through_the_sort(data):
    run = loader(data, Tacotron(), batch_size=12).batch_source.run
    job = next(windows(run, Position(), 0)).job(0)
    job.common["repeated"][:3] = True
    batch = Builder(run, None, None, finishes=True).build(job).batch
    assert batch["ids"] != job.common["ids"]
    assert set(np.array(batch["ids"])[batch["repeated"]]) == set(job.common["ids"][:3])


@pytest.mark.parametrize("remove_silence", [False, True])
def test_pitch_energy_and_prior_stay_in_step_with_the_mel(data, remove_silence):
    recipe = FastPitch(stretch_prob=0.7, stretch=0.3, remove_silence=remove_silence, mel_pad=-5, **HERTZ)
    agreeing = []
    for batch in loader(data, recipe, max_frames=900):
        assert batch["pitch"].shape == (len(batch["ids"]), 1, batch["mel_lengths"].max())
        for n, (frames, tokens) in enumerate(zip(batch["mel_lengths"], batch["text_lengths"], strict=True)):
            mel, hertz = batch["mel"][n, :, :frames].numpy(), batch["pitch"][n, 0, :frames].numpy()
            agreeing += (np.abs(loudest_hertz(mel) - hertz) < 50)[hertz > 0].tolist()
            np.testing.assert_allclose(batch["energy"][n, :frames], np.linalg.norm(mel, axis=0), rtol=1e-5)
            assert torch.equal(batch["attn_prior"][n, :frames, :tokens], prior(int(frames), int(tokens)))
            padding = (batch["pitch"][n, 0], batch["energy"][n], batch["attn_prior"][n])
            assert not any(values[frames:].any() for values in padding)
            assert not batch["attn_prior"][n, :, tokens:].any()
    assert np.mean(agreeing) > 0.93


def test_silence_goes_but_for_the_trailing_run(data):
    options = {"max_frames": 900, "pad_to_multiple": 8}
    whole, cut = (loader(data, FastPitch(remove_silence=on, mel_pad=-3), **options) for on in (False, True))
    for before, after in zip(whole, cut, strict=True):
        assert after["mel"].shape[2] == -(-after["mel_lengths"].max() // 8) * 8
        for n, frames in enumerate(before["mel_lengths"]):
            kept = before["mel"][n, :, :frames].mean(0) > -10
            assert not kept[-1]
            kept[kept.nonzero().max() :] = True
            assert after["mel_lengths"][n] == kept.sum() < frames
            for key, pad in (("mel", -3), ("pitch", 0), ("energy", 0)):
                torch.testing.assert_close(after[key][n, ..., : kept.sum()], before[key][n, ..., :frames][..., kept])
                assert (after[key][n, ..., kept.sum() :] == pad).all()


def test_a_clip_that_is_all_silence_keeps_its_frames(data):
    for batch, plain in zip(
        loader(data, Tacotron(remove_silence=True, silence_threshold=99)), loader(data, Tacotron()), strict=True
    ):
        assert_same_batches([batch], [plain])


def test_pyin_pitch_is_normalised_by_the_stored_statistics(tmp_path):
    out = pack_sung([sung(f"u{n}") for n in range(3)], tmp_path / "out")
    with pytest.raises(UsageError, match=f"`shardwriter add {out} --feature pitch`"):
        loader(out, FastPitch())
    shardwriter.add(out, feature="pitch", jobs=1)
    stored = {id: decode_array(data) for id, data in members(out, "pitch.npy", "columns/pitch").items()}
    column = json.loads((out / "dataset.json").read_text())["columns"]["pitch"]
    for recipe, mean in ((FastPitch(), column["mean"]), (FastPitch(pitch_mean=100), 100)):
        (batch,) = loader(out, recipe)
        for id, row, frames in zip(batch["ids"], batch["pitch"], batch["mel_lengths"], strict=True):
            hertz = stored[id][:frames]
            np.testing.assert_allclose(row[0, :frames], (hertz > 0) * (hertz - mean) / column["std"], atol=1e-5)


def test_imported_pitch_gets_its_statistics_and_is_padded(data, tmp_path):
    voiced = np.concatenate([decode_array(one) for one in members(data, "pitch.npy", "columns/pitch").values()])
    voiced = voiced[voiced > 0].astype(float)
    assert_same_batches(
        loader(data, FastPitch()), loader(data, FastPitch(pitch_mean=voiced.mean(), pitch_std=voiced.std()))
    )
    out = pack_sung([sung("u")], tmp_path / "out")
    shardwriter.add(out, feature=lambda *_: [np.nan, 200, -1, 200], frame_rate=22_050 / 256, name="f0", jobs=1)
    shardwriter.add(out, feature=lambda *audio: [pitch(*audio)] * 2, frame_rate=100, name="two", jobs=1)
    with pytest.raises(UsageError, match="all alike"):
        loader(out, FastPitch(pitch_column="f0"))
    (batch,) = loader(out, FastPitch(pitch_column="f0", **HERTZ))
    assert batch["pitch"][0, 0].tolist() == [0, 200, 0, 200] + [0] * (batch["mel_lengths"][0] - 4)
    with pytest.raises(UsageError, match="one value a frame"):
        list(loader(out, FastPitch(pitch_column="two")))


def test_speaker_ids_span_the_sources_and_ignore_filters(data, corpus, tmp_path):
    other = pack_sung([sung("b", "bea"), sung("nameless")], tmp_path / "out")
    names = {id: one.speaker for id, one in corpus.items()} | {"b": "bea", "nameless": ""}

    def table(recipe, **options):
        batches = loader([data, other], recipe, **options)
        return {
            names[id]: n for batch in batches for id, n in zip(batch["ids"], batch["speaker"].tolist(), strict=True)
        }

    assert table(Tacotron()) == stream.speaker_ids([data, other]) == {"amy": 0, "bea": 1, "max": 2, "zoe": 3, "": 4}
    assert table(Tacotron(), exclude_speakers=["amy"])["zoe"] == 3
    own = Tacotron(speakers=["zoe", "", "bea", "max"])
    assert table(own, exclude_speakers=["amy"]) == {"zoe": 0, "": 1, "bea": 2, "max": 3}
    with pytest.raises(UsageError, match=r"speakers lacks 1 of the names in .*'amy'"):
        table(own)


def test_what_a_limit_rules_out_is_counted(tmp_path):
    utterances = [
        replace(sung("kept"), phonemes=["a"]),
        replace(sung("wordy"), phonemes=["a"] * 6),
        replace(sung("long", word_count=9), phonemes=["a"]),
        shardwriter.Utterance("mute", sung("mute").audio),
        shardwriter.Utterance("click", audio_bytes(tone(0.017)), phonemes=["a"]),
    ]
    batches = loader(pack_sung(utterances, tmp_path / "out"), Tacotron(max_phonemes=5, seconds=(0, 3)))
    assert ids(batches) == ["kept"]
    reasons = {key.removeprefix("skipped/"): n for key, n in batches.stats().items() if key.startswith("skipped/")}
    assert reasons == {"no_phonemes": 1, "too_short": 1, "too_long": 1, "too_many_phonemes": 1}


def test_a_pinned_vocabulary_must_cover_the_data_and_spare_the_pad(data):
    with pytest.raises(UsageError, match="text_pad=0 is also the id of the phoneme 'a'"):
        loader(data, Tacotron(), vocab=list("abcde"))
    with pytest.raises(UsageError, match="lacks 1 of the data's symbols: e"):
        loader(data, Tacotron(), vocab=list("_abcd"))
    batches = loader(data, Tacotron(text_unknown=9), vocab=list("_abcd"))
    assert sum(int((batch["text"] == 9).sum()) for batch in batches) == batches.stats()["unknown_symbols"] > 0


def test_without_a_gpu_the_workers_compute_the_mels(data, monkeypatch):
    calls = []
    compute = stream.recipes.mels.log_mel
    monkeypatch.setattr("stream.recipes.mels.log_mel", lambda *given: calls.append(1) or compute(*given))
    in_workers = list(loader(data, Tacotron(), num_workers=1, multiprocessing_context="fork"))
    assert not calls
    assert_same_batches(loader(data, Tacotron()), in_workers)
    assert calls


@pytest.mark.gpu
@pytest.mark.parametrize("remove_silence", [False, True])
def test_a_gpu_gives_the_cpus_batches(data, remove_silence):
    recipe = FastPitch(remove_silence=remove_silence, stretch_prob=0.5)
    for ours, theirs in zip(loader(data, recipe, device="cuda"), loader(data, recipe), strict=True):
        assert ours["ids"] == theirs["ids"]
        for key in ("text", "mel", "mel_lengths", "pitch", "energy", "attn_prior", "speaker", "source"):
            torch.testing.assert_close(ours[key], theirs[key].cuda(), rtol=1e-4, atol=1e-3)
