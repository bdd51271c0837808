from collections import Counter

import pytest

import shardwriter
from shardwriter import UsageError
from stream import CodecLM
from tests.support.batches import assert_same_batches, ids, loader
from tests.support.commands import run
from tests.support.datasets import coded, coded_corpus, digests, listing, pack_coded


@pytest.fixture
def url(tmp_path):
    """200 samples, 20 for each of 10 speakers."""
    return pack_coded(coded_corpus(200, 10), tmp_path / "data", shard_size="300kB")


def splits_of(url):
    return {id: record["split"] for id, record in listing(url).items()}


def test_fractions_are_exact_reproducible_and_change_only_the_catalog(url, tmp_path):
    before, running = digests(url), loader(url)
    printed = run("shardwriter", "split", url, "--fraction", "valid=0.1", "--fraction", "test=5%").stdout
    assert printed == "Splits: test (10), train (170), valid (20)\n"
    assert Counter(splits_of(url).values()) == {"test": 10, "train": 170, "valid": 20}
    assert {path for path, digest in before.items() if digests(url)[path] != digest} == {"dataset.json"}
    assert len(ids(running)) == 200
    for seed in (0, 1):
        again = pack_coded(coded_corpus(200, 10)[::-1], tmp_path / str(seed))
        shardwriter.split(again, fractions={"valid": 0.1, "test": 0.05}, seed=seed)
        assert (splits_of(again) == splits_of(url)) == (seed == 0)


def test_held_out_speakers_and_last_utterances(url):
    run("shardwriter", "split", url, "--speaker", "test=s3", "--speakers", "unseen=2", "--last", "valid=2")
    by_split = {}
    for record in listing(url).values():
        by_split.setdefault(record["split"], []).append(record)
    speakers = {name: {record["speaker"] for record in records} for name, records in by_split.items()}
    assert (speakers["test"], len(speakers["unseen"]), len(speakers["train"])) == ({"s3"}, 2, 7)
    assert speakers["valid"] == speakers["train"]
    assert not speakers["train"] & (speakers["test"] | speakers["unseen"])
    assert Counter(int(record["id"][1:]) % 20 for record in by_split["valid"]) == {18: 7, 19: 7}


def test_no_prompt_crosses_a_split_even_when_several_are_read(url):
    shardwriter.split(url, fractions={"valid": 0.3})
    splits = splits_of(url)
    for scope in ("nearby", "speaker"):
        batches = list(loader(url, CodecLM(prompt_prob=1, prompt_scope=scope), split=["train", "valid"]))
        pairs = [pair for batch in batches for pair in zip(batch["ids"], batch["prompt_ids"], strict=True) if pair[1]]
        assert {(splits[id], splits[prompt]) for id, prompt in pairs} == {("train", "train"), ("valid", "valid")}


def test_a_corpuss_own_splits_are_kept(tmp_path):
    pack_coded([*coded_corpus(20, 2, split="train"), *coded_corpus(5, 1, prefix="t", split="test")], tmp_path)
    expected = list(loader(tmp_path, split="test"))
    assert shardwriter.split(tmp_path, last={"valid": 50}) == {"test": 5, "train": 2, "valid": 18}
    assert_same_batches(loader(tmp_path, split="test"), expected)
    assert "In no split: 1" in str(shardwriter.pack([coded("late", 2)], tmp_path, append=True))
    assert shardwriter.split(tmp_path, rest="train") == {"test": 5, "train": 3, "valid": 18}
    pack_coded([coded("only", 2)], tmp_path, overwrite=True)
    assert not list(tmp_path.glob("catalog/00000[1-9]"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "Say what"),
        ({"fractions": {"dev": 0.1}}, "never redrawn"),
        ({"fractions": {"a": 1}}, "would get 180 of the 180"),
        ({"fractions": {"a": 10}}, "5% or 0.05"),
        ({"speakers": {"a": ["S1"]}}, "speaker 'S1'"),
        ({"last": {"a": 1}, "within": "test"}, "--within.*dev, train"),
    ],
)
def test_a_wrong_split_is_explained(url, options, words):
    shardwriter.split(url, fractions={"dev": 0.1})
    with pytest.raises(UsageError, match=words):
        shardwriter.split(url, **options)
