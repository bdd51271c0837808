import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import islice

import pytest
import webdataset

import shardwriter
import stream
from shardwriter.storage.store import Store
from stream import CodecLM, DatasetError, StorageError, Waveform
from tests.support import s3
from tests.support.batches import assert_same_batches, ids, loader
from tests.support.commands import ROOT, free_port, program
from tests.support.datasets import listing

PROMPTED = CodecLM(prompt_prob=0.5)


def upload(folder, bucket):
    client = s3.client()
    for path in (path for path in folder.rglob("*") if path.is_file()):
        client.put_object(
            Bucket=bucket.removeprefix("s3://"), Key=str(path.relative_to(folder)), Body=path.read_bytes()
        )
    return bucket


@pytest.fixture
def requests(monkeypatch):
    """Every range that this process asks a remote store for."""
    asked, read_ranges, lock = [], Store.read_ranges, threading.Lock()

    def recording(store, ranges):
        with lock:
            asked.extend(ranges if store.remote else ())
        return read_ranges(store, ranges)

    monkeypatch.setattr(Store, "read_ranges", recording)
    return asked


def test_stored_codes_cost_few_requests_and_no_audio(large, bucket, requests, tmp_path):
    batches = loader(upload(large, bucket), PROMPTED, max_frames=20_000, cache_dir=tmp_path)
    assert_same_batches(batches, loader(large, PROMPTED, max_frames=20_000))
    assert {request.path.partition("/")[0] for request in requests} == {"tokens"}
    assert len(requests) <= 20_000 / 20
    assert sum(request.size for request in requests) <= 1.2 * sum(
        f.stat().st_size for f in (large / "tokens").iterdir()
    )
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_only_stretched_samples_have_their_audio_read(spoken_dataset, bucket, requests):
    batches = list(loader(upload(spoken_dataset, bucket), CodecLM(stretch_prob=0.2)))
    stretched = sum(int((batch["speed"] != 1).sum()) for batch in batches)
    audio = sum(request.size for request in requests if request.path.startswith("shards/"))
    assert 0 < audio <= 2 * stretched / 32 * sum(f.stat().st_size for f in (spoken_dataset / "shards").iterdir())


@pytest.mark.usefixtures("short_rounds")
@pytest.mark.parametrize("cache_size", [1, 300_000, "1GB"])
def test_forked_workers_get_the_same_batches_with_any_cache(spoken_dataset, bucket, tmp_path, cache_size):
    options = {"batch_size": 2, "cache_size": cache_size, "cache_dir": tmp_path}
    batches, held = [], []
    for batch in loader(upload(spoken_dataset, bucket), Waveform(), num_workers=2, **options):
        batches.append(batch)
        held.append(bytes_under(tmp_path))
    assert_same_batches(batches, loader(spoken_dataset, Waveform(), **options))
    assert max(held) <= (cache_size if isinstance(cache_size, int) else 1e9)
    assert (max(held) > 0) == (cache_size != 1)
    stock = webdataset.WebLoader(stream.Dataset(bucket, Waveform(), **options), batch_size=None, num_workers=2)
    assert_same_batches(stock, batches)


def bytes_under(folder):
    total = 0
    for path in folder.glob("blocks/*/*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def test_a_damaged_cache_is_read_past_and_a_missing_shard_is_named(small, bucket, tmp_path):
    batches = iter(loader(upload(small, bucket), cache_dir=tmp_path))
    first = list(islice(batches, 2))
    cached = list(tmp_path.glob("blocks/*/*"))
    assert cached
    for path in cached:
        path.write_bytes(bytes(path.stat().st_size))
    assert_same_batches([*first, *batches], loader(small))
    Store(bucket).remove("tokens/000001.tar")
    with pytest.raises(DatasetError, match=f"{bucket}/tokens/000001.tar is missing"):
        list(loader(bucket))


def test_storage_options_reach_the_store_and_no_secret_reaches_the_error(small, bucket):
    retries = {"retries": {"total_max_attempts": 1}}
    options = {
        "key": "k",
        "secret": "hush-hush",
        "endpoint_url": f"http://127.0.0.1:{free_port()}",
        "config_kwargs": retries,
    }
    with pytest.raises(StorageError, match="endpoint, bucket and credentials") as failure:
        loader(upload(small, bucket), storage_options=options)
    assert "hush" not in str(failure.value)


@pytest.mark.soak
def test_two_nodes_of_two_ranks(corpora, bucket, tmp_path):
    speech = [
        item for item in shardwriter.read_corpus(corpora / "librispeech") if os.path.getsize(item.audio) < 110_000
    ]
    shardwriter.pack(speech, bucket, codec="mimi", shard_size="1MB")
    launch = [program("torchrun"), "--nnodes=2", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launch += [f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    script = [ROOT / "tests/support/rank.py", bucket, tmp_path]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    nodes = [subprocess.Popen([*launch, f"--node-rank={node}", *script], env=env) for node in range(2)]
    try:
        assert [node.wait(400) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    by_rank = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(4)]
    for epoch in zip(*by_rank, strict=True):
        batches = [batch for own in epoch for batch in own]
        assert len({len(own) for own in epoch}) == 1
        assert len(epoch[0]) > 1
        assert sorted(ids(batches)) == sorted(listing(bucket))
        assert max(batch["padded"] for batch in batches) <= 400
        assert any(prompt for batch in batches for prompt in batch["prompt_ids"])
        assert any(speed != 1 for batch in batches for speed in batch["speed"])


@pytest.mark.soak
def test_a_program_that_ends_in_mid_epoch_is_quiet_and_leaves_no_download(small, bucket, tmp_path):
    script = f"""
import stream
def step(): ...  # It keeps this module's names alive until the others' are cleared.
batches = iter(stream.Loader({upload(small, bucket)!r}, batch_size=2, device="cpu", cache_dir={str(tmp_path)!r}))
next(batches)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "Traceback" not in ended.stderr
    assert not list(tmp_path.glob("blocks/*"))
