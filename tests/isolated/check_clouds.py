"""gs:// and az:// against their emulators. tests/test_clouds.py runs this in a network namespace."""

import json
import random
import socket
import tarfile
import uuid

import pytest

import shardwriter
from shardwriter import StorageError, Utterance
from shardwriter.storage.clients import remote_for
from shardwriter.storage.store import Range, Store
from stream import CodecLM, Waveform
from tests.support import clouds
from tests.support.batches import assert_same_batches, loader
from tests.support.command_lines import exit_status
from tests.support.datasets import coded_corpus, energy, grown_utterances, pack_coded
from tests.support.jobs import stop_after_shards, write_corpus
from tests.support.proxy import FAULTS, Proxy

DATA = random.Random(0).randbytes(300_000)


@pytest.fixture(scope="module", params=["gcs", "azure"])
def cloud(request, tmp_path_factory):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run tests/test_clouds.py instead"
    with getattr(clouds, request.param)(tmp_path_factory.mktemp(request.param)) as running:
        yield running


@pytest.fixture
def url(cloud):
    return f"{cloud.protocol}://{clouds.BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def options(cloud):
    return cloud.options()


def contents(url, options=None):
    store = Store(url, options)
    return {path: store.read(path) for path in store.files()}


def test_the_commands_pack_verify_and_stream(url, options, tmp_path, capsys):
    given = [f"--storage-option={name}={value}" for name, value in options.items()]
    corpus = Store(f"{url}/corpus", options)
    for one in write_corpus(tmp_path / "corpus", 3):
        corpus.write(one.audio.name, one.audio.read_bytes())
    for source, out in ((corpus.url, f"{url}/set"), (str(tmp_path / "corpus"), str(tmp_path / "set"))):
        assert exit_status(["shardwriter", "pack", source, "--out", out, "--codec=none", "--jobs=2", *given]) == 0
    assert exit_status(["shardwriter", "verify", f"{url}/set", *given]) == 0
    capsys.readouterr()
    assert exit_status(["shardwriter", "info", f"{url}/set", "--json", *given]) == 0
    assert json.loads(capsys.readouterr().out)["samples"] == 3
    (batch,), (local,) = loader(f"{url}/set", Waveform(), storage_options=options), loader(tmp_path / "set", Waveform())
    assert dict(zip(batch["ids"], batch["wav"].tolist(), strict=True)) == dict(
        zip(local["ids"], local["wav"].tolist(), strict=True)
    )
    dataset = Store(f"{url}/set", options)
    dataset.write("shards/000000.tar", dataset.read("shards/000000.tar")[::-1])
    assert exit_status(["shardwriter", "verify", f"{url}/set", *given]) == 1
    assert "shards/000000.tar" in capsys.readouterr().out


def test_a_stopped_job_resumes_and_forked_workers_get_a_folders_batches(url, options, tmp_path):
    corpus, recipe = coded_corpus(40, 4), CodecLM(prompt_prob=0.5)
    stop_after_shards(2, lambda: pack_coded(corpus, url, shard_size="60kB", storage_options=options))
    pack_coded(corpus, url, shard_size="60kB", storage_options=options)
    assert contents(url, options) == contents(pack_coded(corpus, tmp_path / "set", shard_size="60kB"))
    assert shardwriter.verify(url, storage_options=options).ok
    for more in ({}, {"num_workers": 2, "multiprocessing_context": "fork", "cache_size": 1}):
        remote = loader(url, recipe, batch_size=4, storage_options=options, cache_dir=tmp_path, **more)
        assert_same_batches(remote, loader(tmp_path / "set", recipe, batch_size=4))


