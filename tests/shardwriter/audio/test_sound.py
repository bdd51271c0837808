"""The wave that the loader delivers is the source's: its shape, its level and its place in time."""

import re
import tarfile

import numpy as np
import pytest
import soundfile
import soxr

from shardwriter import Utterance
from tests.support.sound import (
    FFMPEGS,
    RATE,
    assert_same_sound,
    convert,
    decode,
    pack_and_hear,
    use_ffmpeg,
    voice,
)

ENDINGS = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".sph")
SPANS = {"whole": (None, None), "middle": (0.72, 1.32), "tail": (1.1, None)}
# ffmpeg's options for each file. These record their codec's delay, so a decode lines up with what was encoded.
ALIGNED = {
    "u8.wav": "-c:a pcm_u8 -ar 11025",
    "s16.wav": "-ar 44100",
    "s24.wav": "-c:a pcm_s24le -ar 96000",
    "s32.wav": "-c:a pcm_s32le -ar 192000",
    "f32.wav": "-c:a pcm_f32le",
    "f64.wav": "-c:a pcm_f64le -ar 22050",
    "alaw.wav": "-c:a pcm_alaw -ar 8000",
    "adpcm.wav": "-c:a adpcm_ms",
    "rf64.wav": "-rf64 always -c:a pcm_s24le",
    "s16.w64": "",
    "s24.w64": "-c:a pcm_s24le",
    "f32.w64": "-c:a pcm_f32le -ar 96000",
    "s24.aiff": "-c:a pcm_s24be -ar 48000",
    "f32.caf": "-c:a pcm_f32le",
    "mulaw.au": "-c:a pcm_mulaw -ar 8000",
    "s16.flac": "-sample_fmt s16",
    "s24.flac": "-sample_fmt s32 -ar 88200",
    "flac.oga": "-c:a flac",
    "flac.mka": "-c:a flac -ar 96000",
    "alac.m4a": "-c:a alac -ar 96000",
    "f32.wv": "-ar 32000",
    "aac.m4a": "-ar 44100",
    "aac16.mp4": "-movflags faststart",
    "cbr.mp3": "-ar 44100 -b:a 128k",
    "vbr.mp3": "-ar 22050 -q:a 2",
    "low.mp3": "-ar 8000 -b:a 48k",
    "vorbis.ogg": "-c:a libvorbis -ar 44100 -q:a 6",
    "a.opus": "-c:a libopus -ar 48000 -b:a 96k",
    # Only in this mode do ffmpeg's own decoder and libopus agree in phase at any bit rate.
    "celt.opus": "-c:a libopus -ar 48000 -b:a 256k -application lowdelay",
    "opus.webm": "-c:a libopus -ar 48000 -b:a 96k",
}
UNALIGNED = {
    "bare_cbr.mp3": "-write_xing 0 -ar 32000",
    "bare_vbr.mp3": "-write_xing 0 -q:a 4 -ar 44100",
    "adts.aac": "-ar 24000",
    "fragments.m4a": "-movflags empty_moov -frag_duration 500000",
    "a.mp2": "",
    "a.ac3": "-ar 48000",
    "a.wma": "-ar 44100",
}
SURROUND = ("s16.wav", "f32.wav", "s24.w64", "s24.flac", "flac.mka", "alac.m4a", "aac.m4a", "vorbis.ogg", "celt.opus")


@pytest.fixture(params=FFMPEGS)
def each_ffmpeg(request, monkeypatch):
    use_ffmpeg(request.param, monkeypatch)


def mean_at(samples, own_rate, rate, start=None, end=None):
    span = samples[round((start or 0) * own_rate) : end and round(end * own_rate)]
    return soxr.resample(span.mean(axis=1), own_rate, rate)


