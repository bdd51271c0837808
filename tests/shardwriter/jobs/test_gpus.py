"""Packing on one GPU and on several. They are stand-ins, and all else is what real ones would run."""

import io
import os
import shutil
import signal
import subprocess
import time
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import fsspec
import numpy as np
import psutil
import pytest
import soundfile
import torch
from distributed import Client, LocalCluster
from fsspec.implementations.memory import MemoryFileSystem

import shardwriter
from shardwriter import SpeechShardsError, UsageError, Utterance
from shardwriter.jobs.execution import chunks, processes
from shardwriter.jobs.execution.devices import choose_devices
from shardwriter.jobs.execution.encoding import DeviceEncoder, Encodable, Unencoded
from shardwriter.jobs.packing.items import Spooled
from shardwriter.jobs.transaction.part import Part
from tests.support.codes import assert_stored_codes_are_encodecs
from tests.support.commands import program
from tests.support.datasets import members
from tests.support.gpus import calls, cheap_codes, stand_in_gpus
from tests.support.jobs import contents, finished_shards
from tests.support.speech import library_encodec

pytestmark = pytest.mark.timeout(300)

OPTIONS = {"phonemizer": None, "shard_size": "2MB", "max_rejected": 0.1}


@pytest.fixture(scope="module")
def noises(tmp_path_factory):
    """Each file is another noise of another length, at the codec's rate. One is junk. A shard has several chunks."""
    folder, random = tmp_path_factory.mktemp("noises"), np.random.default_rng(0)
    for number in range(240):
        soundfile.write(folder / f"u{number}.flac", random.uniform(-0.5, 0.5, random.integers(300, 140_000)), 24_000)
        (folder / f"u{number}.txt").write_text("Noise")
    (folder / "u7.flac").write_bytes(b"junk")
    return folder


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls"


@pytest.fixture
def gpus(log):
    return partial(stand_in_gpus, log=log, real=False)


@pytest.fixture(scope="module")
def alone(noises, tmp_path_factory):
    """The dataset of one process, whose codes are checked against each file's own."""
    folder = tmp_path_factory.mktemp("alone")
    with stand_in_gpus(2, folder / "calls", real=False):
        summary = shardwriter.pack(noises, folder / "out", jobs=1, **OPTIONS)
    assert summary.shards > 12
    assert {(call["device"], call["pid"]) for call in calls(folder / "calls")} == {("cuda:0", os.getpid())}
    assert_cheap_codes(folder / "out", noises)
    return contents(folder / "out")


def assert_cheap_codes(dataset, noises, column="codes", folder="tokens"):
    stored = members(dataset, f"{column}.npy", folder)
    assert len(stored) == 239
    for id, member in stored.items():
        wave = soundfile.read(noises / f"{id}.flac", dtype="float32")[0]
        np.testing.assert_array_equal(np.load(io.BytesIO(member)), cheap_codes(wave))


class OwnFileSystem(MemoryFileSystem):
    protocol = "own"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("own://"))


def assert_all_end(pids):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_until(lambda: not any(map(is_running, pids)))


def wait_until(condition):
    while not condition():
        time.sleep(0.05)


def test_one_job_starts_no_process(alone):
    assert "dataset.json" in alone


@pytest.mark.soak
@pytest.mark.parametrize(
    ("device", "jobs", "used"), [("auto", 3, [0, 1, 2]), ("cuda:1", 2, [1]), ("cuda:2,cuda:0", 3, [0, 2])]
)
def test_each_gpu_has_a_process_and_their_number_changes_no_byte(
    device, jobs, used, noises, alone, gpus, log, tmp_path
):
    with gpus(3):
        summary = shardwriter.pack(noises, tmp_path / "out", device=device, jobs=jobs, **OPTIONS)
    assert contents(tmp_path / "out") == alone
    pids = {call["pid"]: call["device"] for call in calls(log)}
    assert sorted(pids.values()) == [f"cuda:{number}" for number in used]
    assert os.getpid() not in pids
    assert np.mean([call["shared"] for call in calls(log)]) > 0.9 or not hasattr(os, "memfd_create")
    assert all(name in summary.notes[-1] for name in pids.values())
    assert_all_end(pids)


