"""Flaky stores, damaged shards and the cache."""

import json
import shutil
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pytest
import webdataset

import stream
from stream import CodecLM, DatasetError, SpeechShardsError, Waveform
from tests.stream.fetch.test_s3 import upload
from tests.support import s3
from tests.support.batches import assert_same_batches, ids, loader, ranks
from tests.support.datasets import coded_corpus, listing, pack_coded
from tests.support.proxy import FAULTS, Proxy, file_server

PROMPTED = CodecLM(prompt_prob=0.5)


@pytest.fixture
def copy(small, tmp_path):
    return shutil.copytree(small, tmp_path / "copy")


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


def spoil(dataset, id):
    """Flip a byte of a sample's codes."""
    key = listing(dataset)[id]["key"]
    tar = dataset / "tokens" / f"{key[:6]}.tar"
    flip(tar, tar.read_bytes().index(f"{key}.codes.npy".encode()) + 700)
    return tar


@pytest.mark.usefixtures("short_rounds")
@pytest.mark.parametrize("protocol", [pytest.param("s3", marks=pytest.mark.soak), "http"])
def test_a_fifth_of_requests_failing_changes_no_batch(protocol, small, spoken_dataset, request, tmp_path):
    faults = Counter()
    for data, recipe, options in (
        (small, PROMPTED, {"max_frames": 6000}),
        (small, PROMPTED, {"max_frames": 12_000, "cache_size": 1}),
        (spoken_dataset, Waveform(stretch_prob=0.3), {"batch_size": 3, "num_workers": 2, "cache_size": 400_000}),
    ):
        with file_server(data) as files:
            upstream = request.getfixturevalue("s3_server") if protocol == "s3" else files
            with Proxy(upstream, fault_share=0.2, seed=faults.total()) as proxy:
                url = upload(data, s3.new_bucket()) if protocol == "s3" else proxy.url
                settings = {"stall_seconds": 0.5} | ({"endpoint_url": proxy.url} if protocol == "s3" else {})
                flaky = loader(url, recipe, storage_options=settings, cache_dir=tmp_path, **options)
                assert_same_batches(flaky, loader(data, recipe, **options))
        faults += proxy.faults
    assert faults.keys() == set(FAULTS)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return pack_coded(coded_corpus(6, 2), tmp_path_factory.mktemp("tiny"))


def outcome(dataset, clean):
    """Whether the loader complained. Whatever it delivered first must be right, and without a complaint, whole."""
    delivered = []
    try:
        delivered.extend(loader(dataset, PROMPTED, batch_size=2))
    except SpeechShardsError as error:
        if delivered:
            assert_same_batches(delivered, clean[: len(delivered)])
        return str(error)
    assert_same_batches(delivered, clean)
    return None


def test_a_shard_cut_anywhere_never_loses_a_sample_silently(tiny, tmp_path):
    dataset, clean = shutil.copytree(tiny, tmp_path / "cut"), list(loader(tiny, PROMPTED, batch_size=2))
    tar = dataset / "tokens/000000.tar"
    whole = tar.read_bytes()
    for size in range(0, len(whole), 512):
        tar.write_bytes(whole[:size])
        complaint = outcome(dataset, clean)
        assert (complaint is None) == (size >= len(whole.rstrip(b"\0")))
        assert complaint is None or (str(tar) in complaint and "sample 'u" in complaint)


def test_a_flipped_byte_anywhere_never_changes_a_batch_silently(tiny, tmp_path):
    dataset, clean = shutil.copytree(tiny, tmp_path / "flipped"), list(loader(tiny, PROMPTED, batch_size=2))
    random, complaints = np.random.default_rng(0), Counter()
    for path in sorted(path for path in dataset.rglob("*") if path.is_file() and path.stat().st_size):
        folder = path.relative_to(dataset).parts[0]
        for offset in random.integers(path.stat().st_size, size=3 if folder in ("catalog", "shards") else 60):
            flip(path, offset)
            if complaint := outcome(dataset, clean):
                assert str(path) in complaint
                complaints[folder] += 1
            flip(path, offset)
    assert complaints["index"] == complaints["dataset.json"] == 60
    assert complaints["tokens"] > 10
    assert complaints["catalog"] > 10


def test_skipping_leaves_out_just_the_damaged_and_says_so(small, copy, caplog):
    tars = {id: spoil(copy, id) for id in ("u7", "u80")}
    with pytest.raises(DatasetError, match=r"tar: the codes member of sample 'u(7|80)' fails its checksum"):
        list(loader(copy))
    skipping = loader(copy, on_error="skip", max_frames=6000)
    batches = list(skipping)
    for batch, clean in zip(batches, loader(small, max_frames=6000), strict=True):
        assert batch["ids"] == [id for id in clean["ids"] if id not in tars]
        for id, codes, frames in zip(batch["ids"], batch["y"], batch["y_lens"], strict=True):
            assert codes[:, :frames].equal(clean["y"][clean["ids"].index(id), :, :frames])
    skipped = {sample["id"]: sample["error"] for batch in batches for sample in batch["skipped"]}
    assert skipped.keys() == tars.keys()
    assert all(str(tars[id]) in skipped[id] and skipped[id] in caplog.text for id in tars)
    assert skipping.stats()["skipped"] == skipping.stats()["skipped/damaged"] == 2


