"""Whatever its bytes and name, a file gives a wave or an AudioError."""

import io
import tracemalloc
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwriter import AudioError
from shardwriter.audio.containers import survey
from shardwriter.audio.decode import decode_audio, read_pieces
from shardwriter.audio.ffmpeg import transcode
from shardwriter.audio.ingest import AudioReader
from tests.support.damaged_bytes import damaged
from tests.support.speech import audio_bytes, tone

KINDS = [("FLAC", "PCM_16"), ("FLAC", "PCM_24"), ("WAV", "PCM_16"), ("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS")]
KINDS += [(format, "PCM_16") for format in ("RF64", "W64", "AIFF", "CAF", "AU", "NIST")]


@cache
def intact(kind):
    return audio_bytes(tone(0.6, 130) * tone(0.6, 911), 16_000, *kind)


DAMAGED = st.sampled_from(KINDS).flatmap(lambda kind: damaged(intact(kind)))


@contextmanager
def little_memory():
    decode_audio(intact(KINDS[0]))
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


@settings(max_examples=400)
@given(DAMAGED)
def test_a_stored_member_gives_a_wave_or_our_error(data):
    with little_memory(), suppress(AudioError):
        wave, rate = decode_audio(data)
        assert (wave.ndim, wave.dtype, rate > 0) == (1, np.float32, True)


@settings(max_examples=600)
@given(DAMAGED)
def test_a_survey_gives_an_answer_or_our_error(data):
    with suppress(AudioError):
        assert all(0 <= part.start <= part.stop <= len(data) for part in survey(data).parts)


@settings(max_examples=50)
@given(data=DAMAGED)
def test_a_corpus_file_gives_a_finite_wave_or_our_error(data, tmp_path):
    (tmp_path / "audio").write_bytes(data)
    with little_memory(), suppress(AudioError):
        clip = AudioReader(tmp_path / "decoded", 3600).read(tmp_path / "audio", None, None, None)
        assert len(clip.wave)
        assert np.isfinite(clip.wave).all()


@pytest.mark.parametrize("claim", [2**28, 2**36 - 1])
def test_a_length_that_is_only_claimed_is_not_allocated(claim):
    data = bytearray(intact(KINDS[0]))
    data[18:26] = (int.from_bytes(data[18:26]) >> 36 << 36 | claim).to_bytes(8)
    with little_memory(), suppress(AudioError):
        assert np.array_equal(decode_audio(bytes(data))[0], soundfile.read(io.BytesIO(intact(KINDS[0])))[0])


@pytest.mark.parametrize("kind", KINDS)
def test_reading_in_pieces_changes_no_sample(kind, monkeypatch):
    with soundfile.SoundFile(io.BytesIO(intact(kind))) as whole, soundfile.SoundFile(io.BytesIO(intact(kind))) as cut:
        monkeypatch.setattr("shardwriter.audio.decode._VALUES_PER_READ", 1001)
        assert np.array_equal(np.concatenate([*read_pieces(cut, cut.frames)])[:, 0], whole.read(dtype="float32"))


def test_long_silence_is_decoded_in_full():
    wave, _ = decode_audio(audio_bytes(np.zeros(5_000_000, np.float32), format="FLAC"))
    assert (len(wave), wave.any()) == (5_000_000, False)


@pytest.mark.parametrize("name", ["-version", "concat:other.wav", "pipe:0", "file:other.wav", "a b;'c'%d[0].wav"])
def test_a_name_is_never_an_option_or_a_protocol(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(audio_bytes(tone(0.1)))
    (tmp_path / name).write_bytes(audio_bytes(tone(0.2)))
    transcode((tmp_path / name).relative_to(tmp_path), (tmp_path / f"{name}.wav").relative_to(tmp_path))
    assert np.allclose(soundfile.read(tmp_path / f"{name}.wav")[0], tone(0.2), atol=1e-4)


def test_a_playlist_is_not_followed(tmp_path):
    (tmp_path / "other.wav").write_bytes(audio_bytes(tone(0.1)))
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(AudioError, match="ffmpeg"):
        transcode(tmp_path / "list.wav", tmp_path / "decoded")
