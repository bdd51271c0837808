"""docs/format.md is enough to write another reader. `read` follows it, and uses nothing of the package."""

import hashlib
import io
import json
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import soundfile

import shardwriter
from tests.support.commands import ROOT
from tests.support.datasets import coded, energy, grown_utterances, listing, write_grown_dataset
from tests.support.sound import assert_holds_in_turn
from tests.support.speech import audio_bytes, sweep, tone

DECODERS = {
    "json": json.loads,
    "alignment": json.loads,
    "audio": bytes,
    "phonemes": lambda data: data.decode().split(" "),
    "codes": lambda data: np.load(io.BytesIO(data)),
    "feature": lambda data: np.load(io.BytesIO(data)),
}


def read(folder):
    """By id, each sample's columns, and under "facts" its catalog's fields."""

    def checked(file):
        data = Path(folder, file["path"]).read_bytes()
        assert len(data) == file["size"]
        assert file["sha256"] in (None, hashlib.sha256(data).hexdigest())
        return data

    def rows(file):
        return pq.read_table(io.BytesIO(checked(file))).to_pylist()

    text = (folder / "dataset.json").read_bytes()
    manifest = json.loads(text)
    assert (manifest["format"], manifest["version"]) == ("speechshards", 1)
    assert manifest["checksum"] == hashlib.sha256(text.rpartition(b",")[0]).hexdigest()
    catalog = {name: [row[name] for file in own for row in rows(file)] for name, own in manifest["catalog"].items()}
    samples = {}
    for files in (shard["files"] for shard in manifest["shards"]):
        for number, row in enumerate(rows(files["index"])):
            sample = {"facts": {name: values[len(samples)] for name, values in catalog.items()}}
            for name, column in manifest["columns"].items():
                if name == "audio":
                    fields, tar = row, "copies" if row["audio.copied"] else "main"
                elif f"tar/{name}" in files:
                    fields, tar = rows(files[f"index/{name}"])[number], f"tar/{name}"
                else:
                    fields, tar = row, "tokens"
                if fields.get(f"{name}.size") is not None:
                    data = checked(files[tar])[fields[f"{name}.offset"] :][: fields[f"{name}.size"]]
                    assert zlib.crc32(data) == fields[f"{name}.crc32"]
                    sample[name] = DECODERS[column["kind"]](data)
            samples[row["id"]] = sample
    assert {len(values) for values in catalog.values()} == {len(samples)} == {manifest["samples"]}
    return samples


def test_a_grown_dataset(tmp_path):
    samples = read(write_grown_dataset(tmp_path))
    assert list(samples) == list(listing(tmp_path))
    for number, given in enumerate(grown_utterances()):
        sample, facts = samples[given.id], samples[given.id]["facts"]
        assert (sample["json"]["text"], sample["audio"]) == (given.text, given.audio)
        assert (sample["phonemes"], sample["letters"]) == (given.phonemes, list(given.text))
        assert np.array_equal(sample["codes"], given.codes)
        assert np.allclose(sample["energy"], energy(tone(0.2, 200 + number), 16_000), atol=1e-4)
        assert (sample["codes"].dtype.str, sample["energy"].dtype.str) == ("<i2", "<f4")
        assert (facts["speaker"], facts["split"]) == (given.speaker, ("test", "valid", "train")[number // 2])
        assert [facts[f"{name}.length"] for name in ("codes", "letters", "energy")] == [15, 2, 20]


def test_adopted_tars_with_copied_audio(tmp_path):
    plain = audio_bytes(tone(0.2))
    joined = 2 * audio_bytes(sweep(5), format="OGG")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, data in (("plain.wav", plain), ("joined.ogg", joined)):
            (tmp_path / name).write_bytes(data)
            tar.add(tmp_path / name, name)
    shardwriter.index(tmp_path / "a.tar", tmp_path / "out", codec=None, phonemizer=None, jobs=1)
    samples = read(tmp_path / "out")
    assert (samples["plain"]["audio"], samples["joined"]["audio"][:4]) == (plain, b"fLaC")
    assert_holds_in_turn(soundfile.read(io.BytesIO(samples["joined"]["audio"]))[0], sweep(5), sweep(5))


def test_the_first_releases_dataset():
    samples = read(ROOT / "tests/fixtures/version_1/dataset")
    assert len(samples) == 24
    for id, sample in samples.items():
        assert np.array_equal(sample["codes"], coded(id, sample["facts"]["codes.length"] / 75).codes)


def test_every_key_and_field_is_documented(tmp_path):
    manifest = json.loads((write_grown_dataset(tmp_path) / "dataset.json").read_text())
    names = {*manifest, *manifest["settings"], *manifest["columns"]["codes"]["codec"]}
    names |= {key for column in manifest["columns"].values() for key in column}
    for index in [*tmp_path.glob("index/*"), *tmp_path.glob("columns/*/*.parquet")]:
        names |= {name.rpartition(".")[2] for name in pq.read_schema(index).names}
    page = (ROOT / "docs/format.md").read_text()
    assert [name for name in names if f"`{name}`" not in page and f".{name}`" not in page] == []
