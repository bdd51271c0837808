"""Killed workers, Ctrl-C, and what is left behind."""

import gc
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from shardwriter.common.shared import SHARED_FROM_BYTES
from shardwriter.errors import DatasetError, UsageError, WorkerError
from shardwriter.storage.remote import CONCURRENT_REQUESTS
from stream import CodecLM
from tests.support.batches import assert_same_batches, loader
from tests.support.proxy import Handler, Proxy, file_server, serving

TRAINER = """
import multiprocessing, signal, sys, stream
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits it ignored.
multiprocessing.set_start_method(sys.argv[3])
for batch in stream.Loader(sys.argv[1], batch_size=1, num_workers=2, cache_size=1, cache_dir=sys.argv[2], device="cpu"):
    print("step", flush=True)
    sys.stdin.readline()
"""
WAITING_TRAINER = """
import sys, stream, webdataset
dataset = stream.Dataset(sys.argv[1], batch_size=1, cache_dir=sys.argv[2])
loader = webdataset.WebLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context=sys.argv[3])
print("built", flush=True)
sys.stdin.readline()
next(iter(loader))
"""


def children():
    return set(psutil.Process().children())


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def survivors(processes):
    """The command lines of those that don't end."""
    eventually(lambda: all(map(is_gone, processes)))
    left = [process for process in processes if not is_gone(process)]
    commands = [process.cmdline() for process in left]
    for process in left:
        process.kill()
    return commands


@pytest.mark.parametrize("persistent", [False, True])
def test_a_killed_worker_is_reported_and_the_state_resumes(small, persistent):
    before, options = children(), {"batch_size": 4, "num_workers": 2, "persistent_workers": persistent}
    training = loader(small, **options)
    batches = iter(training)
    seen = list(islice(batches, 3))
    workers = children() - before
    min(workers, key=lambda worker: worker.pid).kill()
    with pytest.raises(WorkerError, match=r"worker \(pid.*lower num_workers.*goes on"):
        seen.extend(batches)
    resumed = loader(small, batch_size=4)
    resumed.load_state_dict(training.state_dict())
    rest = list(resumed)
    assert_same_batches(seen + rest, loader(small, batch_size=4))
    assert_same_batches(training, rest)
    training.close()
    assert not survivors(children() - before)


def test_closing_ends_persistent_workers_whoever_holds_their_iterator(small):
    before = children()
    training = loader(small, batch_size=2, num_workers=2, persistent_workers=True)
    next(held := iter(training))
    workers = children() - before
    training.close()
    assert (len(workers), survivors(workers)) == (2, [])
    with pytest.raises(UsageError, match="overtaken"):
        next(held)


def test_persistent_workers_serve_each_epoch_and_end_with_their_loader(small):
    before = children()
    training, plain = loader(small, batch_size=4, num_workers=2, persistent_workers=True), loader(small, batch_size=4)
    next(iter(training)), next(iter(plain))  # The batches that were built ahead must not come in the next's place.
    workers = children() - before
    assert_same_batches([*training, *training], [*plain, *plain])
    assert children() - before == workers
    del training
    gc.collect()
    assert (len(workers), survivors(workers)) == (2, [])


@dataclass(frozen=True)
class Unruly(CodecLM):
    def build(self, work, context):
        return super().build(work, context) | {"drawn": [random.random(), np.random.rand(), torch.rand(()).item()]}

    def finish(self, batch):
        return super().finish(batch) | {"half": batch["x_lens"].bfloat16()}


def test_workers_repeat_no_draw_from_a_global_generator_and_send_any_tensor(small):
    def two_epochs(workers):
        training = loader(small, Unruly(), batch_size=8, num_workers=workers)
        return [*training, *training]

    batches = two_epochs(2)
    drawn = [number for batch in batches for number in batch["drawn"]]
    assert len(set(drawn)) == len(drawn)
    assert drawn == [number for batch in two_epochs(1) for number in batch["drawn"]]
    assert all(torch.equal(batch["half"], batch["x_lens"].bfloat16()) for batch in batches)


