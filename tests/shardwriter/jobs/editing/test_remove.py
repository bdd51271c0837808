"""Removing samples, going back, and erasing them for good."""

import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

import shardwriter
from shardwriter import DatasetError, Rejected, UsageError
from shardwriter.storage.store import Store
from stream import CodecLM
from tests.shardwriter.jobs.editing.corpus import RECIPE, catalog, manifest, members, pack, utterance
from tests.shardwriter.jobs.test_index import write_tar
from tests.support.batches import assert_same_batches, ids, loader
from tests.support.commands import run
from tests.support.datasets import coded_corpus, listing, pack_coded
from tests.support.jobs import contents, stop_after_shards


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    return pack(tmp_path_factory.mktemp("packed"), shard_size="60KB")


@pytest.fixture
def dataset(packed, tmp_path):
    return shutil.copytree(packed, tmp_path / "dataset")


def all_but(*numbers, count=16):
    return {f"u{n}" for n in range(count) if n not in numbers}


def test_each_way_to_name_samples(dataset, tmp_path):
    before = members(dataset)
    (tmp_path / "ids.txt").write_bytes("u1\r\n\r\n u2 \r\n".encode("utf-16"))
    run("shardwriter", "remove", dataset, "--id", "u0", "--ids-file", tmp_path / "ids.txt", "--speaker", "s2")
    assert shardwriter.remove(dataset, where="duration > 0.435").removed == 2
    left = all_but(0, 1, 2, 8, 9, 10, 11, 14, 15)
    assert members(dataset) == {id: before[id] for id in left}
    assert set(ids(loader(dataset, RECIPE))) == left
    assert manifest(dataset)["seconds"] == pytest.approx(sum(0.3 + int(id[1:]) / 100 for id in left), abs=1e-3)
    assert manifest(dataset)["speakers"] == 3
    assert shardwriter.verify(dataset).ok


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "Say what to remove"),
        ({"ids": "u1", "where": "duration > 1"}, "--where alone"),
        ({"ids": ["u1", "u99"]}, "no sample with the id 'u99'"),
        ({"speakers": "s"}, "no sample with the speaker 's'"),
        ({"ids_file": "absent.txt"}, "doesn't exist"),
        ({"where": "duration > 0"}, "every sample"),
    ],
)
def test_a_mistake_removes_nothing(packed, arguments, words):
    before = contents(packed)
    with pytest.raises(UsageError, match=words):
        shardwriter.remove(packed, **arguments)
    assert shardwriter.remove(packed, speakers="s0", dry_run=True).removed == 4
    assert shardwriter.remove(packed, ids=[]).removed == 0
    assert contents(packed) == before


def test_a_damaged_sample_can_be_removed_but_is_never_copied(dataset):
    path = dataset / listing(dataset)["u1"]["shard"]
    path.write_bytes(path.read_bytes().replace(members(dataset)["u1"]["flac"][-40:], bytes(40)))
    with pytest.raises(DatasetError, match="u1"):
        shardwriter.remove(dataset, ids="u2")
    shardwriter.discard(dataset)
    shardwriter.remove(dataset, ids="u1")
    shardwriter.purge(dataset)
    assert shardwriter.verify(dataset).ok


def test_a_removed_sample_is_no_prompt_and_no_neighbour(tmp_path):
    corpus = coded_corpus(24, 2)
    corpus[:12] = [
        replace(one, neighbors={f"u{n}": n / 2 for n in range(4) if f"u{n}" != one.id}) for one in corpus[:12]
    ]
    out, gone = pack_coded(corpus, tmp_path / "out"), {"u0", "u1", "u12", "u13", "u20"}
    shardwriter.remove(out, ids=gone)
    assert catalog(out, "neighbors")["u5"] == [{"id": "u2", "distance": 1.0}, {"id": "u3", "distance": 1.5}]
    assert sum(catalog(out, "run_start").values()) == 2
    speakers, prompts = {one.id: one.speaker for one in corpus}, set()
    opened = loader(out, CodecLM(prompt_prob=1, prompt_seconds=(0, 60)))
    for epoch in range(5):
        opened.set_epoch(epoch)
        prompts |= {pair for batch in opened for pair in zip(batch["ids"], batch["prompt_ids"], strict=True) if pair[1]}
    assert len(prompts) > 19
    assert all(prompt not in gone and speakers[prompt] == speakers[id] for id, prompt in prompts)


