import os
from types import SimpleNamespace

import numpy as np
import pytest
import soxr

from shardwriter import ModelError
from shardwriter.listening.dnsmos import WINDOW, Dnsmos
from tests.support.commands import run

RATE = 16_000


@pytest.fixture(scope="module")
def talk(speech):
    return soxr.resample(np.concatenate(speech), 24_000, RATE).clip(-1, 1)


def rate(*waves):
    return Dnsmos().load("cpu")(list(waves), [None] * len(waves))


@pytest.mark.soak
def test_the_scores_are_microsofts(talk):
    from speechmos import dnsmos

    noisy = talk[:WINDOW] + np.random.default_rng(0).normal(0, talk.std() / 2, WINDOW).astype(np.float32)
    # Up to the last, the package hears one window too.
    waves = [talk[: 5 * RATE], noisy.clip(-1, 1), talk[:40_000], talk[: 13 * RATE]]
    for wave, ours, tolerance in zip(waves, rate(*waves), [1e-4, 1e-4, 1e-4, 0.3], strict=True):
        theirs = dnsmos.run(wave, RATE)
        assert ours == pytest.approx([theirs[f"{name}_mos"] for name in ("ovrl", "sig", "bak")], abs=tolerance)


@pytest.mark.soak
def test_noise_late_in_a_long_clip_is_heard(talk):
    clean = talk[: 25 * RATE]
    noisy = clean.copy()
    noisy[17 * RATE :] += np.random.default_rng(0).normal(0, talk.std() * 2, 8 * RATE)
    before, after = rate(clean, noisy)
    assert after.dnsmos_background < before.dnsmos_background - 0.4


def test_silence_gets_the_lowest_score_and_a_click_a_finite_one():
    silence, nothing, click = rate(np.zeros(RATE, "f"), np.zeros(0, "f"), np.array([0.5, -0.5, 0], "f"))
    assert silence == nothing == (1, 1, 1)
    assert 0.5 < click.dnsmos < 2.5


def test_a_gpu_gets_windows_in_batches_and_each_wave_its_own(monkeypatch):
    sizes, asked = [], []

    def outputs(_, inputs):
        sizes.append(len(inputs["input_1"]))
        return [inputs["input_1"].max(axis=1, keepdims=True).repeat(3, axis=1)]

    def session(weights, options, providers):
        asked.append(providers[0])
        return SimpleNamespace(run=outputs, get_providers=lambda: ["CUDAExecutionProvider"])

    monkeypatch.setattr("onnxruntime.InferenceSession", session)
    waves = [np.resize(np.float32([0, 1 + n / 4]), (n % 3) * WINDOW + 100) for n in range(12)]
    on_gpu = Dnsmos().load("cuda:1")(waves, [None] * 12)
    assert (asked, sizes) == ([("CUDAExecutionProvider", {"device_id": 1})], [16, 8])
    assert on_gpu == rate(*waves) == sorted(set(on_gpu))


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_gpu_that_onnxruntime_cannot_use_is_an_error():
    with pytest.raises(ModelError, match="can't use cuda:99"):
        Dnsmos().load("cuda:99")


def test_telemetry_is_stopped_before_onnxruntime_is_imported():
    """The import itself is cut short, so the library never runs without the variable."""
    program = """
import os, sys
from shardwriter.listening.dnsmos import Dnsmos
def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
assert "onnxruntime" not in sys.modules
sys.addaudithook(watch)
del os.environ["ORT_DISABLE_TELEMETRY"]
Dnsmos().load("cpu")
"""
    assert run("python", "-c", program, env=dict(os.environ)).stdout == "1\n"
