import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.stretch_quality import MAX_SECONDS, RATE, Listener, read_speech
from shardwriter import UsageError, time_stretch
from shardwriter.audio.stretch import stretched_lengths
from shardwriter.audio.wsola import _best_match, _overlap_add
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


@given(st.integers(1, 90), st.integers(1, 70), st.integers(0, 69))
def test_the_search_finds_the_best_start_up_to_the_very_end(size, starts, spare):
    signal, pattern = noise(size + starts + spare)[spare:], noise(size)
    high = min(starts + spare % 4, len(signal) - 1)
    windows = [signal[start : start + size].astype(np.float64) for start in range(high + 1)]
    scores = [max(window @ pattern[: len(window)] / np.linalg.norm(window), 0) for window in windows]
    found = _best_match(signal, pattern, 0, high, np.empty(32, np.float32))
    assert scores[found] == pytest.approx(max(scores), abs=1e-5)


@pytest.mark.parametrize("speed", [0.25, 0.5, 0.9, 1.25, 2, 4])
@pytest.mark.parametrize("length", [160, 161, 20_001])
def test_atempo_has_the_exact_length_too(length, speed):
    result = time_stretch(noise(length), 16_000, speed, method="atempo")
    assert len(result) == round(length / speed)
    assert np.abs(result).max() > 0.1


@pytest.mark.parametrize("method", ["wsola", "atempo"])
@pytest.mark.parametrize("speed", [0.25, 0.5, 0.9, 1.25, 2, 4])
def test_a_melody_keeps_its_notes_their_order_and_their_level(method, speed):
    notes = (220, 587, 330, 880, 147)
    result = time_stretch(np.concatenate([tone(0.8, hertz) for hertz in notes]), 16_000, speed, method)
    middles = [part[len(part) // 4 : -len(part) // 4] for part in np.array_split(result, len(notes))]
    assert [pitch(part, 16_000) for part in middles] == pytest.approx(notes, rel=0.01)
    assert [part.std() for part in middles] == pytest.approx([0.5 / np.sqrt(2)] * len(notes), rel=0.05)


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


@pytest.mark.soak
def test_stretched_speech_is_understood_as_well_as_atempos(corpora):
    """A part of what benchmarks/stretch_quality.py measures."""
    listener, speech = Listener(), []
    # Whisper takes as long for a short clip as for a full window, so clips are joined.
    for wave, text in read_speech([corpora / "ljspeech"])[:16]:
        if speech and len(speech[-1][0]) + len(wave) <= MAX_SECONDS * RATE:
            speech[-1] = np.concatenate([speech[-1][0], wave]), f"{speech[-1][1]} {text}"
        else:
            speech.append((wave, text))
    for speed in (0.8, 1.25):
        ours, theirs = (listener.word_error_rate(speech, speed, method) for method in ("wsola", "atempo"))
        assert ours <= theirs + 0.02
        assert ours < 0.25


@pytest.mark.parametrize(
    ("wave", "speed", "method", "words"),
    [((2, 9), 1.1, "wsola", "1-D"), (9, 0, "wsola", "speed"), (9, np.nan, "wsola", "speed"), (9, 1, "sox", "atempo")],
)
def test_wrong_arguments_are_explained(wave, speed, method, words):
    with pytest.raises(UsageError, match=words):
        time_stretch(np.zeros(wave, np.float32), 16_000, speed, method)
