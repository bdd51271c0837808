"""Mixing and filtering."""

from collections import Counter

import numpy as np
import pytest

import shardwriter
from stream import CodecLM, Source, UsageError
from tests.support.batches import ids, loader, ranks
from tests.support.datasets import coded, listing, pack_coded


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """Ten samples of 2 s, whose ids `small` has too."""
    return pack_coded([coded(f"u{n}", 2, "s0", symbols="zea") for n in range(10)], tmp_path_factory.mktemp("other"))


def sourced(batches):
    return [pair for batch in batches for pair in zip(batch["source"].tolist(), batch["ids"], strict=True)]


def test_without_weights_each_sample_comes_once_with_its_own_data(small, other):
    batches = loader([other, Source(small, type=7)], CodecLM(prompt_prob=1))
    assert list(batches.vocab.items()) == list(zip("aezbcd", range(8, 14), strict=True))
    epoch = list(batches)
    assert sorted(sourced(epoch)) == sorted([(0, id) for id in listing(other)] + [(1, id) for id in listing(small)])
    for batch in epoch:
        assert batch["type"].tolist() == (7 * batch["source"]).tolist()
        assert (batch["y_lens"][batch["source"] == 0] == 301).all()
        assert (batch["x"][batch["source"] == 1] != batches.vocab["z"]).all()


def test_weights_sample_down_and_up(small, other):
    loaders = ranks({small: 1, other: 3}, CodecLM(prompt_prob=1), 2, epoch_samples=160)
    epochs = [[batch for one in loaders for batch in one] for _ in range(3)]
    for epoch in epochs:
        counts = Counter(sourced(epoch))
        assert Counter((source, count) for (source, _), count in counts.items()) == {(0, 1): 40, (1, 12): 10}
    assert {id for epoch in epochs for source, id in sourced(epoch) if source == 0} == set(listing(small))
    pairs = {(b["ids"][n], b["prompt_ids"][n]) for b in epochs[0] for n in b["source"].nonzero().ravel().tolist()}
    assert len(pairs) > 40, "repeats draw their own prompts"


def test_weights_by_hours(small, other):
    frames = Counter()
    for batch in loader({small: 2, other: 1}, weight_by="hours", epoch_hours=1.5):
        for source, length in zip(batch["source"].tolist(), batch["y_lens"].tolist(), strict=True):
            frames[source] += length
    assert [frames[source] / 75 / 3600 for source in (0, 1)] == pytest.approx([1, 0.5], rel=0.03)


def test_sources_with_different_codecs_are_refused(small, spoken_dataset):
    with pytest.raises(UsageError, match=r"imported.*encodec_24khz.*one codec"):
        loader([small, spoken_dataset])


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    corpus = [
        coded("a", 2, "ann", language="en", split="train", metadata={"mos": 4, "clean": True, "mic type": "x"}),
        coded("b", 4, "ann", language="de", split="train", metadata={"mos": 2.5, "clean": False}),
        coded("c", 6, "7", language="en", split="train", metadata={"mos": 3.5, "tags": ["t"]}),
        coded("d", 8, None, language="fr", split="train"),
        coded("e", 2, "ann", language="en", split="dev"),
    ]
    return pack_coded(corpus, tmp_path_factory.mktemp("labelled"))


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("2 < duration <= 6", "bc"),
        ("speaker == 'ann'", "ab"),
        ("speaker != 'ann'", "c"),
        ("speaker is None", "d"),
        ("language in ['de', 'fr']", "bd"),
        ("speaker not in ('ann',)", "c"),
        ("3 <= mos", "ac"),
        ("not mos >= 3", "b"),
        ("mos in [4, 2.5]", "ab"),
        ("mos > 3.7 or frames > 500", "ad"),
        ("clean and\nduration < 9", "a"),
        ("metadata['mic type'] == 'x'", "a"),
        ("recording is None and id not in []", "abcd"),
    ],
)
def test_where(labelled, where, expected):
    assert "".join(sorted(ids(loader(labelled, split="train", where=where)))) == expected


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("__import__('os').getcwd()", "not a comparison"),
        ("duration > len('a')", "not a plain value"),
        ("speaker == ann", "quotes"),
        ("speaker == 7", "quotes"),
        ("speaker in [7]", "quotes"),
        ("quality > 3", "It has duration.*mos"),
        ("tags == 't'", "not a field"),
        ("'a' in speaker", "not supported"),
        ("mos >", "can't be read"),
        ("mos > 9", "where: 4"),
    ],
)
def test_a_wrong_filter_is_explained(labelled, where, words):
    with pytest.raises(UsageError, match=words):
        loader(labelled, split="train", where=where)


def test_splits_must_be_chosen_and_sources_can_share_a_url(labelled):
    with pytest.raises(UsageError, match="several splits: dev, train"):
        loader(labelled)
    assert sorted(ids(loader(labelled, split=["dev", "train"]))) == list("abcde")
    sources = [Source(labelled, split="dev"), Source(labelled, where="language == 'en'")]
    assert sorted(sourced(loader(sources, split="train", where="duration < 5"))) == [(0, "e"), (1, "a")]


def test_what_is_left_out_is_no_prompt_either(small):
    left_out = {f"u{n}" for n in range(0, 120, 2)}
    batches = loader(small, CodecLM(prompt_prob=1), exclude_ids=left_out, exclude_speakers=["s0"])
    epoch = list(batches)
    kept = {f"u{n}" for n in range(21, 120, 2)}
    assert set(ids(epoch)) == kept
    assert {id for batch in epoch for id in batch["prompt_ids"]} - {None} <= kept
    assert (batches.stats()["skipped/listed_id"], batches.stats()["skipped/listed_speaker"]) == (60, 10)


def test_sources_with_more_codebooks_give_their_first_ones(small, tmp_path):
    codes = np.arange(8 * 150).reshape(8, 150) % 1000
    pack_coded([shardwriter.Utterance("deep", codes=codes, phonemes="a")], tmp_path)
    (batch,) = loader([small, tmp_path], batch_size=200)
    row = batch["y"][batch["ids"].index("deep")]
    assert row[:, :150].tolist() == codes[:2].tolist()
    assert (row[:, 150:] == 1024).all()


def test_a_list_that_leaves_nothing_out_is_warned_of(small):
    with pytest.warns(UserWarning, match="exclude_speakers matches nothing"):
        loader(small, exclude_speakers=["S1"])
