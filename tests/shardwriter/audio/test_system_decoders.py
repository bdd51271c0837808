"""The system's libmpg123 and libopus give what soundfile gives, which is what datasets have always delivered."""

import io
import struct
from functools import cache

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwriter import Utterance
from shardwriter.audio import mp3, opus
from shardwriter.audio.decode import decode_audio
from tests.support import sound
from tests.support.damaged_bytes import damaged
from tests.support.speech import audio_bytes, tone

ROUNDING = 1e-5
# Between them, these have each of Opus's three modes, its shortest and longest packets, and packets that span pages.
ENCODINGS = {
    "cbr.mp3": "-b:a 64k",
    "vbr.mp3": "-q:a 6",
    "no_header.mp3": "-b:a 32k -write_xing 0",
    "tagged.mp3": "-b:a 32k -write_id3v1 1 -metadata title=Speech",
    "silk.opus": "-c:a libopus -b:a 8k -application voip -frame_duration 60",
    "hybrid.opus": "-c:a libopus -b:a 24k -application voip",
    "celt.opus": "-c:a libopus -b:a 64k -application lowdelay -frame_duration 2.5",
    "long.opus": "-c:a libopus -b:a 250k -vbr off -frame_duration 120 -page_duration 60000000",
}


@pytest.fixture(scope="module", autouse=True)
def _libraries():
    if not (mp3.library() and opus.library()):
        pytest.skip("the system lacks libmpg123 or libopus (apt-get install libmpg123-0 libopus0)")


def by_the_system(data):
    return mp3.decode_mp3(data) or opus.decode_opus(data)


def by_soundfile(data):
    with soundfile.SoundFile(io.BytesIO(data)) as audio:
        return audio.read(dtype="float32", always_2d=True), audio.samplerate


def assert_decodes_like_soundfile(data, name):
    (ours, rate), (theirs, their_rate) = by_the_system(data), by_soundfile(data)
    assert (ours.shape, rate) == (theirs.shape, their_rate), name
    assert np.abs(ours - theirs).max() < ROUNDING, name


@pytest.mark.parametrize(
    ("rate", "channels"),
    [
        (16_000, 1),
        (48_000, 2),
        *(pytest.param(*case, marks=pytest.mark.soak) for case in [(8000, 2), (12_000, 1), (24_000, 1), (44_100, 1)]),
    ],
)
def test_what_ffmpeg_writes(rate, channels, spoken, tmp_path):
    voices = [sound.voice(spoken, name, rate)[: 3 * rate + 1] for name in ("ben/0", "ben/1")[:channels]]
    wave = np.stack([voice[: min(map(len, voices))] for voice in voices], axis=1)
    for name, path in sound.convert(wave, rate, tmp_path, ENCODINGS).items():
        assert_decodes_like_soundfile(path.read_bytes(), name)


@pytest.mark.parametrize("length", [1, 200, 321, 1153, 20_001])
@pytest.mark.parametrize("kind", [("MP3", None), ("OGG", "OPUS")])
def test_what_pack_writes(kind, length):
    assert_decodes_like_soundfile(audio_bytes(tone(length / 16_000), 16_000, *kind), length)


def test_real_speech(corpora):
    paths = sorted((corpora / "common_voice").rglob("*.mp3"))
    assert paths
    for path in [*paths, *(corpora / "formats_transcoded" / name for name in ("speech.opus", "vbr_xing_cover.mp3"))]:
        assert_decodes_like_soundfile(path.read_bytes(), path)


def test_the_loader_delivers_what_ffmpeg_decodes_without_soundfile_reading_any(spoken, tmp_path, monkeypatch):
    chosen = {name: ENCODINGS[name] for name in ("cbr.mp3", "vbr.mp3", "silk.opus", "hybrid.opus", "celt.opus")}
    paths = sound.convert(sound.voice(spoken, rate=48_000), 48_000, tmp_path, chosen)
    sound.pack_and_hear([Utterance(name, path, "Words.") for name, path in paths.items()], tmp_path / "out")
    monkeypatch.delattr(soundfile.SoundFile, "read")
    expected = {name: sound.decode(path)[0][:, 0] for name, path in paths.items()}
    sound.assert_same_sound(sound.delivered(tmp_path / "out", 48_000), expected, error=1e-4)