@pytest.mark.parametrize("recipe", [CodecLM(prompt_prob=0.5), Unruly()], ids=["plain", "subclass"])
def test_batches_from_workers_stay_whole_while_they_are_kept_or_changed(small, recipe):
    """They are large enough to lie in the workers' memory, whose blocks are used again."""
    options = {"batch_size": 2, "pad_to_multiple": 4000}
    expected, kept = [batch["y"] for batch in loader(small, recipe, **options)], {}
    for step, batch in enumerate(loader(small, recipe, num_workers=2, **options)):
        assert batch["y"].nbytes >= SHARED_FROM_BYTES
        assert torch.equal(batch["y"], expected[step])
        if step % 3:
            batch["y"].zero_()
        else:
            kept[step] = batch["y"][1:]
    assert len(kept) > 10
    assert all(torch.equal(rest, expected[step][1:]) for step, rest in kept.items())


REUSED = {"small": np.zeros(4, np.int64), "large": np.zeros(20_000, np.int64)}


class Thrifty(CodecLM):
    def build(self, work, context):
        for values in REUSED.values():
            values[:] = work.draws["frames"][0]
        return super().build(work, context) | REUSED


def test_a_recipe_may_fill_the_same_arrays_for_each_batch(small):
    for batch in list(loader(small, Thrifty(), batch_size=1, num_workers=1)):
        assert all((batch[key] == batch["y_lens"][0]).all() for key in REUSED)


def test_an_error_in_a_task_of_several_batches_comes_at_its_own_step(small, monkeypatch):
    ids, build = [batch["ids"][0] for batch in loader(small, batch_size=1)], CodecLM.build

    def failing(self, work, context):
        if work.ids["phonemes"][0] == ids[53]:
            raise KeyError("mine")
        return build(self, work, context)

    monkeypatch.setattr(CodecLM, "build", failing)
    training = loader(small, batch_size=1, num_workers=1, multiprocessing_context="fork")
    with pytest.raises(KeyError, match="mine") as failure:
        list(training)
    assert training.step == 53
    assert "In a worker" in failure.value.__notes__[0]


def test_leaving_the_loop_ends_the_workers(small):
    before = children()
    for _ in loader(small, batch_size=2, num_workers=2):
        workers = children() - before
        break
    assert len(workers) == 2
    assert all(map(is_gone, workers))


@pytest.mark.parametrize(
    ("ending", "start"),
    [
        pytest.param(signal.SIGINT, "fork", marks=pytest.mark.soak),
        (signal.SIGKILL, "fork"),
        pytest.param(signal.SIGKILL, "forkserver", marks=pytest.mark.soak),
    ],
)
def test_an_ended_trainer_leaves_no_process_even_while_the_store_is_down(small, tmp_path, ending, start):
    with file_server(small) as files, Proxy(files) as proxy:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(
            [sys.executable, "-c", TRAINER, proxy.url, tmp_path, start], **pipes, process_group=0
        ) as trainer:
            try:
                assert trainer.stdout.readline() == b"step\n"
                workers = psutil.Process(trainer.pid).children(recursive=True)
                proxy.script = ["503"] * 1000
                trainer.stdin.close()
                assert eventually(lambda: proxy.faults.total() > 2)
                # A terminal sends Ctrl-C to the whole group.
                (os.killpg if ending == signal.SIGINT else os.kill)(trainer.pid, ending)
                trainer.wait(60)
            finally:
                trainer.kill()
        assert len(workers) >= 2
        assert not survivors(workers)
    assert ending == signal.SIGKILL or not list(tmp_path.glob("blocks/*"))


