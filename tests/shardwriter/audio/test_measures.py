import librosa
import numpy as np
import pytest
from scipy import signal

from shardwriter.audio.measures import rms_energy, srmr, wada_snr
from shardwriter.audio.pitch import pitch
from tests.support.speech import tone

RATE = 24_000


def test_energy_is_the_rms_under_each_mel_frame(speech):
    wave = speech[0].numpy()
    energy = rms_energy(wave, 256, 1024)
    expected = librosa.feature.rms(y=np.pad(wave, 384), frame_length=1024, hop_length=256, center=False)[0]
    assert len(energy) == len(wave) // 256
    np.testing.assert_allclose(energy[2:-2], expected[2:-2], rtol=1e-4, atol=1e-7)
    assert rms_energy(np.full(1000, 0.5, np.float32), 256, 1024).tolist() == [0.5] * 3


@pytest.mark.parametrize("decibels", [0, 10, 25, 60])
def test_wada_finds_the_snr_of_its_own_model(decibels):
    random, count = np.random.default_rng(0), 400_000
    clean = random.gamma(0.4, size=count) * random.choice([-1, 1], count)
    wave = 0.01 * (clean + random.normal(0, clean.std() * 10 ** (-decibels / 20), count))
    assert wada_snr(wave.astype(np.float32), count, count)[0] == pytest.approx(decibels, abs=0.5)


def test_wada_follows_the_noise_in_speech(speech):
    wave = speech[0].numpy()
    noise = np.random.default_rng(0).normal(0, wave.std(), len(wave)).astype(np.float32)
    levels = [wada_snr(wave + noise * 10 ** (-decibels / 20), 256, 6000).mean() for decibels in (0, 10, 20, 30)]
    assert np.diff(levels).min() > 2


def plain_srmr(wave, hop):
    """Filter by filter, in the time domain and at the full rate."""
    offset = 9.26449 * 24.7
    centres = np.geomspace(125 + offset, 8000 + offset, 23, endpoint=False) - offset
    widths, bands = 24.7 + centres / 9.26449, np.geomspace(4, 128, 8)
    t, power = np.arange(RATE // 10) / RATE, []
    for centre, width in zip(centres, widths, strict=True):
        shape = t**3 * np.exp(-2 * np.pi * 1.019 * width * t)
        envelope = np.abs(
            signal.hilbert(signal.fftconvolve(wave, shape * np.cos(2 * np.pi * centre * t) / shape.sum()))
        )
        power.append([signal.lfilter(*signal.iirpeak(band, 2, RATE), envelope) ** 2 for band in bands])
    power = np.array(power)
    shares = np.cumsum(power.sum(axis=(1, 2))) / power.sum()
    last = max((bands * 0.75 < widths[np.argmax(shares > 0.9)]).sum(), 5)
    taper = np.hamming(round(0.256 * RATE)) ** 2
    slow, fast = (
        signal.fftconvolve(part.sum(axis=(0, 1)), taper, "same") for part in np.split(power[:, :last], [4], 1)
    )
    return (slow / fast)[hop // 2 :: hop][: len(wave) // hop]


def test_srmr_equals_a_plain_computation(speech):
    wave = speech[0].numpy()[: 2 * RATE]
    errors = np.abs(np.log(srmr(wave, RATE, 256) / plain_srmr(wave, 256)))
    assert np.median(errors) < 0.01
    assert np.quantile(errors, 0.9) < 0.05


def test_reverberation_lowers_srmr(speech):
    wave, t = speech[0].numpy(), np.arange(RATE) / RATE
    tail = np.random.default_rng(0).normal(size=RATE)
    rooms = [signal.fftconvolve(wave, tail * 1000 ** (-t / t60))[: len(wave)].astype(np.float32) for t60 in (0.3, 1.2)]
    dry, small, large = (np.median(srmr(one, RATE, 256)) for one in (wave, *rooms))
    assert dry > small > large


def test_silence_and_short_waves_give_numbers():
    for wave in (np.zeros(3000, np.float32), tone(0.03)):
        for values in (rms_energy(wave, 256, 1024), wada_snr(wave, 256, 4096), srmr(wave, 8000, 256)):
            assert values.shape == (len(wave) // 256,)
            assert np.isfinite(values).all()


def test_pitch_is_what_librosas_pyin_gives(speech):
    speech = speech[0].numpy()[15_000:50_000]
    wave = np.concatenate([speech, np.zeros(2000, np.float32), tone(0.2, 66, 22_050), tone(0.2, 2000, 22_050)])
    expected = librosa.pyin(wave, fmin=65.406, fmax=2093.005, sr=22_050, frame_length=1024, fill_na=0.0)[0]
    assert 0.2 < (expected > 0).mean() < 1
    np.testing.assert_array_equal(pitch(wave, 22_050), expected.astype(np.float32))
    assert not pitch(np.zeros(5, np.float32), 16_000).any()
