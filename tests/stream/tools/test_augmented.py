"""`plan`, `peek`, `bench` and `stats()` on runs with transforms."""

import re
import shutil
import time
from dataclasses import dataclass

import numpy as np
import pytest
import soundfile
import torch

import stream
from stream import CodecLM, FastPitch, Gain, Noise, PairedVoice, Reverb, Waveform
from stream.run.options import Options, as_sources
from stream.run.run import Run
from stream.tools.bench import bench_report, format_bench
from stream.tools.peek import describe_batch, rebuild, write_wavs
from stream.tools.plan_report import format_report, plan_report
from tests.stream.cases import all_cases
from tests.support.batches import loader
from tests.support.commands import run
from tests.support.hums import assert_hums, hums
from tests.support.proxy import file_server
from tests.support.speech import library_encodec


@pytest.fixture
def noise(request):
    return hums(request.getfixturevalue)


def opened(data, recipe, **options):
    return Run(as_sources(data), recipe, Options(**options), 1)


def peeked(data, recipe, **options):
    return next(rebuild(opened(data, recipe, **options), 0, 0, range(1), torch.device("cpu")))


def sounds(paths):
    return {path.stem.split("-", 2)[2]: soundfile.read(path, dtype="float32") for path in paths}


@pytest.mark.soak
def test_plan_counts_the_bytes_that_the_stores_are_asked_for(spoken_dataset, noise, tmp_path):
    for name, source in (("speech", spoken_dataset), ("noise", noise), ("rooms", noise)):
        shutil.copytree(source, tmp_path / name)
    with file_server(tmp_path, seen=(seen := [])) as url:
        augment = [Reverb(f"{url}/rooms", prob=0.1, where="id == 'hum <1500>'"), Noise(f"{url}/noise", prob=0.1)]
        arguments = {"data": f"{url}/speech", "recipe": CodecLM(augment=augment), "cache_dir": tmp_path / "cache"}
        report = plan_report(opened(**arguments), 0)
        assert not [path for path, _ in seen if path.endswith(".tar")]
        list(loader(**arguments))

    def sent(folder):
        ranges = (headers["Range"] for path, headers in seen if path.startswith(folder) and path.endswith(".tar"))
        return sum(int(last) + 1 - int(first) for first, last in (re.findall(r"\d+", one) for one in ranges))

    parts = {"audio": sent("/speech/shards"), "augment/reverb": sent("/rooms"), "augment/noise": sent("/noise")}
    assert all(parts.values())
    assert (report["bytes_of"], report["bytes_to_read"]) == (parts, sent("/"))
    assert f"{parts['augment/noise'] / 1e6:.1f} MB for augment/noise" in format_report(report)
    plain = plan_report(opened(spoken_dataset, CodecLM()), 0)
    assert plain["bytes_of"] == {"audio": 0}
    assert "of that" not in format_report(plain)


def test_peek_prints_the_draws_and_writes_the_noisy_crop(spoken_dataset, spoken, noise, tmp_path):
    (path := tmp_path / "run.toml").write_text(
        f'data = "{spoken_dataset}"\nbatch_size = 16\n[recipe]\nname = "waveform"\ncrop_seconds = 1\nclean_wav = true\n'
        f'augment = [{{ name = "noise", url = "{noise}" }}, {{ name = "gain", prob = 0.5, db = [-9, -3] }}]'
    )
    printed = run("shardstream", "peek", path, "--batches", 1, "--item", 10, "--wav", tmp_path / "wav").stdout
    batch = next(iter(stream.Loader.from_file(path, device="cpu")))
    items = dict(re.findall(r"^  (\d+): (.*(?:\n     .*)*)", printed, re.MULTILINE))
    assert list(items) == [*"01234567", "10"]
    for item, lines in items.items():
        assert ("augment/gain: db -" in lines) == batch["augment/gain/applied"][int(item)]
    heard, snr = sounds((tmp_path / "wav").iterdir()), float(re.search(r"snr ([\d.]+)", items["10"])[1])
    assert heard.keys() == {"audio", "batch", "clean"}
    np.testing.assert_allclose(heard["batch"][0], batch["wav"][10], atol=1e-4)
    clean, clip = soundfile.read(spoken / f"{batch['ids'][10]}.wav"), re.search("'(hum .*?)'", items["10"])[1]
    first = int(re.search(r"cropped from sample ([\d,]+)", items["10"])[1].replace(",", ""))
    assert_hums(heard["batch"], clean, clip, snr, first)