def test_an_append_brings_nothing_back_unless_it_is_told_to(dataset, tmp_path):
    shardwriter.remove(dataset, ids="u0", speakers="s3")
    shardwriter.purge(dataset)
    assert "removed before: 1" in str(shardwriter.remove(dataset, speakers="s3"))
    shardwriter.pack(dataset, copy := tmp_path / "copy", jobs=1)
    grown = [*map(utterance, range(17)), utterance(17, "s3")]
    grown[0] = replace(grown[0], audio=tmp_path / "deleted.flac")
    for url in (dataset, copy):
        summary = shardwriter.pack(grown, url, append=True, codec=None, jobs=1, max_rejected=0)
        assert (summary.rejected["removed"], set(listing(url))) == (6, all_but(0, 12, 13, 14, 15, count=17))
    pack(dataset, [utterance(0)], append=True, readmit=True)
    assert "u0" in listing(dataset)
    assert len(set(catalog(dataset, "order").values())) == len({one["key"] for one in listing(dataset).values()}) == 13


def test_a_speaker_who_was_told_apart_does_not_come_back_under_the_shared_name(dataset, tmp_path):
    other, both = pack(tmp_path / "other", [utterance(16, "s0"), utterance(17, "eve")]), tmp_path / "both"
    options = {"jobs": 1, "frame_rate": 75, "shared_names": "apart"}
    shardwriter.pack([dataset, other], both, **options)
    shardwriter.remove(both, speakers="s0#2")
    pack(other, [utterance(18, "s0"), utterance(19, "eve")], append=True)
    pack(dataset, [utterance(20, "s0")], append=True)

    shardwriter.pack([other, both], merged := tmp_path / "merged", where='id != "u17" and id != "u19"', **options)
    assert catalog(merged, "speaker") == {f"u{n}": f"s{n // 4}" for n in range(16)}
    with pytest.raises(UsageError, match="one of them was removed"):
        pack(both, [utterance(18, "s0")], append=True)
    pack(both, [utterance(18, "s0")], append=True, shared_names="apart")
    assert shardwriter.pack([other, dataset], both, append=True, **options).rejected["removed"] == 2
    assert set(listing(both)) == all_but(16, 18, count=21)
    assert catalog(both, "speaker")["u20"] == "s0"


def test_a_renamed_speaker_does_not_come_back_under_the_corpus_s_name(dataset):
    shardwriter.update(dataset, [{"id": f"u{n}", "speaker": "B"} for n in (0, 4, 5, 6, 7)])
    shardwriter.update(dataset, [{"id": f"u{n}", "speaker": "Ben"} for n in (0, 4, 5, 6, 7)])
    shardwriter.remove(dataset, speakers="Ben")
    shardwriter.purge(dataset)
    pack(dataset, [*map(utterance, range(16)), utterance(16, "s1"), utterance(17, "s0")], append=True)
    assert set(listing(dataset)) == all_but(0, 4, 5, 6, 7, 16, count=18)


def readable_bytes(url):
    """Of each file, with Parquet unpacked."""
    for path in Store(url).files():
        data = Store(url).read(path)
        yield path, data + (repr(pq.read_table(io.BytesIO(data)).to_pydict()).encode() if "parquet" in path else b"")