@pytest.mark.soak
def test_add_and_index_use_every_gpu(noises, gpus, log, tmp_path):
    shardwriter.pack(noises, tmp_path / "out", codec=None, jobs=1, **OPTIONS)
    tars = shutil.copytree(tmp_path / "out/shards", tmp_path / "tars")
    corpus = shardwriter.open_corpus(tars, "webdataset", shardwriter.ReadOptions(columns={"split": ""}))
    with gpus(2):
        shardwriter.index(corpus, tmp_path / "index", phonemizer=None, jobs=2)
        indexing = len(calls(log))
        shardwriter.add(tmp_path / "out", codec="mimi", jobs=2)
    for own in (calls(log)[:indexing], calls(log)[indexing:]):
        assert {call["device"] for call in own} == {"cuda:0", "cuda:1"}
    assert_cheap_codes(tmp_path / "index", noises)
    assert_cheap_codes(tmp_path / "out", noises, folder="columns/codes")


@pytest.mark.soak
def test_a_real_codecs_codes_are_those_of_each_sample_alone(spoken, encodec_path, log, tmp_path):
    with stand_in_gpus(2, log):
        shardwriter.pack(spoken, tmp_path / "out", codec=encodec_path, shard_size="1MB", jobs=2)
    assert {call["device"] for call in calls(log)} == {"cuda:0", "cuda:1"}
    paths = {id: spoken / f"{id}.wav" for id in members(tmp_path / "out", "flac")}
    assert_stored_codes_are_encodecs(tmp_path / "out", paths, library_encodec(encodec_path))


@pytest.mark.soak
def test_a_callers_own_codec_stays_in_its_process(noises, alone, gpus, log, tmp_path):
    with gpus(2), torch.cuda.device("cuda:1"):
        from shardwriter.codecs.load import load_codec

        shardwriter.pack(noises, tmp_path / "out", codec=load_codec("mimi", device="cuda:1"), jobs=2, **OPTIONS)
    assert {(call["device"], call["pid"]) for call in calls(log)} == {("cuda:1", os.getpid())}
    assert contents(tmp_path / "out") == alone


@pytest.mark.soak
@pytest.mark.parametrize(
    ("device", "fault", "words"),
    [("cuda:1", "die", "Killed"), ("auto", "die", "Killed"), ("auto", "raise", "illegal memory access")],
)
def test_a_failing_gpu_is_named_and_the_job_resumes(device, fault, words, noises, alone, gpus, log, tmp_path):
    pack = partial(shardwriter.pack, noises, tmp_path / "out", **OPTIONS)
    with gpus(2, speed=200, faults={"cuda:1": (fault, 3)}), pytest.raises(SpeechShardsError) as failure:
        pack(device=device, jobs=2)
    assert all(part in str(failure.value) for part in ("cuda:1", words, "Run the same command again"))
    assert_all_end([call["pid"] for call in calls(log)])
    with gpus(1):
        assert "kept from an earlier run" in str(pack(jobs=1))
    assert contents(tmp_path / "out") == alone


