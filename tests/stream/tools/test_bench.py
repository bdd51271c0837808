import json

import pytest

from stream.pipeline.stats import STAGES
from stream.tools.bench import bench_report, diagnose, format_bench
from tests.support.commands import run

IDLE = dict.fromkeys(STAGES, 0.0)


def test_the_command_reports_each_stage(spoken_dataset, tmp_path):
    (tmp_path / "run.toml").write_text(
        f'data = "{spoken_dataset}"\nbatch_size = 2\n[recipe]\nname = "codec_lm"\nstretch_prob = 1.0\n'
    )
    report = json.loads(run("shardstream", "bench", tmp_path / "run.toml", "--seconds=0.2", "--json").stdout)
    assert list(report["stage_ms"]) == list(STAGES)
    assert all(report["stage_ms"][stage] > 0 for stage in ("read", "decode", "stretch", "encode"))
    assert report["samples_per_second"] == pytest.approx(2 * report["batches_per_second"])
    assert f"bottleneck   {report['bottleneck']}\nchange       {report['advice'][0]}" in format_bench(report)


def test_it_runs_on_through_short_epochs(small):
    report = bench_report({"data": small, "max_frames": 10**6, "device": "cpu"}, 0.1, 0.01)
    assert report["samples_per_second"] == pytest.approx(120 * report["batches_per_second"])
    assert 0 < report["wait_share"] < 1


@pytest.mark.parametrize(
    ("stages", "wait", "workers", "remote", "on_gpu", "bottleneck", "advice"),
    [
        ({"decode": 0.3}, 0.001, 4, False, False, None, "keeps up"),
        ({"decode": 0.3}, 0.3, 0, False, False, "decode", "Raise num_workers to 4"),
        ({"encode": 2.0, "download": 0.1}, 0.5, 4, True, False, "encode", "device='cuda'"),
        ({"encode": 2.0, "download": 0.2}, 0.2, 16, True, False, "download", "keep_cache"),
        ({"read": 0.5}, 0.5, 0, True, False, "read", "cache_size"),
        ({"encode": 0.001, "decode": 0.01}, 0.1, 4, False, True, "encode", "Lower stretch_prob"),
        ({"collate": 0.001}, 0.01, 4, False, False, "handover", "Try num_workers=0"),
        ({"collate": 0.04}, 0.012, 8, False, False, "handover", "Raise the budget"),
    ],
)
def test_the_bottleneck_and_the_way_out(stages, wait, workers, remote, on_gpu, bottleneck, advice, monkeypatch):
    monkeypatch.setattr("stream.tools.bench.cpu_count", lambda: 16)
    found, changes = diagnose(IDLE | stages, wait, 0.1, workers, remote, on_gpu, 0)
    assert found == bottleneck
    assert advice in " ".join(changes)


def test_workers_are_not_advised_where_they_would_be_advised_against():
    _, (advice,) = diagnose(IDLE | {"collate": 0.001}, 0.001, 0, 0, False, False, 0)
    assert "Keep num_workers=0" in advice


def test_waiting_between_epochs_is_blamed_on_no_stage_unless_that_is_slow(small):
    assert diagnose(IDLE | {"decode": 0.1}, 0.01, 0.1, 2, False, False, 0.009)[0] == "epoch start"
    assert diagnose(IDLE | {"decode": 1.0}, 0.4, 0.1, 2, False, False, 0.3)[0] == "decode"
    report = bench_report({"data": small, "max_frames": 10**6, "device": "cpu", "num_workers": 1}, 0.1, 0.5)
    assert report["bottleneck"] in ("epoch start", None)