@pytest.fixture(scope="module")
def matrix(spoken, tmp_path_factory):
    """By name, each file's path and its independent decode. Each channel has its own gain."""
    wave, folder, files = voice(spoken)[: 2 * RATE], tmp_path_factory.mktemp("matrix"), {}
    for channels, names in ((1, ALIGNED | UNALIGNED), (2, ALIGNED | UNALIGNED), (6, SURROUND)):
        samples = wave[:, None] * np.linspace(1, 0.6, channels)
        files |= convert(samples, RATE, folder, {f"{channels}_{name}": (ALIGNED | UNALIGNED)[name] for name in names})
    return {name: (path, *decode(path)) for name, path in files.items()}


@pytest.mark.usefixtures("each_ffmpeg")
def test_a_matrix_of_containers_codecs_rates_depths_channels_and_spans(matrix, spoken, tmp_path):
    utterances, expected, encoded = [], {}, {}
    for name, (path, samples, rate) in matrix.items():
        for span, (start, end) in SPANS.items():
            utterances.append(Utterance(f"{name} {span}", path, start=start, end=end))
            expected[f"{name} {span}"] = mean_at(samples, rate, RATE, start, end)
        if name[2:] in ALIGNED and name[0] != "6":
            gain = np.linspace(1, 0.6, int(name[0])).mean()
            encoded[f"{name} middle"] = gain * voice(spoken)[round(0.72 * RATE) : round(1.32 * RATE)]
    waves, rejects = pack_and_hear(utterances, tmp_path)
    assert rejects == {}
    # Only the newer ffmpeg cuts off the padding in AAC's last frame.
    assert_same_sound(waves, expected, error=0.01, slack=1024)
    # The decoder is the same kind of program as ours, so the times are also checked against what was encoded.
    assert_same_sound({id: waves[id] for id in encoded}, encoded, error=0.2)


@pytest.mark.usefixtures("each_ffmpeg")
def test_spans_far_into_a_long_recording_are_not_shifted(spoken, tmp_path):
    wave = np.concatenate([voice(spoken, f"{who}/{n}") for who in ("ben", "dev") for n in range(8)])
    files = convert(wave, RATE, tmp_path, {"a.mp3": "-q:a 0", "a.m4a": "-b:a 96k", "a.opus": "-b:a 128k", "a.ogg": ""})
    times = {f"{name} {start}": (path, start) for name, path in files.items() for start in (0, 17.25, 35.5)}
    utterances = [Utterance(id, path, start=start, end=start + 2) for id, (path, start) in times.items()]
    expected = {id: wave[round(start * RATE) :][: 2 * RATE] for id, (_, start) in times.items()}
    assert_same_sound(pack_and_hear(utterances, tmp_path / "out")[0], expected, error=0.2)


@pytest.fixture(scope="module")
def real(corpora, tmp_path_factory):
    """Every audio file, those in tars too, with its independent decode."""
    folder = tmp_path_factory.mktemp("members")
    for path in corpora.rglob("*.tar"):
        with tarfile.open(path) as tar:
            for member in tar:
                (folder / re.sub(r"\W(?=.*\.)", "_", member.name)).write_bytes(tar.extractfile(member).read())
    paths = sorted(path for root in (corpora, folder) for path in root.rglob("*") if path.suffix.lower() in ENDINGS)
    assert len(paths) > 240
    return {str(path): mean_at(*decode(path), RATE) for path in paths}


@pytest.mark.soak
@pytest.mark.usefixtures("each_ffmpeg")
def test_every_real_file(real, tmp_path):
    waves, rejects = pack_and_hear([Utterance(path, path) for path in real], tmp_path)
    assert rejects == {}
    # Opus that is decoded at 8 kHz is a twelfth of a millisecond away from the same at 48 kHz.
    narrow = [path for path in real if path.endswith(".opus") and soundfile.info(path).samplerate == 8000]
    for paths, error in ((narrow, 0.06), (real.keys() - narrow, 0.01)):
        assert_same_sound({one: waves[one] for one in paths}, {one: real[one] for one in paths}, error, slack=1024)