@cache
def intact(kind):
    return audio_bytes(tone(2.5, 130) * tone(2.5, 911), 16_000, *kind)


def with_head(data, source_rate=16_000, decibels=0):
    """An Opus file's first page is changed, and its checksum made anew, a bit at a time as RFC 3533 defines it."""
    page, checksum = bytearray(data[:47]), 0
    page[22:26], page[40:46] = bytes(4), struct.pack("<Ih", source_rate, 256 * decibels)
    for byte in page:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = checksum << 1 ^ 0x104C11DB7 * (checksum >> 31)
    page[22:26] = checksum.to_bytes(4, "little")
    return bytes(page) + data[47:]


@pytest.mark.parametrize("source_rate", [1, 8000, 8001, 11_025, 12_001, 16_001, 22_050, 24_001, 44_100, 192_000])
def test_opus_of_any_source_rate(source_rate):
    assert_decodes_like_soundfile(with_head(intact(("OGG", "OPUS")), source_rate), source_rate)


def test_a_tag_makes_no_other_format_an_mp3():
    tag, frames = b"ID3\4\0\0\0\0\1\2" + bytes(130), intact(("MP3", None))
    assert_decodes_like_soundfile(tag + frames, "tagged")
    assert by_the_system(tag + intact(("WAV", "PCM_16"))[:44] + frames) is None


def test_other_opus_is_left_to_soundfile(tmp_path):
    plain, wave = intact(("OGG", "OPUS")), tone(2.5)
    late = sound.convert(wave, 16_000, tmp_path, {"late.opus": "-c:a libopus -output_ts_offset 5"})["late.opus"]
    six = sound.convert(np.stack([wave] * 6, axis=1), 16_000, tmp_path, {"six.opus": "-c:a libopus"})["six.opus"]
    pages = plain.split(b"OggS")
    gap = b"OggS".join([*pages[:4], *pages[5:]])
    for data in (
        with_head(plain, decibels=-6),
        with_head(plain, 0),
        late.read_bytes(),
        six.read_bytes(),
        gap,
        plain + plain,
    ):
        assert by_the_system(data) is None
        assert np.array_equal(decode_audio(data)[0], by_soundfile(data)[0].mean(axis=1))


@pytest.mark.parametrize("kind", [("MP3", None), ("OGG", "OPUS")])
def test_without_the_libraries_the_sound_is_the_same(kind, monkeypatch):
    wave, rate = decode_audio(memoryview(intact(kind)))
    for module in (mp3, opus):
        monkeypatch.setattr(module, "library", lambda: None)
    assert decode_audio(intact(kind))[1] == rate
    np.testing.assert_allclose(decode_audio(intact(kind))[0], wave, atol=ROUNDING)


def test_two_channels_give_their_mean():
    data = audio_bytes(np.stack([tone(0.5, 130), tone(0.5, 911)], axis=1), 16_000, "MP3", None)
    np.testing.assert_allclose(decode_audio(data)[0], by_soundfile(data)[0].mean(axis=1), atol=ROUNDING)


@pytest.mark.soak
@settings(max_examples=300)
@given(st.sampled_from([("MP3", None), ("OGG", "OPUS")]).flatmap(lambda kind: damaged(intact(kind), 1000)))
def test_damaged_bytes_give_samples_or_none(data):
    if decoded := by_the_system(data):
        assert np.isfinite(decoded[0]).all()


@pytest.mark.parametrize("kind", [("MP3", None), ("OGG", "OPUS")])
def test_a_cut_file_gives_no_sound_that_it_lacks(kind):
    whole, _ = by_soundfile(intact(kind))
    for size in range(0, len(intact(kind)), 97):
        if decoded := by_the_system(intact(kind)[:size]):
            np.testing.assert_allclose(decoded[0], whole[: len(decoded[0])], atol=ROUNDING)