@pytest.mark.soak
def test_peek_writes_the_waves_that_the_codec_was_given(spoken_dataset, spoken, encodec_path, noise, tmp_path):
    recipe = CodecLM(prompt_prob=1, augment=[Noise(noise, snr=(15, 20))], prompt_augment=[Noise(noise, snr=(0, 5))])
    inspected, picks = peeked(spoken_dataset, recipe, batch_size=2)
    batch, drawn = inspected.batch, inspected.changes(1)
    heard = sounds(write_wavs(inspected, picks, 1, tmp_path))
    assert heard.keys() == {"audio", "changed", "codes", "prompt-changed", "prompt-codes"}
    for sound, id, key in (("changed", "ids", "augment"), ("prompt-changed", "prompt_ids", "prompt_augment")):
        own = drawn[f"{key}/noise"]
        assert_hums(heard[sound], soundfile.read(spoken / f"{batch[id][1]}.wav"), own["clip"], own["snr"])
    wave = torch.from_numpy(inspected.sounds(1)["changed"]()[0])
    with torch.no_grad():
        ((codes, _),) = library_encodec(encodec_path).encode(wave[None, None])
    in_batch = batch["y"][1, :, batch["y_sep_token_position"][1] : batch["y_lens"][1]]
    assert (in_batch == codes[0, : len(in_batch)]).float().mean() > 0.99


def test_a_sorted_batch_that_holds_a_sample_twice_gives_each_item_its_own_draws(request, tmp_path):
    (case,) = (case for case in all_cases() if case.name == "fast_pitch")
    data = case.data(request.getfixturevalue)
    inspected, picks = peeked(data, FastPitch(augment=[Gain((-20, 0))]), epoch_samples=100, batch_size=24)
    batch = inspected.batch
    assert len(set(batch["ids"])) < len(batch["ids"])
    assert batch["ids"] != inspected.trace.job.common["ids"]
    for item, db in enumerate(batch["augment/gain/db"].tolist()):
        assert inspected.changes(item) == {"augment/gain": {"db": db}}
    assert f"augment/gain: db {batch['augment/gain/db'][7]:.4g}\n" in describe_batch(inspected, 0)
    heard = sounds(write_wavs(inspected, picks, 7, tmp_path))
    assert 20 * np.log10(heard["changed"][0].std() / heard["audio"][0].std()) == pytest.approx(
        batch["augment/gain/db"][7].item(), abs=0.1
    )


@dataclass(frozen=True)
class Slow(stream.Transform):
    def apply(self, wave, item):
        time.perf_counter_ns.spent += 1000 * 10**9
        return wave


def test_stats_give_each_transform_its_items_and_its_time(spoken_dataset, noise, monkeypatch):
    def clock(real=time.perf_counter_ns):
        return real() + clock.spent

    clock.spent = 0
    monkeypatch.setattr(time, "perf_counter_ns", clock)
    monkeypatch.setattr("stream.pipeline.builder.perf_counter_ns", clock)
    recipe = Waveform(stretch_prob=0.2, augment=[Noise(noise, prob=0.5), Slow(prob=0.25), Gain(prob=0)])
    batches = loader(spoken_dataset, recipe, batch_size=8)
    before, epoch, stats = batches.stats(), list(batches), batches.stats()
    assert before.keys() == stats.keys()
    counts = {name: sum(int(one[f"augment/{name}/applied"].sum()) for one in epoch) for name in ("noise", "slow")}
    assert {key: value for key, value in stats.items() if key.endswith("/items")} == {
        f"augment/{name}/items": count for name, count in counts.items() if count
    }
    assert stats["augment/slow/seconds"] // 1000 == counts["slow"]
    assert stats["seconds/augment"] == stats["augment/noise/seconds"] + stats["augment/slow/seconds"]
    assert all(0 < stats[key] < 1000 for key in ("augment/noise/seconds", "seconds/stretch", "seconds/collate"))


def test_each_conditioning_clip_is_counted_and_printed(request):
    (case,) = (case for case in all_cases() if case.name == "paired_voice")
    recipe = PairedVoice(conditioning=True, num_conditioning=2, prompt_augment=[Gain(prob=0.5)])
    batches = loader(data := case.data(request.getfixturevalue), recipe, batch_size=8)
    batch = next(iter(batches))
    applied, printed = batch["prompt_augment/gain/applied"], describe_batch(peeked(data, recipe, batch_size=8)[0], 0)
    assert 0 < batches.stats()["prompt_augment/gain/items"] == applied.sum() < 16
    assert [printed.count(f"clip {n}/prompt_augment/gain: db") for n in range(2)] == applied.sum(0).tolist()


def test_bench_lists_the_transforms(spoken_dataset, noise):
    recipe = Waveform(augment=[Noise(noise), Gain()])
    report = bench_report({"data": spoken_dataset, "recipe": recipe, "device": "cpu", "batch_size": 4}, 0.1, 0)
    assert list(report["transform_ms"]) == ["augment/noise", "augment/gain"]
    assert report["stage_ms"]["augment"] == pytest.approx(sum(report["transform_ms"].values()))
    assert re.search(r"of augment +[\d.]+  augment/noise", format_bench(report))
