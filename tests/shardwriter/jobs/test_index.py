"""Adopting tars where they lie."""

import io
import json
import shutil
import tarfile

import pytest
import soundfile
import soxr

import shardwriter
from shardwriter import UsageError
from stream import CodecLM, DatasetError, Waveform
from tests.support import s3
from tests.support.batches import ids, loader
from tests.support.codes import assert_stored_codes_are_encodecs
from tests.support.commands import run
from tests.support.datasets import coded, digests, listing, pack_coded
from tests.support.sound import assert_holds_in_turn, assert_same_sound, decode, delivered
from tests.support.speech import audio_bytes, library_encodec, sweep, tone


def write_tar(path, files, mode="w"):
    with tarfile.open(path, mode) as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


@pytest.fixture
def tars(spoken, tmp_path):
    (tmp_path / "tars").mkdir()
    for number, voice in enumerate(("ada", "ben")):
        files = {}
        for n in range(4):
            facts = {"id": f"{voice}/{n}", "speaker": voice, "text": (spoken / voice / f"{n}.txt").read_text().strip()}
            files |= {
                f"{voice}{n}.json": json.dumps(facts).encode(),
                f"{voice}{n}.wav": (spoken / voice / f"{n}.wav").read_bytes(),
            }
        write_tar(tmp_path / "tars" / f"part-{number}.tar", files)
    return tmp_path / "tars"


def by_id(batches, key, lengths):
    return {id: b[key][n][..., : b[lengths][n]].tolist() for b in batches for n, id in enumerate(b["ids"])}


@pytest.mark.parametrize(
    ("tars_on", "index_on"),
    [
        pytest.param("folder", "folder", marks=pytest.mark.soak),
        ("s3", "folder"),
        pytest.param("folder", "s3", marks=pytest.mark.soak),
        pytest.param("s3", "s3", marks=pytest.mark.soak),
    ],
)
def test_adopted_tars_stream_like_a_packed_dataset(
    tars, spoken, spoken_dataset, encodec_path, tmp_path, bucket, tars_on, index_on
):
    before = digests(tars)
    for path in tars.iterdir():
        s3.client().put_object(Bucket=bucket.removeprefix("s3://"), Key=f"tars/{path.name}", Body=path.read_bytes())
    source = f"{tars if tars_on == 'folder' else bucket + '/tars'}/part-{{0..1}}.tar"
    out = tmp_path / "out" if index_on == "folder" else f"{bucket}/out"
    assert shardwriter.index(source, out, codec=encodec_path, jobs=1).samples == 8
    assert not (tmp_path / "out/shards").exists()
    assert listing(out)["ben/0"]["shard"].endswith("tars/part-1.tar")
    for recipe, keys in [(Waveform(), ("wav", "wav_lengths")), (CodecLM(), ("y", "y_lens"))]:
        packed = by_id(loader(spoken_dataset, recipe, where=f"id in {list(listing(out))}"), *keys)
        assert by_id(loader(out, recipe, num_workers=1), *keys) == packed
    paths = {id: spoken / f"{id}.wav" for id in listing(out)}
    assert_same_sound(delivered(out), {id: soxr.resample(*soundfile.read(path), 16_000) for id, path in paths.items()})
    if (tars_on, index_on) == ("folder", "folder"):
        assert_stored_codes_are_encodecs(out, {"ben/0": paths["ben/0"]}, library_encodec(encodec_path))
    (batch,) = loader(out, CodecLM(prompt_prob=1, stretch_prob=1), where="speaker == 'ada'")
    assert all(batch["prompt_ids"])
    shardwriter.index(source, out, codec=None, overwrite=True)
    assert digests(tars) == before


