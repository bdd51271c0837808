import json
import shutil
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from tokenizers import Tokenizer

import shardwriter
from shardwriter import Utterance
from stream import DelayedCodes, PreferencePairs, Source, UsageError
from stream.tools.plan_report import plan_report
from tests.stream.cases.voices import takes
from tests.support.batches import ids, loader, ranks
from tests.support.datasets import digests, members
from tests.support.voices import LYRICS, TAGS, album, pack_songs, song, song_codes, train_tokenizer

P, I = 1024, 1025  # noqa: E741
SHAPE = {"block_size": 200, "t_text": 140}


@pytest.fixture
def pair(request):
    return takes(request.getfixturevalue)


def delayed(codes, delays, width, pad=P):
    return [
        [pad] * delay + list(row) + [pad] * (width - delay - len(row)) for row, delay in zip(codes, delays, strict=True)
    ]


def test_the_delay_pattern(tmp_path):
    out = pack_songs([Utterance("a", text="hi", codes=np.arange(1, 10).reshape(3, 3))], tmp_path)
    recipe = DelayedCodes(block_size=11, t_text=4, inference=True)
    (batch,) = loader(out, recipe)
    assert batch["y"].tolist() == [[[1, 2, 3, P, P, P, P], [P, 4, 5, 6, P, P, P], [P, P, 7, 8, 9, P, P]]]
    assert batch["x"][0].tolist() == [
        [104, 105, *[256] * 9],
        [P, P, I, 1, 2, 3, P, P, P, P, P],
        [P, P, I, P, 4, 5, 6, P, P, P, P],
        [P, P, I, P, P, 7, 8, 9, P, P, P],
    ]
    assert (batch["text"], batch["text_offset"]) == (["hi"], 2)
    (batch,) = loader(out, replace(recipe, min_text_offset=4, text_pad=0, semantic_pad=40_000, coarse_infer=2000))
    assert batch["x"][0, :3, 3:6].tolist() == [[0, 0, 0], [40_000, 40_001, 1], [P, 2000, P]]
    (batch,) = loader(out, replace(recipe, suppress_text=True))
    assert (batch["text"], batch["text_offset"], batch["x"][0, 1, 0]) == ([""], 0, I)


@pytest.mark.parametrize(
    ("arguments", "delays"),
    [
        ({"semantic_codebooks": 0, "coarse_shift": 2}, [0, 2, 4]),
        ({"semantic_codebooks": 2, "semantic_shift": 3}, [0, 3, 6]),
        ({"semantic_shift": 5, "coarse_shift": 0}, [0, 5, 5]),
        ({"coarse_codebooks": 1}, [0, 1]),
    ],
)
def test_shifts_and_long_clips(tmp_path, arguments, delays):
    room = 20 - delays[-1]
    lengths = {"short": 4, "full": room, "long": room + 1, "longer": 90}
    out = pack_songs([song(id, frames) for id, frames in lengths.items()], tmp_path)
    recipe = DelayedCodes(block_size=30, t_text=10, **arguments)
    batches = loader(out, recipe)
    assert (sorted(ids(batches)), batches.stats()["skipped/too_long"]) == (["full", "short"], 2)
    batches, starts = loader(out, replace(recipe, crop=True)), set()
    for batch in (batch for _ in range(5) for batch in batches):
        for id, y, start in zip(batch["ids"], batch["y"], batch["crop_start"].tolist(), strict=True):
            assert y.tolist() == delayed(song_codes(id, lengths[id])[: len(delays), start : start + room], delays, 20)
            assert start <= max(lengths[id] - room, 0)
            starts.add(start)
    assert len(starts) > 3


