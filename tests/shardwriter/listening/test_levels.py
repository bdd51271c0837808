import io
import re
import subprocess

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from shardwriter.listening.levels import measure_levels
from tests.support.sound import BUNDLED
from tests.support.speech import audio_bytes

RATE = 24_000


def ffmpeg_log(wave, filters):
    source = ["-f", "f32le", "-ar", str(RATE), "-ac", "1", "-i", "pipe:"]
    command = [BUNDLED, "-hide_banner", "-nostats", *source, "-af", filters, "-f", "null", "-"]
    return subprocess.run(command, input=wave.tobytes(), capture_output=True, check=True).stderr.decode()


def through(wave, rate, format, subtype):
    return soundfile.read(io.BytesIO(audio_bytes(wave, rate, format, subtype)), dtype="float32")


@pytest.fixture(scope="module")
def waves(speech):
    return [np.asarray(wave, np.float32)[: 6 * RATE] for wave in speech[:8]]


def test_loudness_and_peak_are_ffmpegs(waves):
    for wave, gain in zip(waves, [1, 0.5, 0.1, 0.03], strict=False):
        log, levels = ffmpeg_log(wave * gain, "ebur128,astats"), measure_levels(wave * gain, RATE)
        assert levels.loudness == pytest.approx(float(re.findall(r"I: +(\S+) LUFS", log)[-1]), abs=0.3)
        assert levels.peak == pytest.approx(float(re.findall(r"Peak level dB: (\S+)", log)[-1]), abs=0.001)


def test_the_silence_at_each_end_is_what_was_put_there(waves):
    random = np.random.default_rng(0)
    for wave in waves:
        loud = np.flatnonzero(np.abs(wave) > 0.2 * np.abs(wave).max())
        padded = np.pad(wave[loud[0] : loud[-1]], (round(0.7 * RATE), round(1.9 * RATE)))
        hiss_and_offset = random.normal(0.01, 2e-4 * np.abs(wave).max(), len(padded)).astype(np.float32)
        levels = measure_levels(padded + hiss_and_offset, RATE)
        assert (levels.leading_silence, levels.trailing_silence) == pytest.approx((0.7, 1.9), abs=0.02)


@pytest.mark.parametrize("recorded_at", [8000, 16_000])
def test_bandwidth_is_that_of_the_recording_and_not_of_its_file(recorded_at, waves):
    for wave in waves:
        upsampled = soxr.resample(soxr.resample(wave, RATE, recorded_at), recorded_at, 48_000)
        assert 0.9 < measure_levels(*through(upsampled, 48_000, "FLAC", "PCM_16")).bandwidth / (recorded_at / 2) <= 1


WAYS = {
    "as it is": lambda wave: (wave, RATE),
    "resampled": lambda wave: (soxr.resample(wave, RATE, 44_100), 44_100),
    "mp3": lambda wave: through(wave, RATE, "MP3", "MPEG_LAYER_III"),
    "vorbis": lambda wave: through(wave, RATE, "OGG", "VORBIS"),
}


@pytest.mark.parametrize("way", WAYS)
def test_clipping_is_found_at_any_level_and_after_conversion(way, waves):
    for wave in waves[:4]:
        assert measure_levels(*WAYS[way](wave / np.abs(wave).max() * 0.9)).clipped_share < 0.001
        for share in (0.03, 0.3):
            level = np.float32(np.quantile(np.abs(wave), 1 - share))
            found = measure_levels(*WAYS[way](wave.clip(-level, level) / level * 0.4)).clipped_share
            assert found == pytest.approx(share, rel=0.05 if way == "as it is" else 0.5)


def test_a_telephones_coarse_steps_are_not_clipping(waves):
    for wave in waves:
        assert measure_levels(*through(soxr.resample(wave, RATE, 8000), 8000, "WAV", "ULAW")).clipped_share < 0.001


def test_phonemes_are_counted_over_the_sound_alone():
    sound = np.pad(np.random.default_rng(0).normal(0, 0.1, 2 * RATE).astype(np.float32), (RATE, 3 * RATE))
    assert measure_levels(sound, RATE, ["h", "ə", "l", "ˈ", "oʊ", ",", "_", "j", "uː", "!"]).phonemes_per_second == 3
    assert "phonemes_per_second" not in measure_levels(sound, RATE).known()


@pytest.mark.parametrize("level", [0, 0.3])
def test_silence_gets_the_worst_of_each_measure(level):
    levels = measure_levels(np.full(2 * RATE, level, np.float32), RATE, ["a"])
    assert levels[2:] == (0, 0, 2, 2, 100)
    assert (levels.loudness, round(levels.peak)) == (-70, -10 if level else -100)


@pytest.mark.filterwarnings("error")
@given(arrays(np.float32, st.integers(0, 40), elements=st.floats(-2, 2, width=32)), st.sampled_from([4000, 8000]))
def test_every_measure_of_any_short_clip_is_finite(wave, rate):
    assert np.isfinite(measure_levels(wave, rate, ["a"])).all()
