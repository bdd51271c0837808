import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.stretch_quality import Listener, read_speech
from shardwriter import UsageError, time_stretch
from shardwriter.audio.resample import resample, resampled_length
from shardwriter.audio.stretch import stretched_lengths
from shardwriter.audio.wsola import _overlap_add
from tests.support.speech import tone

RATES = st.sampled_from([8000, 16_000, 22_050, 24_000, 44_100, 48_000])


def noise(length):
    return np.random.default_rng(length).uniform(-1, 1, length).astype(np.float32)


def pitch(wave, rate):
    size = 1 << 20
    return np.abs(np.fft.rfft(wave * np.hanning(len(wave)), size)).argmax() * rate / size


@settings(max_examples=500)
@given(st.integers(0, 3000) | st.integers(0, 100_000), RATES, st.floats(0.5, 2) | st.floats(0.25, 4))
def test_length_is_exact_and_the_level_never_rises(length, rate, speed):
    result = time_stretch(noise(length), rate, speed)
    assert len(result) == round(length / speed) == stretched_lengths(np.array([length]), np.array([speed]))[0]
    assert result.dtype == np.float32
    assert np.all(np.abs(result) <= 1)


@settings(max_examples=150)
@given(st.integers(6, 2500), RATES, st.floats(0.25, 4))
def test_the_compiled_loop_stays_within_its_arrays(length, rate, speed):
    """numba checks no bounds, so the same code is run as plain Python, which does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shardwriter.audio.wsola._overlap_add", _overlap_add.py_func)
        assert np.isfinite(time_stretch(noise(length), rate, speed)).all()


@pytest.mark.parametrize("speed", [0.25, 0.5, 0.9, 1.25, 2, 4])
@pytest.mark.parametrize("length", [160, 161, 20_001])
def test_atempo_has_the_exact_length_too(length, speed):
    result = time_stretch(noise(length), 16_000, speed, method="atempo")
    assert len(result) == round(length / speed)
    assert np.abs(result).max() > 0.1


@pytest.mark.parametrize("rate", [16_000, 24_000, 44_100])
@pytest.mark.parametrize("hertz", [55, 110, 220, 440, 1234, 3000])
def test_a_tone_keeps_its_pitch_and_level(hertz, rate):
    for speed in (0.5, 0.8, 0.97, 1.1, 1.25, 2):
        result = time_stretch(tone(1, hertz, rate), rate, speed)
        assert pitch(result, rate) == pytest.approx(hertz, rel=0.01)
        assert result.std() == pytest.approx(0.5 / np.sqrt(2), rel=0.03)


@pytest.mark.parametrize("speed", [0.5, 0.8, 1.25, 2])
def test_events_move_in_proportion(speed):
    wave = np.concatenate([np.zeros(16_000, np.float32), tone(0.5), np.zeros(8000, np.float32), tone(0.1)])
    loud = np.flatnonzero(np.abs(time_stretch(wave, 16_000, speed)) > 0.2) / 16_000
    assert (loud[0], loud[-1]) == pytest.approx((1 / speed, 2.1 / speed), abs=0.05)


def test_stretched_speech_is_understood_as_well_as_atempos(corpora):
    """A part of what benchmarks/stretch_quality.py measures."""
    listener, speech = Listener(), read_speech([corpora / "ljspeech"])[:16]
    for speed in (0.8, 1.25):
        ours, theirs = (listener.word_error_rate(speech, speed, method) for method in ("wsola", "atempo"))
        assert ours <= theirs + 0.02
        assert ours < 0.25


@given(st.integers(1, 20_000), RATES, RATES)
def test_resampled_length_is_known_beforehand(length, rate, new_rate):
    expected = resampled_length(length, rate, new_rate)
    assert len(resample(noise(length), rate, new_rate)) == expected
    assert abs(len(soxr.resample(noise(length), rate, new_rate)) - expected) <= 1


@pytest.mark.parametrize(
    ("wave", "speed", "method", "words"),
    [((2, 9), 1.1, "wsola", "1-D"), (9, 0, "wsola", "speed"), (9, np.nan, "wsola", "speed"), (9, 1, "sox", "atempo")],
)
def test_wrong_arguments_are_explained(wave, speed, method, words):
    with pytest.raises(UsageError, match=words):
        time_stretch(np.zeros(wave, np.float32), 16_000, speed, method)
