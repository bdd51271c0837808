import io
import subprocess

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwriter.audio.decode import decode_audio
from shardwriter.audio.ffmpeg import ffmpeg_program
from shardwriter.audio.flac import decode_flac
from tests.support.damaged_bytes import damaged
from tests.support.speech import audio_bytes, tone

FENCE = 70_000


def assert_decodes_like_soundfile(data):
    wave, rate = decode_flac(data)
    expected, expected_rate = soundfile.read(io.BytesIO(data), dtype="float32")
    assert rate == expected_rate
    assert np.array_equal(wave, expected)


def signal(kind, length):
    """Between them, these make an encoder use every type of subframe, wasted bits and very long Rice codes."""
    random = np.random.default_rng(length)
    return {
        "noise": random.uniform(-1, 1, length),
        "constant": np.full(length, -0.25),
        "ramp": np.linspace(-1, 0.99, length),
        "coarse": np.round(8 * tone(length / 16_000)) / 8,
        "clicks": 0.9 * (random.random(length) < 0.002),
        "voiced": tone(length / 16_000, 130) * tone(length / 16_000, 911) + random.normal(0, 0.001, length),
    }[kind]


def test_real_speech(corpora):
    paths = sorted((corpora / "librispeech").rglob("*.flac"))
    assert paths
    for path in paths:
        assert_decodes_like_soundfile(path.read_bytes())


@settings(max_examples=300)
@given(
    st.sampled_from(["noise", "constant", "ramp", "coarse", "clicks", "voiced"]),
    st.integers(1, 300) | st.integers(1, 20_000),
    st.sampled_from([8000, 11_025, 16_000, 37_000, 88_210]),
    st.sampled_from(["PCM_16", "PCM_24"]),
    st.sampled_from([0.0, 0.5, 1.0]),
)
def test_whatever_libflac_writes(kind, length, rate, subtype, level):
    buffer = io.BytesIO()
    soundfile.write(buffer, signal(kind, length), rate, subtype, format="FLAC", compression_level=level)
    assert_decodes_like_soundfile(buffer.getvalue())


@pytest.mark.parametrize(
    "options",
    ["-min_prediction_order 31 -max_prediction_order 32 -lpc_type cholesky", "-frame_size 16", "-frame_size 65535"],
)
def test_what_ffmpeg_writes(options, tmp_path):
    command = [ffmpeg_program(), "-loglevel", "error", "-i", "pipe:", *options.split(), tmp_path / "a.flac"]
    subprocess.run(command, input=audio_bytes(signal("voiced", 70_000)), check=True)
    assert_decodes_like_soundfile((tmp_path / "a.flac").read_bytes())


def test_other_audio_is_left_to_soundfile():
    stereo = audio_bytes(np.stack([tone(1), -tone(1) / 2], axis=1), format="FLAC")
    assert decode_flac(stereo) is None
    assert np.allclose(decode_audio(stereo)[0], tone(1) / 4, atol=1e-4)


@settings(max_examples=500)
@given(st.lists(st.tuples(st.integers(26, 3000), st.integers(0, 255)), max_size=9), st.integers(0, 9000))
def test_damaged_bytes_give_nothing_or_a_wave_of_the_stated_length(changes, keep):
    data = bytearray(audio_bytes(signal("voiced", 9000), format="FLAC"))
    for place, value in changes:
        data[place] = value
    for variant in (bytes(data), bytes(data[:keep])):
        decoded = decode_flac(variant)
        assert decoded is None or len(decoded[0]) == 9000


@given(st.integers(0, 9000))
def test_a_cut_file_gives_nothing_or_its_true_wave(keep):
    data = audio_bytes(signal("voiced", 9000), format="FLAC")
    decoded = decode_flac(data[: len(data) - keep])
    assert decoded is None or np.array_equal(decoded[0], soundfile.read(io.BytesIO(data))[0])


@settings(max_examples=100)
@given(damaged(audio_bytes(signal("voiced", 9000), format="FLAC")))
def test_damage_never_leads_outside_an_array(data):
    """numba checks no bounds, so the arrays are cut from a larger one whose other values must stay as they are."""
    arenas = []

    def fenced(shape, dtype):
        size = int(np.prod(shape))
        arenas.append(np.full(size + 2 * FENCE, 77, dtype))
        return arenas[-1][FENCE:-FENCE].reshape(shape)

    decode_flac(data)  # Compiling it needs numpy as it is.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, "empty", fenced)
        decode_flac(data)
    assert all((arena[:FENCE] == 77).all() and (arena[-FENCE:] == 77).all() for arena in arenas)
