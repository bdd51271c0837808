"""Damage, dying servers, slow clients and full servers."""

import io
import json
import os
import shutil
import signal
import socket
import tarfile
from http.client import IncompleteRead
from itertools import islice

import psutil
import pytest
import torch

from shardwriter.common import messages
from shardwriter.errors import WorkerError
from stream import CodecLM, DatasetError, Loader, StorageError, UsageError
from stream.remote import wire
from stream.server import pool
from tests.support.batches import assert_same_batches, ids, loader, ranks
from tests.support.commands import ROOT, free_port, run
from tests.support.datasets import listing, members
from tests.support.servers import commands, get, metric, remote, serving, stalled, stock_samples, wait_until

WHOLE_EPOCH = "/batches/1/0/0.tar"


@pytest.fixture
def damaged(small, tmp_path):
    """`small` with one byte of one sample flipped, that sample's step, and its id."""
    data = shutil.copytree(small, tmp_path / "damaged")
    id = list(loader(small))[3]["ids"][0]
    tar = data / "tokens" / f"{listing(small)[id]['key'][:6]}.tar"
    codes = members(small, "codes.npy")[id]
    tar.write_bytes(tar.read_bytes().replace(codes, codes[:-1] + bytes([codes[-1] ^ 1])))
    return data, 3, id


def test_a_failure_in_mid_stream_is_a_cut_member_and_an_aborted_body(damaged):
    data, step, id = damaged
    with serving(data) as server:
        with pytest.raises(IncompleteRead) as cut:
            get(server.url, WHOLE_EPOCH)
        assert f"{step:09d}.failure.txt".encode() in cut.value.partial
        with pytest.raises((tarfile.ReadError, OSError)):
            list(stock_samples(server.url + WHOLE_EPOCH))
        served, got = remote(server.url), []
        with pytest.raises(DatasetError, match=f"{id!r} fails its checksum"):
            got.extend(served)
        assert len(got) == served.step == step
        assert metric(server.url, "failures_total") == 3


def test_damage_is_skipped_as_by_the_local_loader_until_the_budget_is_spent(damaged):
    data, step, id = damaged
    with serving(data, on_error="skip") as server:
        batches = list(served := remote(server.url))
    assert_same_batches(batches, loader(data, on_error="skip"))
    assert ([sample["id"] for sample in batches[step]["skipped"]], served.stats()["skipped/damaged"]) == ([id], 1)
    with serving(data, on_error="skip", max_failures=0) as server:
        with pytest.raises(IncompleteRead) as cut:
            get(server.url, WHOLE_EPOCH)
        assert f"{step:09d}.failure.txt".encode() in cut.value.partial
        with pytest.raises(DatasetError, match="past max_failures=0"):
            list(remote(server.url))


def test_a_step_that_loses_all_its_samples_gets_the_local_stand_in(damaged):
    options = {"on_error": "skip", "batch_size": 1}
    with serving(damaged[0], **options, workers=1) as server:
        served = [batch for rank in range(3) for batch in remote(server.url, rank=rank, world_size=3)]
    assert_same_batches(served, [batch for local in ranks(damaged[0], None, 3, **options) for batch in local])
    assert sum(bool(batch["skipped"] and batch["repeated"].all()) for batch in served) == 1


@pytest.mark.parametrize(
    ("extra", "words"),
    [({"note": {1}}, "must be JSON"), ({"half": torch.ones(1).bfloat16()}, "BFloat16"), ({"state": 1}, "Rename it")],
)
def test_a_batch_that_cannot_be_sent_fails_after_those_before_it(small, extra, words):
    class Unsendable(CodecLM):
        def finish(self, batch):
            return batch | (extra if batch["step"] == 12 else {})

    with serving(small, Unsendable(), batch_size=2) as server:
        with pytest.raises(IncompleteRead) as cut:
            get(server.url, WHOLE_EPOCH)
        with pytest.raises(wire.ServerFailure, match=words):
            list(wire.read_samples(io.BytesIO(cut.value.partial)))
        with pytest.raises(UsageError, match=words):
            list(served := remote(server.url))
        assert served.step == 12