def test_two_fields(spoken, encodec_path, tmp_path):
    clips = [Utterance("a", spoken / "ada" / "3.wav", "Rain")]
    shardwriter.pack(clips, tmp_path, codec=encodec_path, codebooks=2, phonemizer=None, jobs=1, device="cpu")
    shardwriter.add(tmp_path, codec=encodec_path, codebooks=4, name="fine", jobs=1, device="cpu")
    recipe = DelayedCodes(block_size=300, t_text=10, semantic_column="codes", codes_column="fine", semantic_codebooks=2)
    (batch,) = loader(tmp_path, recipe)
    (alone,) = loader(
        tmp_path, DelayedCodes(block_size=300, t_text=10, codes_column="fine", semantic_codebooks=0, coarse_shift=0)
    )
    fine = alone["y"][0, :, : alone["y_lens"][0]].tolist()
    coarse = np.frombuffer(members(tmp_path, "codes.npy")["a"][128:], "<i2").reshape(2, -1).tolist()
    assert batch["y"][0].tolist() == delayed(coarse + fine, range(6), 290)
    with pytest.raises(UsageError, match="has 2 codebooks, and the semantic ones need 3"):
        loader(tmp_path, replace(recipe, semantic_codebooks=3))


def test_a_cut_keeps_the_control_tags_and_the_dataset_is_left_as_it_was(pair, tmp_path):
    path = train_tokenizer(
        tmp_path / "bpe.json", [LYRICS, *TAGS, "{start;vocals:start} {end;vocals:end} [low rolloff]"]
    )
    library, before = Tokenizer.from_file(str(path)), digests(pair[0])
    opening, ending = (library.encode(tag).ids for tag in ("{start;vocals:start}", "{end;vocals:end}"))
    batches, cut = (
        loader(pair[0], DelayedCodes(block_size=90, t_text=32, tokenizer=path, control_prob=1), batch_size=3),
        [],
    )
    epochs = [list(batches) for _ in range(2)]
    for batch in epochs[0]:
        assert batch["text_offset"] == batch["text_lengths"].max()
        for text, row, length in zip(batch["text"], batch["x"][:, 0].tolist(), batch["text_lengths"], strict=True):
            whole = library.encode(text).ids
            cut.append(len(whole) > 32)
            assert row[:length] == (whole[: 32 - len(ending)] + ending if cut[-1] else whole)
            assert (row[: len(opening)], row[length - len(ending) : length]) == (opening, ending)
            assert set(row[length:]) == {library.get_vocab_size()}
    assert 0 < sum(cut) < 30
    first, second = ({pair for b in epoch for pair in zip(b["ids"], b["text"], strict=True)} for epoch in epochs)
    assert len(first - second) > 25
    assert digests(pair[0]) == before
    with pytest.raises(UsageError, match="The control tags take 38 tokens, and t_text is 37"):
        loader(pair[0], DelayedCodes(t_text=37))


def test_a_texts_draws_follow_its_sample_and_not_its_batch(pair):
    def texts(**options):
        batches = loader(pair[0], DelayedCodes(**SHAPE), **options)
        return {id: text for batch in batches for id, text in zip(batch["ids"], batch["text"], strict=True)}

    assert texts(batch_size=2) == texts(batch_size=9) != texts(batch_size=9, seed=1)


@pytest.mark.parametrize("kind", [DelayedCodes, PreferencePairs])
def test_dummy_batches_read_nothing(pair, tmp_path, kind):
    copies = [shutil.copytree(one, tmp_path / one.name, ignore=shutil.ignore_patterns("*.tar")) for one in pair]
    real = next(iter(loader(pair, kind(**SHAPE), batch_size=6)))
    batches = list(loader(copies, kind(**SHAPE, dummy=True, tokenizer="absent.json"), batch_size=6))
    assert len(batches) == 10
    for key in "xy":
        assert {(batch[key].shape, batch[key].dtype) for batch in batches} == {(real[key].shape, real[key].dtype)}
        assert not any(batch[key].any() for batch in batches)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"semantic_codebooks": 3}, "has 3 codebooks, and the coarse ones need 4"),
        ({"coarse_pad": 5}, "coarse_pad=5 is one of the codebook's ids"),
        ({"coarse_shift": 800}, "The delays reach 801 frames"),
        ({"block_size": 256}, "block_size must be a whole number of at least 257"),
        ({"semantic_column": "tokens"}, "shardwriter add .* --name tokens"),
    ],
)
def test_what_cannot_work_is_refused(pair, arguments, message):
    with pytest.raises(UsageError, match=message):
        loader(pair[0], DelayedCodes(**arguments))


