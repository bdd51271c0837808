import librosa
import numpy as np
import pytest
import soundfile
import torch

from shardwriter import UsageError
from shardwriter.audio.griffin_lim import griffin_lim
from shardwriter.audio.mel import MelSettings, batched_log_mel, log_mel
from tests.support.speech import load_waves, tone

WAYS = pytest.mark.parametrize("compute", [log_mel, batched_log_mel], ids=["on a CPU", "as on a GPU"])


def librosa_mel(wave, rate=22_050, n_fft=1024, window=1024, hop=256, bands=80, fmin=0, fmax=8000):
    spare = n_fft - hop
    padded = np.pad(np.asarray(wave, np.float64), (spare // 2, spare - spare // 2), "reflect")
    spectrum = librosa.stft(padded, n_fft=n_fft, win_length=window, hop_length=hop, center=False)
    weights = librosa.filters.mel(sr=rate, n_fft=n_fft, n_mels=bands, fmin=fmin, fmax=fmax, norm="slaney", htk=False)
    return np.log(np.maximum(weights @ np.sqrt(np.abs(spectrum) ** 2 + 1e-9), 1e-5))


def as_batch(waves):
    return torch.nn.utils.rnn.pad_sequence(waves, True, 0.7), torch.tensor([len(wave) for wave in waves])


@WAYS
def test_a_batch_of_real_speech_is_within_a_thousandth_of_librosa(corpora, compute):
    paths = sorted((corpora / "ljspeech").rglob("*.wav"))[::4] + sorted((corpora / "librispeech").rglob("*.flac"))[::9]
    waves = load_waves(paths, 22_050)
    for mel, wave in zip(compute(*as_batch(waves), MelSettings(), -4.0), waves, strict=True):
        frames = len(wave) // 256
        np.testing.assert_allclose(mel[:, :frames], librosa_mel(wave), rtol=0, atol=1e-3)
        assert (mel[:, frames:] == -4).all()


@WAYS
@pytest.mark.parametrize(
    ("rate", "n_fft", "window", "hop", "bands", "fmin", "fmax"),
    [
        (22_050, 1024, 1024, 256, 80, 0, 8000),
        (16_000, 400, 400, 160, 40, 20, 8000),
        (24_000, 2048, 1200, 301, 100, 1200, 12_000),
        (8000, 254, 201, 254, 20, 0, 900),
    ],
)
def test_other_settings_short_waves_and_pure_tones(compute, rate, n_fft, window, hop, bands, fmin, fmax):
    settings = MelSettings(
        sample_rate=rate, n_fft=n_fft, win_length=window, hop_length=hop, n_mels=bands, fmin=fmin, fmax=fmax
    )
    noise = np.random.default_rng(0).uniform(-1, 1, 20 * hop - 1).astype(np.float32)
    waves = [noise, noise[: settings.fewest_samples], noise[: 16 * hop], 2 * tone(0.3, 150, rate), 0 * noise]
    mels = compute(*as_batch([torch.from_numpy(wave) for wave in waves]), settings)
    for mel, wave in zip(mels, waves, strict=True):
        expected = librosa_mel(wave, rate, n_fft, window, hop, bands, fmin, fmax)
        np.testing.assert_allclose(mel[:, : len(wave) // hop], expected, rtol=0, atol=1e-3)


@WAYS
@pytest.mark.parametrize(("centred", "scale", "power"), [(True, "htk", 1), (True, "slaney", 2), (False, "linear", 1)])
def test_other_kinds_of_spectrogram(compute, centred, scale, power):
    kind = {"centred": centred, "band_scale": scale, "weighs_power": power == 2, "refined": False}
    settings = type("Kind", (MelSettings,), kind)(power_epsilon=0)
    noise = np.random.default_rng(0).uniform(-1, 1, 5000).astype(np.float32)
    waves = [noise[:samples] for samples in (5000, 4096, 4095, 2048, 1792, settings.fewest_samples)]
    mels = compute(*as_batch([torch.from_numpy(wave) for wave in waves]), settings, -4.0)
    for mel, wave in zip(mels, waves, strict=True):
        padded = np.pad(wave, 512 if centred else 384, "reflect")
        expected = np.abs(librosa.stft(padded, n_fft=1024, hop_length=256, center=False)) ** power
        if scale != "linear":
            shape = {"htk": True, "norm": None} if scale == "htk" else {}
            expected = np.log(librosa.filters.mel(sr=22_050, n_fft=1024, n_mels=80, fmax=8000, **shape) @ expected)
        np.testing.assert_allclose(mel[:, : expected.shape[1]], np.maximum(expected, -11.5), rtol=0, atol=1e-3)
        assert (mel[:, expected.shape[1] :] == -4).all()


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_mels_whatever_the_trainers_precision(speech):
    wav, lengths = as_batch(speech[:4])
    with torch.autocast("cuda"):
        mel = log_mel(wav.cuda(), lengths.cuda(), MelSettings())
    torch.testing.assert_close(mel.cpu(), log_mel(wav, lengths, MelSettings()), rtol=0, atol=1e-3)


def test_griffin_lim_gives_a_wave_with_that_mel(spoken):
    wave = torch.from_numpy(soundfile.read(spoken / "ada/0.wav", dtype="float32")[0])
    mel = log_mel(*as_batch([wave]), MelSettings())[0]
    again = log_mel(*as_batch([griffin_lim(mel, MelSettings())]), MelSettings())[0]
    assert (again.exp() - mel.exp()).norm() < 0.2 * mel.exp().norm()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sample_rate": 8000}, "fmax must be a number from 0 to 4000"),
        ({"n_fft": 512}, "n_fft must be a whole number of at least 1024"),
        ({"n_mels": 1000}, "would hold no bin"),
        ({"mel_floor": 0}, "mel_floor must be a number above 0"),
    ],
)
def test_impossible_settings_are_refused(changes, message):
    with pytest.raises(UsageError, match=message):
        MelSettings(**changes)