def test_a_tar_that_ends_early_is_not_the_end_of_the_epoch(small, monkeypatch):
    read = wire.read_samples
    monkeypatch.setattr(wire, "read_samples", lambda response: islice(read(response), 3))
    with serving(small) as server, pytest.warns(UserWarning, match="ended before the epoch did"):
        assert_same_batches(remote(server.url), loader(small))


def test_a_stream_that_dies_between_batches_is_not_a_whole_tar(small, tmp_path):
    with serving(small) as server, stalled(server.url, WHOLE_EPOCH) as response:
        first_write = response.fp.read(int(response.fp.readline(), 16))
    assert next(wire.read_samples(io.BytesIO(first_write)))[1]["step"] == 0
    (tmp_path / "cut.tar").write_bytes(first_write)
    with pytest.raises(tarfile.ReadError):
        list(stock_samples(str(tmp_path / "cut.tar")))


def test_a_stalled_client_holds_up_nobody_and_can_go_on(large):
    with serving(large, max_frames=20_000) as server, stalled(server.url, WHOLE_EPOCH) as response:
        assert len(ids(islice(remote(server.url, rank=0, world_size=8), 40))) > 40
        wait_until(lambda: metric(server.url, "streams") == 1)
        steps = get(server.url, "/epochs/1/0").json()["steps"]
        assert metric(server.url, "batches_total") < steps / 3
        assert [facts["step"] for _, facts in wire.read_samples(response)] == list(range(steps))


def test_past_the_limit_the_answer_is_503_until_a_client_leaves(large):
    with serving(large, max_streams=2) as server, stalled(server.url, WHOLE_EPOCH):
        with stalled(server.url, WHOLE_EPOCH):
            refused = get(server.url, WHOLE_EPOCH)
            assert (refused.status, refused.headers["Retry-After"]) == (503, "2")
            assert get(server.url, "/healthz").status == 200
            with pytest.raises(StorageError, match="503, All 2 streams are in use"):
                next(iter(remote(server.url, retry_seconds=0)))
        assert next(iter(remote(server.url)))["step"] == 0
        assert metric(server.url, "requests_total", status="503") >= 2


def test_ranks_spread_over_replicas_and_avoid_a_full_one(large):
    with serving(large, max_streams=2) as one, serving(large, max_streams=3) as other:
        loaders = [remote([one.url, other.url], rank=rank, world_size=5) for rank in range(5)]
        live = [iter(served) for served in loaders]
        assert [next(batches)["step"] for batches in live] == [0] * 5
        assert [metric(server.url, "streams") for server in (one, other)] == [2, 3]
        assert [served.stats()["failovers"] for served in loaders] == [0, 0, 0, 0, 1]
        for served in loaders:
            served.close()
        wait_until(lambda: metric(one.url, "streams") + metric(other.url, "streams") == 0)


def test_replicas_of_different_runs_are_refused(small):
    with serving(small) as one, serving(small, seed=1, max_frames=5000) as other:
        with pytest.raises(UsageError, match=r"different runs. What differs: seed \(0 against 1\); the budget"):
            remote([one.url, other.url])
        served = remote(one.url, retry_seconds=0)
    with serving(small, seed=1, port=int(one.url.rpartition(":")[2])), pytest.raises(StorageError, match="another run"):
        next(iter(served))


def test_a_replica_that_is_down_or_silent_is_passed_over(small):
    with socket.create_server(("127.0.0.1", 0)) as silent, serving(small) as server:
        urls = [f"http://127.0.0.1:{port}" for port in (free_port(), silent.getsockname()[1])]
        with pytest.warns(UserWarning, match="doesn't answer"):
            served = remote([*urls, server.url], timeout=1)
        assert_same_batches(served, loader(small))
    with pytest.raises(StorageError, match=f"{urls[0]}: .*refused"):
        remote(urls[0], retry_seconds=0)


def test_a_dead_worker_is_replaced(large):
    with serving(large, workers=1) as server:
        batches, local = iter(remote(server.url)), loader(large)
        first = next(batches)
        (worker,) = server.service.pool.processes.pids
        os.kill(worker, signal.SIGKILL)
        assert_same_batches([first, *islice(batches, 200)], islice(local, 201))
        assert metric(server.url, "worker_restarts_total") == 1