@pytest.mark.parametrize("budget", [{"batch_size": 7}, {"max_frames": 1500}, {"buckets": [(201, 7), (900, 2)]}])
def test_pairs_alternate_within_the_budget(pair, budget):
    batches = loader(pair, PreferencePairs(**SHAPE), **budget)
    report = plan_report(batches.batch_source.run, 0)
    assert (report["samples"], report["samples_by_source"], report["largest_batch"]["frames"]) == (60, [30, 30], 1200)
    stored = {take: {one.id: one.codes for one in album(30, take)} for take in ("bad", "good")}
    for batch in batches:
        assert batch["source"].tolist() == [0, 1] * 3
        assert batch["ids"][::2] == batch["ids"][1::2]
        assert set(batch["text"]) == {f"[{', '.join(TAGS)}, low rolloff]\n\n{LYRICS}"}
        for id, y, take in zip(batch["ids"], batch["y"], ["bad", "good"] * 3, strict=True):
            assert y.tolist() == delayed(stored[take][id], range(3), 60)


def test_pairs_stay_whole_on_another_number_of_ranks(pair, short_rounds):
    before = ranks(pair, PreferencePairs(**SHAPE), 2, batch_size=4)
    seen = [batch for one in before for batch in islice(one, 3)]
    state = json.loads(json.dumps(before[0].state_dict()))
    seen += [batch for one in ranks(pair, PreferencePairs(**SHAPE), 3, state, batch_size=6) for batch in one]
    assert all(batch["ids"][::2] == batch["ids"][1::2] for batch in seen)
    assert sorted(ids(seen)) == sorted([f"song{n}" for n in range(30)] * 2)


def test_broken_pairs_are_reported_and_left_out(tmp_path):
    rejected = [song("whole", tags=["a  b"]), song("lone"), song("other words"), song("other tags"), song("long")]
    chosen = [song("other words", text="No"), song("other tags", tags=["x"]), song("long", 99), song("stray")]
    chosen.append(song("whole", tags=["a b"], score=1))
    data = [pack_songs(songs, tmp_path / name) for name, songs in (("rejected", rejected), ("chosen", chosen))]
    with pytest.warns(UserWarning, match="are left out") as caught:
        batches = loader(data, PreferencePairs(**SHAPE), max_left_out=0.6)
    lone, differing, stray = (str(warning.message) for warning in caught)
    assert "'lone', have no partner" in lone
    assert "'stray', have no partner" in stray
    assert all(part in differing for part in ("'other words'", "'other tags'", "have another text"))
    assert ids(batches) == ["whole", "whole"]
    assert batches.batch_source.run.excluded == {
        "no partner": 2,
        "texts differ": 4,
        "too long": 1,
        "partner excluded": 1,
    }


def test_several_pairs_of_datasets_mix_by_weight(pair):
    sources = [Source(pair[0], 3), pair[1], Source(pair[1], 1), pair[0]]
    found = np.concatenate([batch["source"] for batch in loader(sources, PreferencePairs(**SHAPE), epoch_samples=20)])
    assert np.bincount(found).tolist() == [15, 15, 5, 5]
    for data, options, message in (
        (pair[0], {}, "in twos"),
        (pair, {"batch_size": 1}, "at least 2"),
        (pair, {"max_frames": 399}, "Raise the budget"),
        ({pair[0]: 1, pair[1]: 2}, {}, "share one weight"),
    ):
        with pytest.raises(UsageError, match=message):
            loader(data, PreferencePairs(**SHAPE), **options)


def test_skipping_a_damaged_sample_drops_its_partner_too(pair, tmp_path):
    chosen = shutil.copytree(pair[1], tmp_path / "chosen")
    tar, codes = chosen / "tokens" / "000000.tar", members(chosen, "codes.npy")["song7"]
    tar.write_bytes(tar.read_bytes().replace(codes, codes[:-1] + b"\x7f"))
    batches = list(loader([pair[0], chosen], PreferencePairs(**SHAPE), batch_size=6, on_error="skip"))
    assert all(batch["source"].tolist() == [0, 1] * (len(batch["x"]) // 2) for batch in batches)
    assert sorted(ids(batches)) == sorted([f"song{n}" for n in range(30) if n != 7] * 2)