def test_real_tars(corpora, tmp_path):
    run(
        "shardwriter",
        "index",
        corpora / "webdataset_mp3_json/EN-B000000.tar",
        "--out",
        tmp_path / "a",
        "--codec",
        "none",
    )
    shardwriter.index(next((corpora / "wenet_shard").rglob("*.tar")), tmp_path / "a", append=True)
    lengths = {
        id: len(wave)
        for id, wave in by_id(loader(tmp_path / "a", Waveform(sample_rate=48_000)), "wav", "wav_lengths").items()
    }
    assert lengths == {id: r["num_samples"] * 48_000 // r["sample_rate"] for id, r in listing(tmp_path / "a").items()}
    assert len(lengths) == 10
    sources = []
    for path in (corpora / "webdataset_mp3_json/EN-B000000.tar", next((corpora / "wenet_shard").rglob("*.tar"))):
        with tarfile.open(path) as tar:
            for member in (member for member in tar if member.name.endswith((".mp3", ".wav"))):
                (tmp_path / "member").write_bytes(tar.extractfile(member).read())
                samples, rate = decode(tmp_path / "member")
                sources.append(soxr.resample(samples[:, 0], rate, 16_000))
    waves = delivered(tmp_path / "a")
    assert_same_sound(waves, dict(zip(listing(tmp_path / "a"), sources, strict=True)), error=0.01, slack=1024)


def test_only_audio_that_the_loader_cant_decode_is_copied(tmp_path):
    joined = audio_bytes(sweep(1), format="MP3") * 3
    write_tar(tmp_path / "a.tar", {"plain.mp3": audio_bytes(tone(1), format="MP3"), "joined.mp3": joined})
    assert "where they lie: 1" in str(shardwriter.index(tmp_path / "a.tar", tmp_path / "out", codec=None))
    with tarfile.open(tmp_path / "out/shards/000000.tar") as tar:
        assert tar.getnames() == ["000000-000001.json", "000000-000001.flac"]
    waves = delivered(tmp_path / "out")
    assert_holds_in_turn(waves.pop("joined"), *[sweep(1)] * 3)
    assert_same_sound(waves, {"plain": tone(1)}, error=0.1)


def test_a_tar_that_changes_or_cant_be_adopted_is_named(tars, tmp_path):
    shardwriter.index(tars, tmp_path / "out", codec=None)
    shutil.copy(tars / "part-0.tar", tars / "part-1.tar")
    with pytest.raises(DatasetError, match=r"tars/part-1\.tar: the audio member of sample 'ben/"):
        ids(loader(tmp_path / "out"))
    write_tar(tmp_path / "a.tar.gz", {"a.wav": audio_bytes(tone(1))}, "w:gz")
    with pytest.raises(UsageError, match="uncompressed tar"):
        shardwriter.index(tmp_path / "a.tar.gz", tmp_path / "zipped", codec=None)
    with pytest.raises(UsageError, match="Use `pack`"):
        shardwriter.index(tars, tmp_path / "trimmed", codec=None, trim_silence=True)


def test_no_job_writes_over_its_input_or_a_users_tar(tars, tmp_path):
    (tmp_path / "mine").mkdir()
    mine = tars.rename(tmp_path / "mine/shards")
    (mine / "part-0.tar").rename(mine / "000000.tar")
    before = digests(mine)
    for job in (shardwriter.pack, shardwriter.index):
        with pytest.raises(UsageError, match="keeps its own files"):
            job(mine, tmp_path / "mine", codec=None)
    with pytest.raises(UsageError, match=r"000000\.tar is there already"):
        pack_coded([coded("a", 1)], tmp_path / "mine")
    assert digests(mine) == before
    shardwriter.pack(mine, tmp_path / "packed", codec=None, phonemizer=None)
    with pytest.raises(UsageError, match="is a dataset, whose own jobs may delete"):
        shardwriter.index(tmp_path / "packed/shards/000000.tar", tmp_path / "packed", codec=None, overwrite=True)
    (tmp_path / "packed/dataset.json").unlink()
    assert list(listing(pack_coded([coded("after a cut job", 1)], tmp_path / "packed"))) == ["after a cut job"]
