"""Packing a dataset again."""

import io
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import shardwriter
from shardwriter import Alignment, CorpusError, DatasetError, UsageError, Utterance
from tests.support.commands import run
from tests.support.datasets import listing, members
from tests.support.speech import audio_bytes

PLAIN = {"codec": None, "jobs": 1}
RECORDING = np.random.default_rng(0).integers(-9000, 9000, 6 * 8000).astype(np.int16)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Spans of a recording, and 40 clips of one speaker whose order only the index knows."""
    out, whole = tmp_path_factory.mktemp("repacking") / "first", audio_bytes(RECORDING, 8000)
    words = Alignment([(0.1, 0.4, "red"), (0.5, 0.9, "boat")])
    spans = [
        Utterance(
            f"span{n}", whole, "Red boat", "ben", start=n, end=n + 1, alignment=words, neighbors={f"span{n - 1}": 0.5}
        )
        for n in range(1, 6)
    ]
    clips = [
        Utterance(
            f"clip{99 - n}", audio_bytes(RECORDING[n * 800 :][:800], 8000), f"Take {n}", "anna", metadata={"n": n}
        )
        for n in range(40)
    ]
    shardwriter.pack([*spans, *clips], out, shard_size="100kB", **PLAIN)
    shardwriter.split(out, speakers={"test": ["ben"]})
    return out


def catalog(folder, *fields):
    files = json.loads((folder / "dataset.json").read_text())["catalog"]
    values = [
        [v for file in files[field] for v in pq.read_table(folder / file["path"])[field].to_pylist()]
        for field in ("id", *fields)
    ]
    return {id: rest for id, *rest in zip(*values, strict=True)}


@pytest.mark.parametrize("part", ["", "shards", "dataset.json"])
def test_all_that_the_dataset_knows_is_kept(first, part, tmp_path):
    shardwriter.pack(first / part, tmp_path, **PLAIN)
    fields = ["split", "speaker", "language", "recording", "start", "neighbors", "phonemes.word_ends", "metadata.n"]
    assert catalog(tmp_path, *fields) == catalog(first, *fields)
    assert catalog(tmp_path, "split", "start", "neighbors")["span3"] == [
        "test",
        3.0,
        [{"id": "span2", "distance": 0.5}],
    ]
    assert members(tmp_path, "json", "tokens").keys() == listing(first).keys()
    assert members(tmp_path, "phonemes.txt", "tokens") == members(first, "phonemes.txt")
    columns = [json.loads((folder / "dataset.json").read_text())["columns"] for folder in (first, tmp_path)]
    assert columns[0] == columns[1]
    shardwriter.split(tmp_path, last={"valid": 3})
    assert {id for id, (split,) in catalog(tmp_path, "split").items() if split == "valid"} == {
        "clip60",
        "clip61",
        "clip62",
    }
    wave, _ = soundfile.read(io.BytesIO(members(tmp_path, "flac")["span3"]), dtype="int16")
    assert wave.tolist() == RECORDING[24_000:32_000].tolist()


def test_some_of_its_tars_keep_their_splits(first, tmp_path):
    tar = listing(first)["span1"]["shard"]
    run("shardwriter", "pack", first / tar, "--out", tmp_path, "--codec", "none")
    expected = {id: [record["split"]] for id, record in listing(first).items() if record["shard"] == tar}
    assert catalog(tmp_path, "split") == expected
    assert expected["span1"] == ["test"]
    assert len(expected) < 45


def test_it_is_read_from_a_store_and_can_replace_itself(first, bucket, tmp_path):
    shardwriter.pack(first, bucket, **PLAIN)
    shardwriter.pack(f"{bucket}/shards", tmp_path, **PLAIN)
    shardwriter.pack(tmp_path / "shards", tmp_path, overwrite=True, **PLAIN)
    assert catalog(tmp_path, "split", "start") == catalog(first, "split", "start")
    assert members(tmp_path, "flac") == members(first, "flac")


def test_splits_and_phonemes_can_be_left_behind(first, tmp_path):
    corpus = shardwriter.open_corpus(first, None, shardwriter.ReadOptions(columns={"split": "", "phonemes": ""}))
    shardwriter.pack(corpus, tmp_path, language="en-gb", **PLAIN)
    record = listing(tmp_path)["span1"]
    assert (record["split"], record["phonemes"]) == (None, "ɹ ɛ d _ b əʊ t".split())
    with pytest.raises(UsageError, match="only leave one out"):
        shardwriter.read_corpus(first, columns={"text": "said"})


def test_a_strangers_tar_among_the_shards_is_refused(first, tmp_path):
    copy = shutil.copytree(first, tmp_path / "copy")
    shutil.copy(copy / "shards/000000.tar", copy / "shards/000099.tar")
    with pytest.raises(CorpusError, match=r"000099\.tar.*doesn't name it"):
        shardwriter.read_corpus(copy / "shards/000099.tar")


def test_damaged_audio_is_not_packed_again(first, tmp_path):
    copy = shutil.copytree(first, tmp_path / "copy")
    tar, flac = copy / listing(first)["span3"]["shard"], members(first, "flac")["span3"]
    tar.write_bytes(tar.read_bytes().replace(flac, members(first, "flac")["span4"].ljust(len(flac))[: len(flac)]))
    with pytest.raises(DatasetError, match="audio member of sample 'span3' fails its checksum"):
        shardwriter.pack(copy, tmp_path / "out", **PLAIN)


def test_its_corpus_is_still_a_repeat_afterwards(tmp_path):
    clips = [Utterance(f"u{n}", audio_bytes(RECORDING[n * 800 :][:800], 8000), "Take") for n in range(4)]
    shardwriter.pack(clips, tmp_path / "first", **PLAIN)
    shardwriter.split(tmp_path / "first", fractions={"valid": 0.5})
    shardwriter.pack(tmp_path / "first", tmp_path / "again", **PLAIN)
    assert shardwriter.pack(clips, tmp_path / "again", append=True).rejected == {"duplicate": 4}
