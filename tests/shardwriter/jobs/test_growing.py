"""Appending samples and adding columns."""

import io
import json
import shutil
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
import webdataset

import shardwriter
from shardwriter import CorpusError, DatasetError, UsageError, Utterance
from shardwriter.format.manifest import CodecInfo, read_manifest
from shardwriter.storage.store import Store
from stream import CodecLM, Waveform
from tests.support.batches import assert_same_batches, ids, loader
from tests.support.commands import error_line, json_lines, run
from tests.support.datasets import coded, coded_corpus, digests, listing, members, pack_coded
from tests.support.speech import audio_bytes, tone

PROMPTED = CodecLM(prompt_prob=0.5)


def unchanged_files(before, folder):
    return {path for path, digest in before.items() if digests(folder).get(path) == digest}


def clock(wave, sample_rate):
    """A feature of 100 frames a second, each holding its own time."""
    return np.arange(-(-len(wave) * 100 // sample_rate)) / 100


class Levels:
    """A user's codec, with no source to load it from. A frame's codes are its eight samples, rounded."""

    device, precision = torch.device("cpu"), "float32"
    sample_rate, hop_length, frame_rate, codebooks, codebook_size = 16_000, 8, 2000.0, 8, 256

    def __init__(self, fingerprint="1"):
        sizes = {"sample_rate": 16_000, "hop_length": 8, "frame_rate": 2000.0, "codebooks": 8, "codebook_size": 256}
        self.info = CodecInfo(name="levels", fingerprint=fingerprint, **sizes)

    def encode(self, waves):
        return [((wave + 1) * 127.5).round().long().reshape(-1, 8).T for wave in waves]


@pytest.fixture
def grown(spoken_dataset, tmp_path):
    return shutil.copytree(spoken_dataset, tmp_path / "grown")


def test_an_append_takes_a_codec_object_that_has_no_source(tmp_path):
    waves = {"first": tone(0.5), "second": tone(1) / 2}
    first, second = ([Utterance(id, audio_bytes(wave))] for id, wave in waves.items())
    shardwriter.pack(first, tmp_path, codec=Levels(), phonemizer=None, jobs=1)
    for options in ({}, {"codec": Levels("2")}):
        with pytest.raises(UsageError, match="Use that codec here"):
            shardwriter.pack(second, tmp_path, append=True, jobs=1, **options)
    assert shardwriter.pack(second, tmp_path, codec=Levels(), append=True, jobs=1).samples == 1
    stored = members(tmp_path, "codes.npy")
    for id, wave in waves.items():
        np.testing.assert_allclose(np.load(io.BytesIO(stored[id])).T.ravel(), (wave + 1) * 127.5, atol=0.51)
    assert shardwriter.verify(tmp_path)


@pytest.mark.usefixtures("short_rounds")
@pytest.mark.parametrize("place", ["folder", "s3"])
def test_an_append_disturbs_nothing_that_was_there(place, tmp_path, request):
    url = tmp_path if place == "folder" else request.getfixturevalue("bucket")
    pack_coded(coded_corpus(60, 4, symbols="bd", metadata={"old": 1}), url, shard_size="100kB")
    before, records, expected = digests(tmp_path), listing(url), list(loader(url, PROMPTED, batch_size=4))
    running = loader(url, PROMPTED, batch_size=4)
    batches = iter(running)
    first = list(islice(batches, 2))
    more = coded_corpus(30, 5, prefix="new", symbols="abc", metadata={"new": "x"})
    summary = shardwriter.pack([*more, Utterance("bad", codes=[[-1], [0]])], url, append=True)

    assert (summary.samples, summary.rejected) == (30, {"bad codes": 1})
    assert json_lines(Store(url).read(summary.rejected_path).decode())[0]["id"] == "bad"
    assert before.keys() - unchanged_files(before, tmp_path) <= {"dataset.json"}
    assert_same_batches([*first, *batches], expected)
    assert list(listing(url).items())[:60] == list(records.items())
    later = loader(url, PROMPTED)
    assert later.vocab == running.vocab | {"a": 10, "c": 11}
    assert sorted(ids(later)) == sorted([*records, *(utterance.id for utterance in more)])
    assert [len(ids(loader(url, where=where))) for where in ("old == 1", "new == 'x'")] == [60, 30]
    manifest = read_manifest(Store(url))
    assert (manifest.samples, manifest.speakers, manifest.rejected) == (90, 5, {"bad codes": 1})


def test_appending_what_is_there_is_a_repeat_and_anything_else_under_its_id_an_error(tmp_path):
    old = Utterance("a", audio_bytes(tone(1)), "one")
    shardwriter.pack([old], tmp_path, codec=None)
    assert shardwriter.pack([old], tmp_path, append=True).samples == 0
    summary = shardwriter.pack([old, replace(old, id="b")], tmp_path, append=True)
    assert (summary.samples, summary.rejected, list(listing(tmp_path))) == (1, {"duplicate": 1}, ["a", "b"])
    for change, words in [({"text": "two"}, "text"), ({"audio": audio_bytes(tone(1, 330))}, "audio")]:
        with pytest.raises(CorpusError, match=rf"'a' but differ in their {words}.*{tmp_path}.*x\.csv:3"):
            shardwriter.pack([replace(old, source="x.csv:3", **change)], tmp_path, append=True)


def test_an_append_keeps_to_the_datasets_codec_phonemizer_and_settings(grown, audiocraft, tmp_path):
    new = [Utterance("new", audio_bytes(tone(2)), "ich")]
    for options, words in [({"codec": audiocraft[0]}, "shardwriter add"), ({"codec": None}, "absent")]:
        with pytest.raises(UsageError, match=words):
            shardwriter.pack(new, grown, append=True, **options)
    with pytest.raises(UsageError, match="phonemes are from espeak"):
        shardwriter.pack(new, grown, append=True, phonemizer=lambda texts, language: texts)
    with pytest.raises(DatasetError, match="No dataset"):
        shardwriter.pack(new, tmp_path / "absent", append=True)
    shardwriter.pack([replace(new[0], id="old")], tmp_path / "de", codec=None, language="de", audio_format="opus")
    shardwriter.pack(new, tmp_path / "de", append=True)
    assert listing(tmp_path / "de")["new"]["phonemes"] == ["ɪ", "ç"]
    assert set(members(tmp_path / "de", "opus")) == {"old", "new"}


@pytest.mark.usefixtures("short_rounds")
def test_added_codes_and_phonemes_equal_packed_ones_and_disturb_nothing(grown, spoken, audiocraft, tmp_path):
    before, expected = digests(grown), list(loader(grown, PROMPTED, batch_size=4))
    running = loader(grown, PROMPTED, batch_size=4)
    batches = iter(running)
    first, state = list(islice(batches, 2)), running.state_dict()
    assert "encodec_16khz to 32 samples" in run("shardwriter", "add", grown, "--codec", audiocraft[0]).stdout
    assert shardwriter.add(grown, language="en-gb", name="british", jobs=1).samples == 32

    assert before.keys() - unchanged_files(before, grown) == {"dataset.json"}
    assert_same_batches([*first, *batches], expected)
    resumed = loader(grown, PROMPTED, batch_size=4)
    resumed.load_state_dict(state)
    assert_same_batches(resumed, expected[2:])
    shardwriter.pack(spoken, tmp_path / "packed", codec=audiocraft[0], language="en-gb", shard_size="1MB", jobs=1)
    recipe = CodecLM(prompt_prob=0.5, stretch_prob=0.2)
    by_name = replace(recipe, codes_column="encodec_16khz", phonemes_column="british")
    assert_same_batches(loader(grown, by_name), loader(tmp_path / "packed", recipe), exact=False)
    stock = list(webdataset.WebDataset(str(grown / "columns/encodec_16khz/000000.tar"), shardshuffle=False).decode())
    assert [sample["__key__"] for sample in stock] == [r["key"] for r in listing(grown).values()][: len(stock)]
    assert len(stock[0]["encodec_16khz.npy"]) == 4

    summary = shardwriter.pack([Utterance("new", spoken / "ada/0.wav", "Hello")], grown, append=True)
    assert len(summary.notes) == 2
    assert "new" in ids(loader(grown, replace(by_name, stretch_prob=0)))


def test_codes_added_to_a_dataset_without_any_become_its_default(spoken, spoken_dataset, encodec_path, tmp_path):
    shardwriter.pack(spoken, tmp_path, codec=None, shard_size="1MB", jobs=1)
    assert shardwriter.add(tmp_path, codec=encodec_path, jobs=1).column == "codes"
    assert listing(tmp_path) == listing(spoken_dataset)
    shardwriter.pack([Utterance("new", spoken / "ada/0.wav", "Hello")], tmp_path, append=True)
    assert len(ids(loader(tmp_path))) == 33


def test_a_feature_of_ones_own_stays_in_step_with_a_stretch_and_a_crop(grown):
    shardwriter.add(grown, feature=clock, frame_rate=100, jobs=1)
    for batch in loader(grown, Waveform(features=["clock"], stretch_prob=0.5, stretch=0.3, crop_seconds=1)):
        assert batch["features/clock_lengths"].tolist() == np.ceil(batch["wav_lengths"].numpy() / 160).tolist()
        times = (batch["crop_start"][:, None] / 16_000 + torch.arange(100) / 100) * batch["speed"][:, None]
        real = np.arange(100) < batch["features/clock_lengths"].numpy()[:, None]
        assert np.abs((batch["features/clock"] - times).numpy()[real]).max() <= 0.0151
    summary = shardwriter.pack([Utterance("new", audio_bytes(tone(1)))], grown, append=True)
    assert "Samples without clock: 1" in str(summary)
    assert loader(grown, Waveform(features=["clock"])).stats()["skipped/no_clock"] == 1
    assert shardwriter.add(grown, feature=clock, frame_rate=100).samples == 1
    assert len(ids(loader(grown, Waveform(features=["clock"])))) == 33


def test_pitch(tmp_path):
    shardwriter.pack([Utterance("a", audio_bytes(np.concatenate([tone(0.5), np.zeros(8000)])))], tmp_path, codec=None)
    shardwriter.add(tmp_path, feature="pitch")
    hertz = np.load(io.BytesIO(members(tmp_path, "pitch.npy", "columns/pitch")["a"]))
    assert len(hertz) == 1 + 22_050 // 256
    assert hertz[5:35] == pytest.approx(220, rel=0.01)
    assert not hertz[55:].any()
    assert json.loads(run("shardwriter", "info", "--json", tmp_path).stdout)["columns"]["pitch"]["samples"] == 1
    shardwriter.pack([Utterance("b", audio_bytes(tone(0.3, 440)))], tmp_path, append=True)
    both = np.concatenate([np.load(io.BytesIO(m)) for m in members(tmp_path, "pitch.npy", "columns/pitch").values()])
    column, voiced = read_manifest(Store(tmp_path)).columns["pitch"], both[both > 0].astype(float)
    assert (column.samples, column.mean, column.std) == pytest.approx((2, voiced.mean(), voiced.std()))
    assert 250 < column.mean < 400


def test_what_cant_be_added_is_explained(grown, encodec_path, tmp_path):
    assert "exactly one" in error_line("shardwriter", "add", grown, status=2)
    for options, words in [
        ({"codec": encodec_path}, "already has the column codes"),
        ({"language": "de", "name": "phonemes"}, "made another way"),
        ({"language": "de", "name": "../x"}, "can't name a column"),
        ({"language": "de", "name": "audio"}, "kept for audio"),
        ({"feature": "energy"}, "no feature"),
        ({"feature": clock}, "frame_rate"),
    ]:
        with pytest.raises(UsageError, match=words):
            shardwriter.add(grown, **options)
    with pytest.raises(UsageError, match="no audio"):
        shardwriter.add(pack_coded([coded("a", 1)], tmp_path / "bare"), feature=clock, frame_rate=100)


def test_a_change_made_meanwhile_is_not_overwritten(grown):
    def slow_listing():
        shardwriter.split(grown, fractions={"test": 0.1})
        yield Utterance("new", audio_bytes(tone(1)))

    with pytest.raises(DatasetError, match="Another job"):
        shardwriter.pack(slow_listing(), grown, append=True)
    assert read_manifest(Store(grown)).splits == {"test": 3, "train": 29}
    assert not (grown / ".unfinished").exists()


def test_an_append_keeps_to_added_phonemes_and_to_metadata_types(tmp_path):
    def said(id, **metadata):
        return Utterance(id, audio_bytes(tone(1)), "ich", metadata=metadata)

    shardwriter.pack([said("a", mos=3, mic="x"), said("b", mos="NA")], tmp_path, codec=None, phonemizer=None)
    shardwriter.add(tmp_path, language="de")
    summary = shardwriter.pack([said("c", mos=4.5, mic=7), said("d", mos="NA")], tmp_path, append=True)
    assert {tuple(record["phonemes"]) for record in listing(tmp_path).values()} == {("ɪ", "ç")}
    assert "take as missing: mos, mic" in str(summary)
    assert [sorted(ids(loader(tmp_path, where=where))) for where in ("mos > 2", "mic == 'x'")] == [["a", "c"], ["a"]]


def test_ready_codes_and_phonemes_are_not_taken_for_the_datasets_own(spoken, tmp_path):
    (tmp_path / "arrays").mkdir()
    np.save(tmp_path / "arrays/codes.npy", np.ones((1, 100, 2), np.int16))
    (tmp_path / "arrays/codes.jsonl").write_text('{"id": "row", "phonemes": "a b"}')
    with pytest.raises(UsageError, match="different codecs"):
        shardwriter.pack(
            tmp_path / "arrays", pack_coded([coded("a", 1)], tmp_path / "slow", frame_rate=50), append=True
        )
    shardwriter.pack(tmp_path / "arrays", tmp_path / "out")
    assert read_manifest(Store(tmp_path / "out")).columns["phonemes"].phonemizer is None
    both = [shardwriter.open_corpus(source) for source in (tmp_path / "arrays", spoken / "ada")]
    assert "Samples without codes: 8" in str(shardwriter.pack(both, tmp_path / "both"))


def test_spans_are_known_again_after_their_corpus_has_moved(tmp_path):
    for folder, options in (("here", {"codec": None}), ("there", {"append": True})):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.wav").write_bytes(audio_bytes(tone(2)))
        shardwriter.pack([Utterance("a", tmp_path / folder / "a.wav", start=1, end=2)], tmp_path / "out", **options)
    assert read_manifest(Store(tmp_path / "out")).rejected == {"duplicate": 1}
