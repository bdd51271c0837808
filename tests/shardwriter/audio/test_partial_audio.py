"""A file gives all of its sound or is rejected, and nothing that merely surrounds the sound gets it rejected."""

import re
import subprocess

import numpy as np
import pytest
import soxr

from shardwriter import Utterance
from tests.support.sound import (
    BUNDLED,
    FFMPEGS,
    RATE,
    assert_holds_in_turn,
    assert_same_sound,
    convert,
    decode,
    pack_and_hear,
    use_ffmpeg,
    voice,
)
from tests.support.speech import audio_bytes

SECONDS = 4
PCM = {"a.wav": "", "rf64.wav": "-rf64 always", "a.w64": "", "a.aiff": "", "a.caf": "", "a.au": ""}
COMPRESSED = {
    "adpcm.wav": "-c:a adpcm_ms",
    "a.flac": "",
    "a.mp3": "-b:a 64k",
    "bare.mp3": "-write_xing 0 -q:a 2",
    "a.aac": "",
    "a.ogg": "-q:a 8",
    "a.opus": "-ar 48000 -b:a 96k",
    "a.m4a": "-movflags faststart",
    "fragments.m4a": "-movflags empty_moov -frag_duration 500000",
    "a.webm": "-ar 48000 -cluster_time_limit 500",
    "a.wma": "",
    "a.wv": "",
}
ID3V1 = b"TAG" + b"A title".ljust(125, b"\0")


@pytest.fixture(params=FFMPEGS)
def each_ffmpeg(request, monkeypatch):
    use_ffmpeg(request.param, monkeypatch)


@pytest.fixture(scope="module")
def wave(spoken):
    return np.concatenate([voice(spoken, f"ben/{n}") for n in (1, 2)])[: SECONDS * RATE]


@pytest.fixture(scope="module")
def paths(wave, tmp_path_factory):
    folder = tmp_path_factory.mktemp("intact")
    (folder / "a.sph").write_bytes(audio_bytes(wave, format="NIST"))
    return convert(wave, RATE, folder, PCM | COMPRESSED) | {"a.sph": folder / "a.sph"}


@pytest.fixture(scope="module")
def files(paths):
    return {name: path.read_bytes() for name, path in paths.items()}


@pytest.fixture(scope="module")
def sounds(paths):
    decoded = {name: decode(path) for name, path in paths.items()}
    return {name: soxr.resample(samples[:, 0], rate, RATE) for name, (samples, rate) in decoded.items()}


def hear(variants, folder, spans=((None, None), (1, None))):
    """Each variant's id begins with its intact file's name. It is packed whole, and as a span."""
    utterances = []
    for number, (id, data) in enumerate(variants.items()):
        path = folder / f"{number}{id.split()[0]}"
        path.write_bytes(data)
        utterances += [Utterance(f"{id} from {start or 0}", path, start=start, end=end) for start, end in spans]
    return pack_and_hear(utterances, folder / "out")


def assert_whole(waves, sounds):
    assert waves
    expected = {id: sounds[id.split()[0]][int(id.split()[-1]) * RATE :] for id in waves}
    assert_same_sound(waves, expected, error=0.01, slack=1024)


def put(data, place, new):
    return data[:place] + new + data[place + len(new) :]


def places(data, mark):
    return [found.start() for found in re.finditer(re.escape(mark), data)]


def noise(count):
    return np.random.default_rng(0).bytes(count)


def with_total(flac, total):
    return put(flac, 18, (int.from_bytes(flac[18:26]) >> 36 << 36 | total).to_bytes(8))


def with_size(name, data, size):
    """A PCM file whose header gives its sound so many bytes."""
    mark, offset, width, order, counted = {
        "a.wav": (b"data", 4, 4, "little", 0),
        "adpcm.wav": (b"data", 4, 4, "little", 0),
        "rf64.wav": (b"ds64", 16, 8, "little", 0),
        "a.w64": (b"data", 16, 8, "little", 24),
        "a.aiff": (b"SSND", 4, 4, "big", 8),
        "a.caf": (b"data", 4, 8, "big", 4),
        "a.au": (b".snd", 8, 4, "big", 0),
    }[name]
    return put(data, data.index(mark) + offset, (size + counted).to_bytes(width, order))


