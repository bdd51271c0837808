"""Edits that are killed, run in parts or run on Dask give the same bytes as one that is left alone."""

import shutil

import pytest
from distributed import Client, LocalCluster

import shardwriter
from shardwriter import DatasetError
from shardwriter.storage.store import Store
from tests.shardwriter.jobs.editing.corpus import pack, utterance
from tests.support.datasets import listing
from tests.support.jobs import Killed, contents, killed_after, stop_after_shards

TABLE = [{"id": f"u{n}", "text": f"number {n}", "speaker": "ab"[n % 2], "mos": n, "x": [n, 1]} for n in (0, 5, 6, 9)]
JOBS = {
    "update": lambda url, **options: shardwriter.update(url, TABLE, **options),
    "score": lambda url, **options: shardwriter.update(url, [{"id": "u1", "mos": 2}], **options),
    "remove": lambda url, **options: shardwriter.remove(url, ids=["u1", "u10"], speakers="s1", **options),
    "restore": lambda url: shardwriter.restore(url, 0),
    "purge": shardwriter.purge,
}


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    out = pack(tmp_path_factory.mktemp("packed"), list(map(utterance, range(12))))
    shardwriter.remove(out, ids="u11")
    return out


def left_alone(packed, job, tmp_path):
    out = shutil.copytree(packed, tmp_path / "alone")
    with killed_after(10**6) as changes:
        JOBS[job](out)
    return out, len(changes)


@pytest.mark.soak
@pytest.mark.parametrize("job", JOBS)
def test_a_kill_leaves_one_generation_or_the_other(packed, job, tmp_path):
    alone, changes = left_alone(packed, job, tmp_path)
    # The long jobs repeat the same few steps for each file.
    for allowed in range(0, changes, 1 if changes < 40 else 5):
        out = shutil.copytree(packed, tmp_path / str(allowed))
        with pytest.raises(Killed), killed_after(allowed):
            JOBS[job](out)
        assert listing(out) in (listing(packed), listing(alone))
        JOBS[job](out)
        assert contents(out) == contents(alone), allowed


def test_a_stopped_edit_keeps_its_shards_and_its_claim(packed, tmp_path):
    out = shutil.copytree(packed, tmp_path / "out")
    stop_after_shards(2, lambda: JOBS["update"](out))
    with pytest.raises(DatasetError, match="other changes"):
        JOBS["score"](out)
    discarded = shutil.copytree(out, tmp_path / "discarded")
    shardwriter.discard(discarded)
    assert contents(discarded) == contents(packed)
    assert "kept from an earlier run: 2" in str(JOBS["update"](out))


@pytest.mark.soak
@pytest.mark.parametrize("job", ["update", "score", "remove"])
def test_parts_on_s3(packed, job, bucket, tmp_path):
    for path in Store(packed).files():
        Store(bucket).write(path, Store(packed).read(path))
    JOBS[job](bucket, part="1/2")
    with pytest.raises(DatasetError, match="missing: 0/2"):
        shardwriter.commit(bucket)
    JOBS[job](bucket, part="0/2")
    assert listing(bucket) == listing(packed)
    assert shardwriter.commit(bucket).generation == 2
    assert contents(bucket) == contents(left_alone(packed, job, tmp_path)[0])


@pytest.mark.soak
def test_dask_and_worker_processes(packed, tmp_path):
    outs = [shutil.copytree(packed, tmp_path / name) for name in ("alone", "dask", "workers")]
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for out, dask in zip(outs, (None, client), strict=False):
            JOBS["update"](out, dask=dask)
            shardwriter.remove(out, speakers="a", dask=dask)
    assert contents(outs[1]) == contents(outs[0])
    many = pack(tmp_path / "many", list(map(utterance, range(24))))
    for out, jobs in ((many, 1), (shutil.copytree(many, tmp_path / "two"), 2)):
        shardwriter.update(out, [{"id": f"u{n}", "text": f"number {n}"} for n in range(24)], jobs=jobs)
    assert contents(tmp_path / "two") == contents(many)