def test_a_dataset_grows_and_is_replaced_as_in_a_folder(url, options, tmp_path):
    utterances = grown_utterances()
    for job in (
        lambda out, **more: pack_coded([*utterances[:4], Utterance("silent")], out, max_rejected=1, **more),
        lambda out, **more: pack_coded(utterances[4:], out, append=True, **more),
        lambda out, **more: shardwriter.add(out, feature=energy, frame_rate=100, jobs=1, **more),
        lambda out, **more: shardwriter.split(out, speakers={"test": ["s0"]}, **more),
        lambda out, **more: pack_coded(utterances[:2], out, overwrite=True, **more),
    ):
        job(url, storage_options=options)
        job(tmp_path)
        assert contents(url, options) == contents(tmp_path)
        assert shardwriter.verify(url, storage_options=options).ok


def test_a_local_dataset_adopts_tars_there(url, options, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for one in write_corpus(tmp_path / "corpus", 3):
            tar.add(one.audio, one.audio.name)
    Store(url, options).write("a.tar", (tmp_path / "a.tar").read_bytes())
    shardwriter.index(f"{url}/a.tar", tmp_path / "far", codec=None, jobs=1, storage_options=options)
    shardwriter.index(tmp_path / "a.tar", tmp_path / "near", codec=None, jobs=1)
    assert_same_batches(
        loader(tmp_path / "far", Waveform(), storage_options=options), loader(tmp_path / "near", Waveform())
    )


def test_empty_files_ends_and_missing_files(url, options):
    store = Store(url, options)
    store.write("empty", b"")
    store.write("a b#.bin", DATA)
    assert (store.read("empty"), store.size("empty"), store.exists("empty")) == (b"", 0, True)
    assert store.read_ranges([Range("empty", 0, 5)]) == [b""]
    ranges = [Range("a b#.bin", *extent) for extent in ((5, 5), (299_990, 100), (300_000, 5), (400_000, 5), (7, 0))]
    assert store.read_ranges(ranges) == [DATA[5:10], DATA[-10:], b"", b"", b""]
    assert store.files() == {"a b#.bin": len(DATA), "empty": 0}
    assert not store.exists("gone")
    with pytest.raises(FileNotFoundError):
        store.size("gone")


def test_of_two_creators_that_both_found_no_file_one_wins(cloud, url, monkeypatch):
    with Proxy(cloud.endpoint) as proxy:
        store = Store(url, cloud.options(proxy.url))
        assert store.create("claim", b"first")
        assert not store.create("claim", b"second")
        monkeypatch.setattr(remote_for(url, store.options).client, "_exists", absent)
        monkeypatch.setattr(remote_for(url, store.options).client, "exists", lambda _: False)  # The second's view.
        if cloud.protocol == "gs":  # Its emulator ignores the condition, so the proxy answers as Google does.
            assert any("ifGenerationMatch=0" in path for _, path, _, _ in proxy.log)
            proxy.script = [412]
        assert not store.create("claim", b"second")
        assert store.read("claim") == b"first"
        proxy.script = ["lose answer", *([412] if cloud.protocol == "gs" else [])]
        assert store.create("other", b"mine")
        assert not proxy.script


async def absent(path):
    return False


def test_faults_are_retried_as_often_as_the_user_says(cloud, url, tmp_path):
    with Proxy(cloud.endpoint, stall=1.5) as proxy:
        store = Store(url, cloud.options(proxy.url) | {"stall_seconds": 1})
        for fault in (429, 500, 503, 522, *FAULTS):
            (tmp_path / "local").write_bytes(DATA)
            for request, expected in [
                (lambda: store.move_in(tmp_path / "local", "a"), None),
                (lambda: store.read_ranges([Range("a", 1000, 200_000)]), [DATA[1000:201_000]]),
                (store.files, {"a": len(DATA)}),
            ]:
                proxy.script = [fault]
                assert request() == expected, fault
                assert not proxy.script
        store = Store(url, cloud.options(proxy.url) | {"max_attempts": 3})
        for status in (429, 500, 503):
            proxy.script = [status] * 10
            with pytest.raises(StorageError, match=f"Can't read {url}/a: .*tried 3 times"):
                store.read("a")
            assert len(proxy.script) == 7