@pytest.mark.soak
@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_a_killed_trainer_leaves_no_worker_of_its_own_webloader_waiting_for_the_store(small, tmp_path, start):
    built, waiting, over = threading.Event(), threading.Event(), threading.Event()

    class Files(Handler):
        def do_GET(self):
            if built.is_set():  # From then on, only the worker asks for anything.
                waiting.set()
                over.wait()
            self.send_file((small / self.path.lstrip("/")).read_bytes())

    with serving(Files) as url:
        command = [sys.executable, "-c", WAITING_TRAINER, url, tmp_path, start]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as trainer:
            try:
                assert trainer.stdout.readline() == b"built\n"
                built.set()
                trainer.stdin.close()
                assert waiting.wait(120)
                workers = psutil.Process(trainer.pid).children(recursive=True)
            finally:
                trainer.kill()
        left = survivors(workers)
        over.set()
    assert workers
    assert not left


@dataclass(frozen=True)
class HoldsATensor(CodecLM):
    """A worker gets a tensor as a descriptor, which it can use only once."""

    held: torch.Tensor = field(default_factory=lambda: torch.ones(3), repr=False, compare=False)


@pytest.mark.soak
def test_a_spawned_worker_opens_the_dataset_only_to_find_a_stand_in(small, tmp_path):
    data = shutil.copytree(small, tmp_path / "data")
    options = {"recipe": HoldsATensor(), "batch_size": 1, "on_error": "skip"}
    training = loader(data, **options, num_workers=1, multiprocessing_context="spawn", persistent_workers=True)
    (needed_to_open,) = data.glob("catalog/*/*run_start.parquet")
    aside = needed_to_open.rename(tmp_path / "aside")
    assert_same_batches(training, loader(small, **options))

    os.truncate(data / "tokens/000001.tar", 0)
    training.set_epoch(0)
    seen = []
    with pytest.raises(DatasetError, match=needed_to_open.name):
        seen.extend(training)
    aside.rename(needed_to_open)
    assert_same_batches([*seen, *training], loader(data, **options))
    training.close()


@pytest.mark.soak
def test_a_spawned_worker_names_a_codec_that_it_cannot_load_and_tries_again(spoken_dataset, encodec_path, tmp_path):
    weights = Path(shutil.copy(encodec_path, tmp_path))
    options = {"recipe": HoldsATensor(stretch_prob=0.3), "max_frames": 1500, "codec": weights}
    training = loader(
        spoken_dataset, **options, num_workers=1, multiprocessing_context="spawn", persistent_workers=True
    )
    aside = weights.rename(tmp_path / "aside")
    with pytest.raises(UsageError, match=weights.name):
        list(training)
    aside.rename(weights)
    assert_same_batches(training, loader(spoken_dataset, **options), exact=False)
    training.close()


@pytest.mark.soak
def test_200_epochs_leave_no_file_or_thread_behind(small, tmp_path):
    def held():
        gc.collect()
        files = [os.path.realpath(entry) for entry in os.scandir("/proc/self/fd")]
        threads = [thread for thread in threading.enumerate() if thread.name.startswith("speechshards")]
        return sum("socket:" not in file for file in files), len(threads), len(list(tmp_path.glob("blocks/*/*")))

    before = children()
    with file_server(small) as url:
        reading = loader(url, max_frames=50_000, cache_dir=tmp_path, num_workers=1, persistent_workers=True)
        list(reading)
        (worker,) = children() - before
        files, workers_files = held()[0], worker.num_fds()
        for _ in range(200):
            list(reading)
        assert reading.epoch == 201
        # The one thread waits for the persistent worker's results.
        assert eventually(lambda: held() <= (files, 1, 0) and held()[1:] == (1, 0))
        assert eventually(lambda: worker.num_fds() <= workers_files)
        # Connections are kept for reuse, so there may be as many as were ever in use at once.
        port = int(url.rpartition(":")[2])
        assert sum(one.raddr[1:] == (port,) for one in psutil.Process().net_connections()) <= CONCURRENT_REQUESTS
        reading.close()
        assert eventually(lambda: held()[1:] == (0, 0))
