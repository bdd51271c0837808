from itertools import permutations

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwriter.audio.resample import resample, resampled_length
from shardwriter.audio.spectral import design_filter

USUAL = [8000, 11_025, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000]
RATES = st.sampled_from([*USUAL, 96_000, 16_001, 17_600, 100])


def noise(length):
    return np.random.default_rng(length).uniform(-1, 1, length).astype(np.float32)


def sine(hertz, rate):
    return np.sin(2 * np.pi * hertz * np.arange(rate) / rate)


def test_every_usual_pair_of_rates_gives_what_soxr_does():
    wave = noise(40_000)
    for rate, new_rate in permutations(USUAL, 2):
        assert design_filter(rate, new_rate) is not None
        ours, theirs = resample(wave, rate, new_rate), soxr.resample(wave, rate, new_rate)
        shared = min(len(ours), len(theirs))
        assert np.abs(ours[:shared] - theirs[:shared]).max() < 2e-6, (rate, new_rate)


@pytest.mark.parametrize(("rate", "new_rate"), [(16_000, 24_000), (22_050, 24_000), (44_100, 16_000), (48_000, 22_050)])
def test_the_pass_band_is_kept_and_nothing_folds_back(rate, new_rate):
    edge, inner = min(rate, new_rate) / 2, slice(500, -500)
    for share in (0.01, 0.3, 0.7, 0.9):
        result = resample(sine(share * edge, rate).astype(np.float32), rate, new_rate)[inner]
        ideal = sine(share * edge, new_rate)[inner]
        gain = result @ ideal / (ideal @ ideal)
        assert abs(20 * np.log10(gain)) < 0.01
        assert 20 * np.log10(np.std(result - gain * ideal) / np.std(ideal)) < -120
    for hertz in np.linspace(edge + 1, rate / 2 - 1, 5) if new_rate < rate else ():
        result = resample(sine(hertz, rate).astype(np.float32), rate, new_rate)[inner]
        assert 20 * np.log10(np.std(result) * np.sqrt(2)) < -120


@settings(max_examples=200)
@given(st.integers(1, 50) | st.integers(1, 30_000), RATES, RATES)
def test_any_length_is_known_beforehand_and_equals_soxrs(length, rate, new_rate):
    wave = noise(length if rate > 100 else length % 100 + 1)
    ours, theirs = resample(wave, rate, new_rate), soxr.resample(wave, rate, new_rate)
    assert (len(ours), ours.dtype) == (resampled_length(len(wave), rate, new_rate), np.float32)
    assert abs(len(theirs) - len(ours)) <= 1
    shared = min(len(ours), len(theirs))
    assert np.allclose(ours[:shared], theirs[:shared], atol=2e-6, rtol=0)


def test_views_and_read_only_waves_are_resampled_alike():
    wave = noise(6000)
    expected = resample(wave[::2].copy(), 16_000, 24_000)
    assert np.array_equal(resample(wave[::2], 16_000, 24_000), expected)
    assert np.array_equal(resample(np.frombuffer(wave[::2].tobytes(), np.float32), 16_000, 24_000), expected)