@pytest.mark.usefixtures("each_ffmpeg")
def test_a_file_that_lacks_sound_is_rejected(files, tmp_path):
    variants = {f"{name} cut": data[: len(data) * 3 // 4 + 1] for name, data in files.items()}
    for name in COMPRESSED.keys() - {"adpcm.wav"}:
        data, middle = files[name], len(files[name]) // 2
        variants[f"{name} with a hole"] = data[:middle] + data[middle + 2001 :]
        variants[f"{name} with a blank block"] = put(data, middle, bytes(4096))
        variants[f"{name} with a blank end"] = data[:middle].ljust(len(data), b"\0")
    for name in ("a.ogg", "a.opus"):
        data, pages = files[name], places(files[name], b"OggS")
        variants[f"{name} without its last page"] = data[: pages[-1]]
        variants[f"{name} without a middle page"] = data[: pages[-3]] + data[pages[-2] :]
        variants[f"{name} with a flipped bit"] = put(data, pages[-2] - 9, bytes([data[pages[-2] - 9] ^ 1]))
        variants[f"{name} cut, and then another"] = data[: pages[-1]] + data
    frames, clusters = places(files["a.flac"], b"\xff\xf8"), places(files["a.webm"], b"\x1f\x43\xb6\x75")
    frames = [place for place in frames if files["a.flac"][place : place + 4] == files["a.flac"][frames[0] :][:4]]
    variants |= {
        "a.flac cut between frames": files["a.flac"][: frames[-1]],
        "a.flac without a middle frame": files["a.flac"][: frames[-4]] + files["a.flac"][frames[-3] :],
        "a.flac with too large a total": with_total(files["a.flac"], SECONDS * RATE + 900),
        "a.flac cut, with no total": with_total(files["a.flac"], 0)[: frames[-3] + 300],
        "a.mp3 cut between frames": files["a.mp3"][: -3 * 288],
        "a.webm cut between clusters": files["a.webm"][: clusters[-2]],
        "a.webm without a middle cluster": files["a.webm"][: clusters[3]] + files["a.webm"][clusters[4] :],
        "fragments.m4a cut after a fragment's table": files["fragments.m4a"].rpartition(b"mdat")[0][:-4],
    }
    waves, rejects = hear(variants | {"a.wav": files["a.wav"]}, tmp_path)
    assert sorted(waves) == ["a.wav from 0", "a.wav from 1"]
    assert {reason.partition(":")[0] for reason in rejects.values()} == {"unreadable"}


@pytest.mark.usefixtures("each_ffmpeg")
def test_a_header_that_states_too_little_gives_all_or_nothing(files, sounds, tmp_path):
    variants = {f"{n} of {size}": with_size(n, files[n], size) for n in (*PCM, "adpcm.wav") for size in (0, 20_480)}
    for name in ("a.wav", "adpcm.wav"):
        variants[f"{name} stale in both sizes"] = put(
            with_size(name, files[name], 20_480), 4, (20_550).to_bytes(4, "little")
        )
    variants["a.wav unclosed by libsndfile"] = put(with_size("a.wav", files["a.wav"], 0), 4, b"\x08\0\0\0")
    variants["a.sph stale"] = files["a.sph"].replace(b"sample_count -i 64000", b"sample_count -i 20000")
    variants |= {f"a.flac of {total}": with_total(files["a.flac"], total) for total in (0, 20_000, 18 * 1152)}
    count = files["a.mp3"].index(b"Info") + 8
    variants["a.mp3 counted too few"] = put(files["a.mp3"], count, (50).to_bytes(4))
    waves, rejects = hear(variants, tmp_path)
    assert_whole(waves, sounds)
    assert not [id for id in rejects if id.startswith(("a.flac", "a.sph", "a.wav unclosed"))]
    assert all("covers only" in rejects[f"a.wav {kind} from 0"] for kind in ("stale in both sizes", "of 0"))


@pytest.mark.usefixtures("each_ffmpeg")
def test_files_joined_end_to_end_give_both_or_nothing(files, sounds, tmp_path):
    variants = {f"{name} twice": 2 * data for name, data in files.items()}
    variants["a.mp3 twice, tagged"] = 2 * (files["a.mp3"] + ID3V1)
    waves, _ = hear(variants, tmp_path, [(None, None)])
    assert {"a.mp3 twice from 0", "a.mp3 twice, tagged from 0", "a.ogg twice from 0"} <= waves.keys()
    for id, both in waves.items():
        assert_holds_in_turn(both, *[sounds[id.split()[0]][: SECONDS * RATE]] * 2)


@pytest.mark.usefixtures("each_ffmpeg")
def test_copied_streams_and_short_videos_give_all_or_nothing(wave, files, sounds, tmp_path):
    flac, picture = files["a.flac"], ["-f", "lavfi", "-i", f"color=s=32x32:d={SECONDS}:r=5"]
    frames = [
        place for place in places(flac, b"\xff\xf8") if flac[place : place + 4] == flac[flac.index(b"\xff\xf8") :][:4]
    ]
    video = convert(wave, RATE, tmp_path / "video", {"a.webm": "-ar 48000"}, picture)["a.webm"].read_bytes()
    variants = {
        "a.flac with its frames twice": flac + flac[frames[0] :],
        "a.flac with no total and a blank stretch": put(with_total(flac, 0), frames[3], bytes(frames[-4] - frames[3])),
        "a.webm with a picture, cut": video[: len(video) * 6 // 10],
    }
    waves, rejects = hear(variants, tmp_path, [(None, None)])
    assert (list(waves), len(rejects)) == (["a.flac with its frames twice from 0"], 2)
    assert_holds_in_turn(*waves.values(), sounds["a.flac"], sounds["a.flac"])


def id3v2(body):
    frame = b"APIC" + (len(body) + 13).to_bytes(4) + b"\0\0\0image/png\0\3\0" + body
    return b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame


def ape(body):
    item = len(body).to_bytes(4, "little") + b"\2\0\0\0Cover Art (Front)\0" + body
    fields = b"APETAGEX" + b"".join(value.to_bytes(4, "little") for value in (2000, len(item) + 32, 1))
    return fields + b"\0\0\0\xa0" + bytes(8) + item + fields + b"\0\0\0\x80" + bytes(8)


@pytest.mark.usefixtures("each_ffmpeg")
def test_tags_pictures_chunks_and_padding_cost_no_file_its_place(files, sounds, tmp_path):
    picture, wav = noise(5001), files["a.wav"]
    variants = {f"{name} intact": data for name, data in files.items()}
    for name in ("a.mp3", "bare.mp3", "a.aac", "a.flac", "a.ogg", "a.wav", "a.wv", "a.m4a"):
        variants[f"{name} with ID3v1"] = files[name] + ID3V1
        variants[f"{name} with APE and ID3v1"] = files[name] + ape(picture) + ID3V1
    for name in ("a.mp3", "bare.mp3", "a.aac", "a.flac"):
        variants[f"{name} after a picture that can't be read"] = id3v2(picture) + files[name]
    for name in ("a.mp3", "bare.mp3", "a.wav", "a.opus"):
        variants[f"{name} padded"] = files[name] + bytes(2000)
        variants[f"{name} before ID3v2"] = files[name] + id3v2(picture)
    little, big = len(picture).to_bytes(4, "little"), len(picture).to_bytes(4)
    chunks = wav + b"iXML" + little + picture + b"\0id3 " + little + picture + b"\0"
    variants |= {
        "a.mp3 with Lyrics3": files["a.mp3"] + b"LYRICSBEGIN" + b"x" * 3000 + b"003011LYRICS200" + ID3V1,
        "a.wav with chunks": put(chunks, 4, (len(chunks) - 8).to_bytes(4, "little")),
        "a.wav with chunks that aren't counted or padded": wav + 2 * (b"_PMX" + little + picture),
        "a.wav with a cut tag": wav + b"LIST" + little + picture[:3000],
        "a.wav from sox's pipe": with_size("a.wav", wav, 0x7FFF_F000),
        "a.wav from ffmpeg's pipe": with_size("a.wav", wav, 0xFFFF_FFFF),
        "a.aiff with a chunk": files["a.aiff"] + b"ID3 " + big + picture + b"\0",
        "a.caf with a chunk": files["a.caf"] + b"free" + bytes(4) + big + picture,
        "a.w64 with a chunk": files["a.w64"] + b"list" + bytes(12) + (5025).to_bytes(8, "little") + picture,
    }
    waves, rejects = hear(variants, tmp_path)
    assert rejects == {}
    assert_whole(waves, sounds)


@pytest.mark.usefixtures("each_ffmpeg")
def test_what_ffmpeg_pipes_or_puts_beside_a_longer_video_is_whole(wave, paths, tmp_path):
    variants = {}
    for format in ("wav", "w64", "aiff", "au", "flac", "matroska -c:a flac"):
        command = [BUNDLED, "-v", "error", "-i", paths["a.wav"], "-f", *format.split(), "pipe:"]
        variants[f"a.wav piped as {format}"] = subprocess.run(command, capture_output=True, check=True).stdout
    video = ["-f", "lavfi", "-i", "color=size=16x16:rate=2:duration=6"]
    outputs = {"video.mp4": "-c:a alac -c:v mpeg4", "video.mkv": "-c:a flac -c:v mpeg4"}
    outputs |= {"late.mka": "-map 0 -c:a flac -output_ts_offset 7"}
    for name, path in convert(wave, RATE, tmp_path, outputs, video).items():
        variants[f"a.wav in {name}"] = path.read_bytes()
    waves, rejects = hear(variants, tmp_path)
    assert rejects == {}
    assert_whole(waves, {"a.wav": wave})


@pytest.mark.usefixtures("each_ffmpeg")
def test_a_span_that_ends_before_a_streams_cut_is_kept(files, sounds, tmp_path):
    variants = {"bare.mp3": files["bare.mp3"][:-50], "a.ogg": files["a.ogg"].rpartition(b"OggS")[0]}
    variants |= {name: files[name][:-2000] for name in ("a.mp3", "a.opus")}
    waves, rejects = hear(variants, tmp_path, [(1, 2), (2, None)])
    assert_same_sound(waves, {f"{name} from 1": sounds[name][RATE : 2 * RATE] for name in variants}, 0.01)
    assert all("cut short" in reason for reason in rejects.values())
