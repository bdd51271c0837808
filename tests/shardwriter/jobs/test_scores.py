import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr
from distributed import Client, LocalCluster

import shardwriter
from shardwriter import UsageError, Utterance
from shardwriter.listening.dnsmos import Dnsmos
from stream import Waveform
from tests.support.batches import ids, loader
from tests.support.commands import error_line, run
from tests.support.datasets import coded, coded_corpus, pack_coded
from tests.support.gpus import stand_in_gpus
from tests.support.jobs import contents, stop_after_shards
from tests.support.recognisers import WHISPER
from tests.support.servers import get, serving
from tests.support.speech import audio_bytes

RATE = 16_000
LEVELS = {"loudness", "peak", "clipped_share", "bandwidth", "leading_silence", "trailing_silence"}
PACE = "phonemes_per_second"


@pytest.fixture(scope="module")
def utterances(spoken):
    """One sentence, with a fault in each copy but the first."""
    wave, rate = soundfile.read(spoken / "ben/0.wav", dtype="float32")
    wave, text = 0.7 * soxr.resample(wave, rate, RATE), (spoken / "ben/0.txt").read_text().strip()
    waves = {
        "sound": wave,
        "quiet": wave / 50,
        "clipped": (wave * 8).clip(-1, 1),
        "telephone": soxr.resample(soxr.resample(wave, RATE, 8000), 8000, RATE),
        "late": np.pad(wave, (2 * RATE, 0)),
        "silent": 0 * wave,
    }
    return [Utterance(id, audio_bytes(one), text, id) for id, one in waves.items()]


def pack(utterances, out, **options):
    shardwriter.pack(utterances, out, **{"codec": None, "shard_size": 1, "jobs": 1} | options)
    return out


def add(url, score="levels", **options):
    return shardwriter.add(url, score=score, **{"jobs": 1} | options)


def metadata(url):
    return {sample.id: sample.metadata for sample in shardwriter.open(url)}


@pytest.fixture(scope="module")
def packed(utterances, tmp_path_factory):
    return pack(utterances, tmp_path_factory.mktemp("packed"))


@pytest.fixture
def dataset(packed, tmp_path):
    return shutil.copytree(packed, tmp_path / "dataset")


@pytest.mark.soak
def test_a_loader_the_page_and_remove_find_each_fault(dataset):
    assert "Added the column levels to 6 samples" in run("shardwriter", "add", dataset, "--score", "levels").stdout
    assert shardwriter.verify(dataset).ok
    faults = {
        "loudness < -40": {"quiet", "silent"},
        "clipped_share > 0.01": {"clipped"},
        "bandwidth < 5000": {"telephone", "silent"},
        "leading_silence > 1": {"late", "silent"},
        f"not 8 < {PACE} < 20": {"silent"},
    }
    with serving(dataset) as server:
        for where, expected in faults.items():
            assert set(ids(loader(dataset, Waveform(sample_rate=RATE), where=where))) == expected
            found = get(server.url, "/api/datasets/0/samples?where=" + where.replace(" ", "+")).json()
            assert {sample["id"] for sample in found["samples"]} == expected
    shardwriter.remove(dataset, where=" or ".join(faults))
    (sample,) = shardwriter.open(dataset)
    assert (sample.id, sample.metadata.keys()) == ("sound", LEVELS | {PACE})
    assert sample.levels == sample.metadata


def test_phonemes_a_second_follow_a_corrected_or_a_first_text(utterances, tmp_path):
    given = [utterances[0], replace(utterances[1], text=None), utterances[2]]
    add(url := pack(given, tmp_path))
    before = metadata(url)
    assert PACE not in before["quiet"]
    twice = f"{given[0].text} {given[0].text}"
    shardwriter.update(url, [{"id": "sound", "text": twice}, {"id": "quiet", "text": given[0].text}], jobs=1)
    after = metadata(url)
    assert after["sound"] == before["sound"] | {PACE: pytest.approx(2 * before["sound"][PACE], rel=1e-3)}
    assert after["quiet"] == before["quiet"] | {PACE: pytest.approx(before["sound"][PACE], rel=0.02)}
    assert after["clipped"] == before["clipped"]
    shardwriter.update(url, [{"id": "sound", "text": "Привет всем"}], jobs=1)
    assert (shardwriter.open(url)["sound"].phonemes, metadata(url)["sound"].keys()) == (None, LEVELS)
    assert shardwriter.verify(url).ok


@pytest.mark.soak
def test_phonemes_a_second_come_with_a_models_texts(utterances, tmp_path):
    add(url := pack([replace(utterances[0], text=None)], tmp_path / "dataset"))
    assert PACE not in metadata(url)["sound"]
    shardwriter.add(url, transcribe=WHISPER, jobs=1)
    assert ids(loader(url, Waveform(sample_rate=RATE), where=f"8 < {PACE} < 20")) == ["sound"]


