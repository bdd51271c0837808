"""The detector against Silero's own package, and the choice of cuts."""

import os
from itertools import pairwise

import numpy as np
import pytest
import torch

from shardwriter.common.telemetry import stop_telemetry
from shardwriter.listening.detector import Activity, detect_speech
from shardwriter.listening.pauses import choose_cuts
from tests.support.commands import run
from tests.support.sound import RATE, voice


def activity(*frames):
    """So many frames of pause, of speech, of pause and so on."""
    speech = np.repeat(np.arange(len(frames)) % 2, frames).astype(np.float32)
    return Activity(speech, np.ones_like(speech), 32 * len(speech))


def test_blocks_of_any_size_get_the_probabilities_that_silero_gives_the_whole(spoken):
    threads = torch.get_num_threads()
    stop_telemetry()
    from silero_vad import load_silero_vad

    torch.set_num_threads(threads)
    wave = np.concatenate([voice(spoken, f"ada/{n}") for n in range(8)])
    expected = load_silero_vad(sequence=True).audio_forward(wave)
    assert expected.min() < 0.1 < 0.9 < expected.max()
    blocks = np.split(wave, [0, 100, 612, 1124, 50_001])
    np.testing.assert_allclose(detect_speech((block, RATE) for block in blocks).speech, expected, atol=1e-4)


def test_the_detector_loads_no_torch_and_stops_telemetry_before_onnxruntime_is_imported():
    program = """if True:
        import os, sys, numpy
        seen = []
        def note(event, given):
            if event == "import" and given[0] == "onnxruntime":
                seen.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
                os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Even if the test fails.
        sys.addaudithook(note)
        from shardwriter.listening.detector import detect_speech, require_detector
        require_detector()
        detect_speech([(numpy.zeros(9000, "f"), 8000)])
        print(seen, "torch" in sys.modules)
    """
    bare = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert run("python", "-c", program, env=bare).stdout == "['1'] False\n"


def test_a_clear_pause_is_cut_and_a_short_one_only_if_need_be():
    assert choose_cuts(activity(50, 100, 10, 100, 25, 200, 2), 1000, 30_000).spans == [(1400, 8520), (8920, 15_584)]
    assert len(choose_cuts(activity(0, 60, 25, 60), 1000, 30_000).spans) == 1, "they would be fragments"
    assert len(choose_cuts(activity(0, 60, 50, 60), 1000, 30_000).spans) == 2
    # Margins share a pause that is too short for both.
    assert choose_cuts(activity(0, 100, 4, 100, 8, 100), 1000, 8000).spans == [(0, 6656), (6656, 9984)]


def test_speech_is_cut_where_it_is_quietest():
    endless = activity(0, 1500)
    endless.power[700] = 0.1
    assert choose_cuts(endless, 1000, 30_000)[1:] == ([(0, 22_400), (22_400, 48_000)], [], 1, 0)


@pytest.mark.parametrize(("least", "most"), [(1000, 30_000), (0, 1000), (3000, 8000), (20_000, 30_000), (9000, 10_000)])
def test_all_speech_is_in_one_span_within_the_limits_or_is_reported(least, most):
    random = np.random.default_rng(least)
    for _ in range(30):
        heard = activity(*random.lognormal(3, 1.6, random.integers(1, 60)).astype(int))
        heard = heard._replace(power=random.random(len(heard.speech), np.float32))
        cuts, covered = choose_cuts(heard, least, most), np.zeros(heard.milliseconds, int)
        assert all(least < end - start < most and 0 <= start < end <= heard.milliseconds for start, end in cuts.spans)
        assert all(one[1] <= other[0] for one, other in pairwise(cuts.spans))
        for start, end in cuts.spans + cuts.too_short:
            covered[start:end] += 1
        assert (covered[np.repeat(heard.speech, 32) > 0] == 1).all()
        if most == 30 * least:
            assert all(end - start <= least for start, end in cuts.too_short)


def test_loud_sound_that_is_dropped_is_counted():
    heard = activity(300, 100, 300)
    heard.power[:300], heard.power[400:] = 2, 0.01
    assert choose_cuts(heard, 1000, 30_000).loud == pytest.approx(300 * 32 - 200, abs=32)