@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=pytest.mark.soak)])
def test_nothing_of_a_speaker_remains_after_purge(place, request, tmp_path):
    out = request.getfixturevalue("bucket") + "/out" if place == "s3" else tmp_path / "out"
    quoting = Rejected("the heron shouts", "list.csv:7", "malformed row", "it has 1 cell: the heron shouts")
    pack(out, [*map(utterance, range(12)), quoting], shard_size="60KB", max_rejected=1)
    shardwriter.add(out, feature=lambda wave, _: wave[100:116], name="head", frame_rate=1, jobs=1)
    shardwriter.update(
        out, [{"id": f"u{n}", "x": np.arange(8) / (n + 1), "guess": utterance(n).text} for n in range(12)]
    )
    theirs = [data for id, own in members(out).items() if id in ("u4", "u5", "u6", "u7") for data in own.values()]
    shardwriter.update(out, [{"id": "u5", "text": "the heron wonders"}])
    shardwriter.remove(out, speakers="s1")
    unfinished = [utterance(20, text="the heron returns"), utterance(24)]
    stop_after_shards(1, lambda: pack(out, unfinished, append=True))

    def traces():
        wanted = [b"heron", b'"s1"', b"'s1'", *(data[-24:] for data in theirs if not data.startswith(b"{"))]
        return {path.partition("/")[0] for path, data in readable_bytes(out) if any(one in data for one in wanted)}

    assert traces() >= {"shards", "tokens", "index", "columns", "catalog", "rejected.jsonl"}
    with pytest.raises(DatasetError, match="shardwriter discard"):
        shardwriter.purge(out)
    shardwriter.discard(out)
    shardwriter.purge(out)
    assert traces() == set()
    (rejects,) = manifest(out)["rejected_files"]
    assert json.loads(Store(out).read(rejects["path"]))["source"] == "list.csv:7"
    found = shardwriter.verify(out)
    assert (found.ok, found.samples, found.files) == (True, 8, len(Store(out).files()))


def test_purge_says_what_remains_in_adopted_tars(tmp_path):
    for number in range(2):
        files = {}
        for one in map(utterance, range(8 * number, 8 * number + 8)):
            facts = json.dumps({"id": one.id, "text": one.text, "speaker": one.speaker}).encode()
            files |= {f"{one.id}.json": facts, f"{one.id}.flac": one.audio}
        write_tar(tmp_path / f"{number}.tar", files)
    theirs, out = (tmp_path / "0.tar").read_bytes(), tmp_path / "out"
    shardwriter.index(f"{tmp_path}/{{0..1}}.tar", out, codec=None, jobs=1)
    shardwriter.update(out, [{"id": "u0", "text": "hush"}])
    shardwriter.remove(out, speakers="s1")
    summary = shardwriter.purge(out)
    assert f"still hold removed samples:\n  {tmp_path}/0.tar: 4" in str(summary)
    assert [theirs[at : at + size] for _, at, size in summary.remaining] == [utterance(n).audio for n in range(4, 8)]
    assert (tmp_path / "0.tar").read_bytes() == theirs
    assert not any(b"heron" in data for _, data in readable_bytes(out))
    assert {one.id: one.members["audio"] for one in shardwriter.open(out)} == {
        id: utterance(int(id[1:])).audio for id in all_but(4, 5, 6, 7)
    }
    assert (listing(out)["u0"]["text"], shardwriter.verify(out).ok) == ("hush", True)


def test_any_generation_can_be_read_and_restored_until_purge(dataset, tmp_path):
    first, batches = members(dataset), list(loader(dataset, RECIPE))
    shardwriter.add(dataset, feature=lambda wave, _: wave[:4], name="head", frame_rate=1, jobs=1)
    shardwriter.remove(dataset, speakers="s0")
    assert "  1              16 samples, before remove\n  2   " in run("shardwriter", "info", dataset).stdout
    assert [len(shardwriter.open(f"{dataset}#generation={n}")) for n in range(3)] == [16, 16, 12]
    assert_same_batches(loader(f"{dataset}#generation=0", RECIPE), batches)

    run("shardwriter", "restore", dataset, 0)
    assert (members(dataset), shardwriter.restore(dataset, 0)) == (first, 3)
    shardwriter.add(dataset, feature=lambda wave, _: wave[:5], name="head", frame_rate=1, jobs=1)
    assert [len(shardwriter.open(f"{dataset}#generation={n}")["u9"]["head"]) for n in (1, 4)] == [4, 5]
    assert shardwriter.verify(dataset).ok

    before = contents(dataset)
    assert "may fail on a missing file" in run("shardwriter", "purge", dataset, status=2).stdout
    assert contents(dataset) == before
    run("shardwriter", "purge", dataset, "--yes")
    with pytest.raises(UsageError, match=r"no generation 2, or it was purged or overwritten\. Choose from 5"):
        shardwriter.restore(dataset, 2)
    assert shardwriter.verify(dataset).files == len(contents(dataset))