def test_a_dataset_without_phonemes_gets_the_other_measures(utterances, tmp_path):
    with pytest.warns(UserWarning, match="no phonemes_per_second"):
        add(url := pack(utterances[:1], tmp_path, phonemizer=None))
    assert metadata(url)["sound"].keys() == LEVELS


def test_a_corpus_keeps_its_own_metadata_of_the_same_name(utterances, tmp_path):
    given = [replace(one, metadata={"loudness": "high", "dnsmos": 3.5}) for one in utterances]
    url = pack(given[:2], tmp_path)
    assert "--name own, which stores own_dnsmos" in error_line("shardwriter", "add", url, "--score", "dnsmos", status=2)
    with pytest.raises(UsageError, match="already has metadata named loudness"):
        add(url)
    add(url, name="my-own")
    pack(given[2:], url, append=True)
    assert all(one["loudness"] == "high" for one in metadata(url).values())
    assert ids(loader(url, Waveform(sample_rate=RATE), where="my_own_clipped_share > 0.01")) == ["clipped"]


def test_an_append_measures_the_new_samples_whatever_their_corpus_says(utterances, dataset, tmp_path):
    add(dataset)
    add(url := pack(utterances[:2], tmp_path / "grown"))
    pack([replace(one, metadata={"peak": 7}) for one in utterances[2:]], url, append=True)
    assert metadata(url) == metadata(dataset)


def test_a_copy_keeps_the_measures_only_while_they_are_true(dataset, tmp_path):
    add(dataset)
    assert metadata(pack(dataset, tmp_path / "same")) == metadata(dataset)
    assert not any(metadata(pack(dataset, tmp_path / "louder", loudness=-20)).values())


def test_samples_without_audio_are_counted(utterances, tmp_path):
    with pytest.raises(UsageError, match="has no audio to compute levels from"):
        add(pack_coded(coded_corpus(2, 1), tmp_path / "codes"))
    mixed = [coded("codes", 1), replace(coded("both", 1), audio=audio_bytes(np.zeros(RATE, "f")))]
    summary = add(url := pack_coded(mixed, tmp_path / "mixed"), "dnsmos")
    assert (summary.samples, summary.without) == (1, {"no audio": 1})
    assert metadata(url) == {"codes": {}, "both": {"dnsmos": 1, "dnsmos_signal": 1, "dnsmos_background": 1}}
    with pytest.raises(UsageError, match="Use dnsmos or levels"):
        add(url, "utmos")


@pytest.mark.soak
@pytest.mark.parametrize("score", ["levels", "dnsmos"])
def test_resumed_in_parts_and_on_dask_it_writes_the_same_bytes(score, utterances, tmp_path):
    whole = pack(utterances[:3], tmp_path / "whole")
    resumed, parts, dask = (shutil.copytree(whole, tmp_path / name) for name in ("resumed", "parts", "dask"))
    add(whole, score)
    stop_after_shards(2, lambda: add(resumed, score))
    assert "Shards kept from an earlier run: 2" in add(resumed, score).notes
    for part in ("1/2", "0/2"):
        add(parts, score, part=part)
    run("shardwriter", "commit", parts)
    settings = {"host": "127.0.0.1", "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(n_workers=1, **settings) as cluster, Client(cluster, set_as_default=False) as client:
        add(dask, score, dask=client)
    assert contents(whole) == contents(resumed) == contents(parts) == contents(dask)


@pytest.mark.soak
def test_dnsmos_hears_any_sample_rate_at_an_append_and_outlasts_a_correction(speech, tmp_path):
    clean = np.asarray(speech[0])[: 4 * 24_000]
    noisy = clean + np.random.default_rng(0).normal(0, clean.std(), len(clean)).astype(np.float32)
    given = [
        Utterance(id, audio_bytes(wave / 2, 24_000), "Yes.", id) for id, wave in (("clean", clean), ("noisy", noisy))
    ]
    add(url := pack(given[:1], tmp_path), "dnsmos")
    pack(given[1:], url, append=True)
    shardwriter.update(url, [{"id": "clean", "text": "No."}], jobs=1)
    (expected,) = Dnsmos().load("cpu")([soxr.resample(clean / 2, 24_000, RATE)], [None])
    assert metadata(url)["clean"] == pytest.approx(expected._asdict(), abs=0.02)
    assert ids(loader(url, Waveform(sample_rate=RATE), where="dnsmos_background < 2.2")) == ["noisy"]


def test_without_onnxruntimes_gpu_build_the_cpus_do_the_work(utterances, tmp_path, monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    url = pack(utterances[:1], tmp_path / "dataset")
    with stand_in_gpus(2, tmp_path / "log"), pytest.warns(UserWarning, match="onnxruntime-gpu"):
        summary = add(url, "dnsmos")
    assert (summary.samples, summary.notes) == (1, [])