def test_a_worker_that_cannot_load_the_codec_names_it(spoken_dataset, encodec_path, tmp_path, monkeypatch):
    weights, start = shutil.copy(encodec_path, tmp_path), pool.ProcessPool

    def start_without_weights(*arguments):
        os.unlink(weights)
        return start(*arguments)

    monkeypatch.setattr(pool, "ProcessPool", start_without_weights)
    with (
        pytest.raises(WorkerError, match=encodec_path.name),
        serving(spoken_dataset, CodecLM(stretch_prob=0.3), codec=weights, workers=1),
    ):
        pass


def test_a_replica_whose_new_worker_cannot_load_the_codec_is_passed_over(spoken_dataset, encodec_path, tmp_path):
    weights, run = shutil.copy(encodec_path, tmp_path), (spoken_dataset, CodecLM(stretch_prob=0.3))
    with serving(*run, codec=weights, workers=1) as broken, serving(*run) as sound:
        os.unlink(weights)
        os.kill(*broken.service.pool.processes.pids, signal.SIGKILL)
        with pytest.warns(UserWarning, match=f"can't load the codec.*{encodec_path.name}"):
            assert_same_batches(remote([broken.url, sound.url]), loader(*run), exact=False)


def test_a_worker_that_dies_in_the_middle_of_its_answer_is_replaced(small, monkeypatch):
    read, killed, huge = messages.Link._part, [], {"batch_size": 120, "pad_to_multiple": 4000}

    def kill_once(link, size, *place):
        if size > 1 << 20 and not killed:
            killed.extend(server.service.pool.processes.pids)
            (worker := psutil.Process(killed[0])).kill()
            wait_until(lambda: not is_running(worker))
            raise EOFError  # As when it dies before all of the answer is in the socket.
        return read(link, size, *place)

    monkeypatch.setattr(messages.Link, "_part", kill_once)
    with serving(small, **huge, workers=1) as server:
        assert_same_batches(remote(server.url, retry_seconds=0), loader(small, **huge))
        assert len(killed) == metric(server.url, "worker_restarts_total") == 1


@pytest.mark.soak
def test_four_ranks_outlive_a_killed_server_and_the_other_stops_cleanly(large, tmp_path):
    # Text is padded so that a rank's epoch is far more than its socket holds, and the kill cuts it.
    (tmp_path / "run.toml").write_text(
        f'data = "{large}"\nmax_frames = 20_000\n[recipe]\nname = "codec_lm"\nprompt_prob = 0.5\npad_text_to = 2000\n'
    )
    arguments = [tmp_path / "run.toml", "--workers"]
    with commands([*arguments, 1], [*arguments, 0]) as ((doomed, doomed_url), (spared, spared_url)):
        helpers = psutil.Process(doomed.pid).children(recursive=True)
        nodes = ["--nproc-per-node", 4, "--master-addr", "127.0.0.1", "--master-port", free_port()]
        script = [ROOT / "tests/support/remote_rank.py", tmp_path, doomed.pid, 10, doomed_url, spared_url]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        run("torchrun", *nodes, "--local-addr", "127.0.0.1", *script, env=environment)
        assert doomed.wait() == -signal.SIGKILL
        assert helpers
        wait_until(lambda: not any(map(is_running, helpers)))

        with stalled(spared_url, WHOLE_EPOCH), stalled(spared_url, WHOLE_EPOCH) as reading:
            samples = wire.read_samples(reading)
            next(samples)
            spared.terminate()
            with pytest.raises(wire.ServerFailure, match="The server is stopping"):
                list(samples)
            assert spared.wait(30) == 0
        assert spared.stderr.read() == "shardstream: Stopping (open streams: 2)\n"

    results = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(4)]
    assert sorted(id for result in results for batch in result["ids"] for id in batch) == sorted(listing(large))
    assert [result["failovers"] for result in results] == [1, 0, 1, 0]
    assert {(len(result["ids"]), result["state"]["epoch"]) for result in results} == {(results[0]["steps"], 1)}
    local = Loader.from_file(tmp_path / "run.toml", rank=2, world_size=4, device="cpu")
    assert results[2]["ids"] == [batch["ids"] for batch in local]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