@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=pytest.mark.soak)])
def test_a_running_loader_finishes_its_epoch_and_its_state_goes_on(place, request, tmp_path):
    out = request.getfixturevalue("bucket") + "/out" if place == "s3" else tmp_path / "out"
    pack(out, list(map(utterance, range(32))), shard_size="60KB")

    def opened():
        return loader(out, RECIPE, max_frames=100, num_workers=int(place == "s3"), cache_dir=tmp_path / "cache")

    expected, running = list(opened()), opened()
    batches = iter(running)
    taken, state = [next(batches)], running.state_dict()
    shardwriter.update(out, [{"id": f"u{n}", "text": "hush"} for n in range(32)])
    shardwriter.remove(out, speakers=["s0", "s5"])
    assert len(expected) > 5
    assert_same_batches([*taken, *batches], expected)

    resumed = opened()
    with pytest.raises(UsageError, match="allow_new_data"):
        resumed.load_state_dict(state)
    with pytest.warns(UserWarning, match="epoch 0 starts again"):
        resumed.load_state_dict(state, allow_new_data=True)
    batches = list(resumed)
    assert sorted(ids(batches)) == sorted(all_but(0, 1, 2, 3, 20, 21, 22, 23, count=32))
    assert {length for batch in batches for length in batch["x_lens"].tolist()} == {3}


def test_a_datasets_own_tars_are_not_adopted_since_its_purge_deletes_them(packed, tmp_path):
    for source in (packed, packed / "shards", packed / "shards/000000.tar", shardwriter.read_corpus(packed)):
        with pytest.raises(UsageError, match=f"`shardwriter pack {packed} --out NEW`"):
            shardwriter.index(source, tmp_path / "out", codec=None, jobs=1)
    assert not (tmp_path / "out/dataset.json").exists()


def test_a_generations_number_never_names_other_data_after_an_overwrite(dataset):
    shardwriter.remove(dataset, ids="u0")
    pack(dataset, [utterance(20), utterance(21)], overwrite=True)
    for number in (0, 1):
        with pytest.raises(UsageError, match=r"or overwritten\. Choose from 2\."):
            shardwriter.open(f"{dataset}#generation={number}")
    shardwriter.remove(dataset, ids="u20")
    assert [len(shardwriter.open(f"{dataset}#generation={number}")) for number in (2, 3)] == [2, 1]
    assert shardwriter.verify(dataset).files == len(contents(dataset))


def test_an_edit_that_leaves_old_tars_warns_their_other_readers(dataset):
    assert "shards/*.tar" not in str(shardwriter.update(dataset, [{"id": "u1", "mos": 3, "x": [1.0]}]))
    assert "shards/*.tar" in str(shardwriter.update(dataset, [{"id": "u1", "text": "hush"}]))
    assert "shards/*.tar" in str(shardwriter.remove(dataset, ids="u0"))


@pytest.mark.parametrize(
    ("row", "version"), [({"mos": 3, "split": "train"}, 1), ({"text": "hush"}, 2), ({"x": [1.0]}, 2), (None, 2)]
)
def test_only_what_the_first_writer_would_damage_raises_the_version(dataset, row, version):
    pack(dataset, [utterance(16)], append=True)
    assert manifest(dataset)["version"] == 1
    shardwriter.update(dataset, [{"id": "u16", **row}]) if row else shardwriter.remove(dataset, ids="u16")
    shardwriter.purge(dataset)
    assert (manifest(dataset)["version"], shardwriter.verify(dataset).ok) == (version, True)
    if row is None:
        shardwriter.pack(dataset, copy := dataset.with_name("copy"), jobs=1)
        assert manifest(copy)["version"] == 2