@contextmanager
def stuck_command(noises, gpus, log, folder):
    """A pack whose second GPU hangs, and all of its processes."""
    (folder / "scratch").mkdir()
    options = ["--out", folder / "out", "--phonemizer", "none", "--shard-size", "2MB", "--max-rejected", "10%"]
    with gpus(2, speed=200, faults={"cuda:1": ("hang", 3)}):
        process = subprocess.Popen(
            [program("shardwriter"), "pack", noises, *options, "--jobs", "2"],
            env=os.environ | {"TMPDIR": str(folder / "scratch")},
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
        )
    with process:
        try:
            wait_until(lambda: process.poll() is not None or any(call["hangs"] for call in calls(log)))
            wait_until(lambda: process.poll() is not None or finished_shards(folder / "out"))
            yield process, [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        finally:
            process.kill()


@pytest.mark.soak
@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM to all", "kill -9", "kill -9 of a lane"])
def test_a_stopped_job_leaves_no_process_and_no_shared_memory(how, noises, alone, gpus, log, tmp_path):
    with stuck_command(noises, gpus, log, tmp_path) as (process, children):
        maps = "".join(Path(f"/proc/{call['pid']}/maps").read_text() for call in calls(log) if call["hangs"])
        # A file with no name ends with its last user. Neither does it take room in a container's small /dev/shm.
        assert "/dev/shm" not in maps
        lane = next(call["parent"] for call in calls(log) if call["hangs"])
        send, pid, number, status, words = {
            "Ctrl-C": (os.killpg, process.pid, signal.SIGINT, 130, "Stopped by SIGINT"),
            "SIGTERM to all": (os.killpg, process.pid, signal.SIGTERM, 143, "Stopped by SIGTERM"),
            "kill -9": (os.kill, process.pid, signal.SIGKILL, -9, ""),
            "kill -9 of a lane": (os.kill, lane, signal.SIGKILL, 1, "The work on cuda:1 failed"),
        }[how]
        send(pid, number)
        assert process.wait() == status
        assert_all_end(children)
        said = [line for line in process.stderr.read().splitlines() if not line.startswith("Packing: ")]
    assert [words in line for line in said] == [True] * bool(words)
    assert how == "kill -9" or not list((tmp_path / "scratch").glob("shardwriter-*"))
    with gpus(1):
        assert "kept from an earlier run" in str(shardwriter.pack(noises, tmp_path / "out", jobs=1, **OPTIONS))
    assert contents(tmp_path / "out") == alone


@pytest.mark.soak
def test_a_slow_gpu_holds_the_workers_back_and_no_call_spans_two_shards(gpus, log, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_TASKS", 2)
    monkeypatch.setattr(chunks, "_SECONDS_PER_GPU_CALL", 6)

    def as_waves(tasks):
        return [Encodable(values={"codes": Unencoded(np.full(24_000, task.number, np.float32))}) for task in tasks]

    taken, written, ahead = [], 0, []
    tasks = (taken.append(number) or Spooled(b"", 1, number, number // 20) for number in range(200))
    with gpus(1, speed=100):
        from shardwriter.codecs.load import load_codec

        crew = processes.Crew(2, DeviceEncoder(load_codec("mimi").info, "cuda:0", by_name=True))
        for _, results in crew.run(chunks.Steps(as_waves, bool, lambda _, codes: codes), tasks):
            for codes in results:
                np.testing.assert_array_equal(codes, cheap_codes(np.full(24_000, written, np.float32)))
                written += 1
            ahead.append(len(taken) - written)
        crew.close()
    assert [call["seconds"] for call in calls(log)] == [6, 6, 6, 2] * 10
    # Three calls and three chunks for each worker, and the starts of the next. So decoding does overlap, too.
    assert 2 * 6 + 6 * 2 <= max(ahead) <= 3 * 6 + 6 * 2 + 3


@pytest.mark.soak
@pytest.mark.parametrize(("protocol", "words"), [("memory", "isn't there"), ("own", "Protocol not known")])
def test_a_store_that_only_this_process_sees_is_written_with_one_gpu(protocol, words, noises, gpus, log, tmp_path):
    fsspec.register_implementation("own", OwnFileSystem, clobber=True)
    corpus = [Utterance(f"u{n}", noises / f"u{n}.flac", speaker=f"s{n}") for n in (1, 2)]
    pack, url = partial(shardwriter.pack, corpus, shard_size=1), f"{protocol}://{tmp_path.name}"
    with gpus(2):
        pack(tmp_path / "alone", jobs=1)
        with pytest.warns(UserWarning, match=f"Only cuda:0 encodes.*{words}"):
            assert pack(url, jobs=2).notes[-1] == "Encoded on cuda:0"
    assert contents(url) == contents(tmp_path / "alone")


@pytest.mark.soak
def test_dask_workers_each_take_a_gpu_and_keep_their_processes_until_idle(noises, alone, gpus, log, tmp_path):
    settings = {"host": "127.0.0.1", "threads_per_worker": 1, "dashboard_address": None}
    with gpus(4), LocalCluster(n_workers=2, **settings) as cluster, Client(cluster, set_as_default=False) as client:
        shardwriter.pack(noises, tmp_path / "out", dask=client, jobs=2, device="cuda:1,cuda:3", **OPTIONS)
        assert contents(tmp_path / "out") == alone
        assert sorted({call["pid"]: call["device"] for call in calls(log)}.values()) == ["cuda:1", "cuda:3"]
        assert {call["parent"] for call in calls(log)} == set(client.run(os.getpid).values())
        client.run(exec, "from shardwriter.jobs.execution import dask; dask._IDLE_SECONDS = 1")
        shardwriter.add(tmp_path / "out", codec="other", name="more", dask=client, jobs=2)
        assert_all_end([call["pid"] for call in calls(log)])
    assert_cheap_codes(tmp_path / "out", noises, "more", "columns/more")


SRUN = "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=7 SLURM_PROCID=5 SLURM_STEP_TASKS_PER_NODE=2(x3),1"


@pytest.mark.parametrize(
    ("device", "part", "variables", "expected", "warns"),
    [
        ("auto", (0, 1), "", "0123", False),
        ("cuda", (1, 2), "", "13", True),
        ("auto", (6, 16), "", "2", True),
        ("all", (6, 16), "", "0123", False),
        ("cuda:1", (6, 16), "LOCAL_RANK=2 LOCAL_WORLD_SIZE=4", "1", False),
        ("auto", (6, 16), "JOB_COMPLETION_INDEX=6", "0123", False),
        ("auto", (6, 16), "SLURM_ARRAY_TASK_ID=6 SLURM_JOB_GPUS=4,5,6,7", "0123", False),
        ("auto", (6, 16), "SLURM_ARRAY_TASK_ID=6", "2", True),
        ("auto", (6, 16), "LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 WORLD_SIZE=16", "13", False),
        ("auto", (0, 1), "LOCAL_RANK=5", "1", False),
        ("auto", (5, 7), f"{SRUN} SLURM_NODEID=2 SLURM_LOCALID=1", "13", False),
        ("auto", (6, 7), f"{SRUN} SLURM_NODEID=3 SLURM_LOCALID=0", "0123", False),
        ("auto", (5, 7), f"{SRUN} SLURM_NODEID=2 SLURM_LOCALID=1 SLURM_GPUS_PER_TASK=4", "0123", False),
        ("auto", (3, 8), "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=3", "3", False),
    ],
)
def test_the_commands_on_a_node_share_its_gpus(device, part, variables, expected, warns, gpus, monkeypatch):
    for pair in variables.split():
        monkeypatch.setenv(*pair.split("="))
    with gpus(4), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        assert choose_devices(device, Part(*part)) == [f"cuda:{number}" for number in expected]
    assert ["--device all" in str(one.message) for one in warned] == [True] * warns


@pytest.mark.parametrize(
    ("device", "words"), [("cuda:0,cuda:2", "not there"), ("cpu,cuda:0", "mixes"), ("0,1", "not a")]
)
def test_wrong_devices_are_refused_before_any_input_is_read(device, words, gpus, tmp_path):
    with gpus(2), pytest.raises(UsageError, match=words):
        shardwriter.pack((1 / 0 for _ in "x"), tmp_path / "out", device=device)