@pytest.mark.parametrize("budget", [{"batch_size": 1}, {"max_frames": 5000}])
def test_ranks_keep_their_steps_when_a_whole_shard_is_lost(small, copy, budget):
    lost = {id for id, record in listing(copy).items() if record["shard"] == "shards/000001.tar"}
    (copy / "tokens/000001.tar").unlink()
    by_rank = [list(one) for one in ranks(copy, None, 3, on_error="skip", **budget)]
    assert [len(own) for own in by_rank] == [len(one) for one in ranks(small, None, 3, **budget)]
    batches = [batch for own in by_rank for batch in own]
    assert all(batch["ids"] for batch in batches)
    assert "max_frames" in budget or sum(batch["repeated"].all() for batch in batches) >= len(lost)
    first_time = [
        id for batch in batches for id, again in zip(batch["ids"], batch["repeated"], strict=True) if not again
    ]
    assert sorted(first_time) == sorted(listing(small).keys() - lost)
    assert {sample["id"] for batch in batches for sample in batch["skipped"]} == lost
    options = {"rank": 1, "world_size": 3, "on_error": "skip", **budget}
    assert_same_batches(loader(copy, num_workers=2, **options), by_rank[1])
    assert_same_batches(webdataset.WebLoader(stream.Dataset(copy, **options), batch_size=None), by_rank[1])


def test_the_failure_budget_holds_for_each_epoch(copy):
    for id in ("u1", "u50", "u99"):
        spoil(copy, id)
    enough = loader(copy, on_error="skip", max_failures=3)
    assert [len(ids(enough)) for _ in range(3)] == [117] * 3
    with pytest.raises(DatasetError, match=r"3 samples of epoch 0 are damaged, past max_failures=2.*tokens/0"):
        list(loader(copy, on_error="skip", max_failures=2))
    shutil.rmtree(copy / "tokens")
    with pytest.raises(DatasetError, match=r"All samples of step 0 are damaged.*is missing"):
        list(loader(copy, on_error="skip"))


def tar_requests(seen):
    return [path for path, _ in seen if path.endswith(".tar")]


def used_bytes(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.glob("blocks/*/*.kept"))


@pytest.mark.usefixtures("short_rounds")
def test_a_kept_cache_serves_later_epochs_and_mends_itself(small, tmp_path):
    seen = []
    with file_server(small, seen=seen) as url:
        keeping, local = loader(url, PROMPTED, keep_cache=True, cache_dir=tmp_path), loader(small, PROMPTED)
        requests = []
        for epoch in range(4):
            for path in tmp_path.glob("blocks/*/*.kept") if epoch == 2 else ():
                path.write_bytes(b"x" * path.stat().st_size)
            assert_same_batches(keeping, local)
            requests.append(len(tar_requests(seen)))
            seen.clear()
    assert [count > 0 for count in requests] == [True, False, True, False]


@pytest.mark.usefixtures("short_rounds")
def test_a_kept_cache_holds_its_limit(small, tmp_path):
    with file_server(small) as url:
        keeping, local = loader(url, keep_cache=True, cache_size=500_000, cache_dir=tmp_path), loader(small)
        for _ in range(3):
            assert_same_batches(keeping, local)
            assert 0 < used_bytes(tmp_path) <= 500_000
    del keeping
    assert not list(tmp_path.glob("blocks/*"))


def test_a_full_or_vanished_cache_costs_only_speed(small, tmp_path, caplog):
    with file_server(small) as url:
        keeping = loader(url, keep_cache=True, cache_dir=tmp_path)
        first = list(islice(keeping, 1))
        keeping.close()
        for path in tmp_path.glob("blocks/*/*.kept"):
            path.unlink()
            path.symlink_to("/dev/full")
        local = loader(small)
        assert_same_batches([*first, *keeping], local)
        assert "No space left on device" in caplog.text
        shutil.rmtree(tmp_path / "blocks")
        assert_same_batches(keeping, local)


def test_no_secret_reaches_a_state_or_a_repr(small):
    with file_server(small) as url:
        options = {"headers": {"Authorization": "Bearer hush"}}
        source = stream.Source(f"{url}?signature=hush", storage_options=options)
        reading = loader(source)
        next(iter(reading))
        assert "hush" not in json.dumps(reading.state_dict()) + repr(source)
        assert repr(source).startswith(f"Source(url='{url}', weight=None")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_recipe_that_raises_stop_iteration_does_not_end_the_epoch(small, workers, monkeypatch):
    monkeypatch.setattr(CodecLM, "build", lambda *_: next(iter(())))
    with pytest.raises(RuntimeError, match="CodecLM raised StopIteration"):
        list(loader(small, num_workers=workers, multiprocessing_context="fork"))


def test_a_state_holds_nothing_that_differs_between_processes(small):
    @dataclass(frozen=True)
    class Own(CodecLM):
        clean: Any = None
        marks: frozenset[int] = frozenset()

    # Equal, yet with another address and another order.
    one, other = (Own(clean=lambda text: text, marks=frozenset(marks)) for marks in ([0, 8], [8, 0]))
    assert loader(small, one).state_dict() == loader(small, other).state_dict()
