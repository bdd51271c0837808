"""The order of the GPU's work, with stand-ins for CUDA's streams. test_loader.py has the test on a real one."""

import threading
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from shardwriter import DatasetError
from stream import Waveform
from stream.pipeline.builder import Built
from stream.pipeline.delivery import deliver
from tests.support.batches import assert_same_batches, loader
from tests.support.commands import ROOT, run
from tests.support.devices import FakeCuda


@pytest.fixture
def log():
    return []


@pytest.fixture
def side(log, monkeypatch):
    events = iter(range(3))

    def record_event():
        log.append(f"queued {(event := next(events))}")
        return event

    trainer = SimpleNamespace(wait_event=lambda event: log.append(f"waits for {event}"))
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, lambda _: nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: trainer)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, _: log.append(f"keeps {tensor.item()}"))
    return SimpleNamespace(device=torch.device("cpu"), record_event=record_event)


def numbered(count):
    return [Built({"wav": np.array([n])}, Counter()) for n in range(count)]


def test_the_next_batch_is_queued_before_this_one_is_handed_over(side, log):
    for batch, _ in deliver(numbered(3), Waveform(), None, side):
        log.append(f"trains on {batch['wav'].item()}")
    steps = [[f"waits for {n}", f"keeps {n}", f"trains on {n}"] for n in range(3)]
    assert log == ["queued 0", "queued 1", *steps[0], "queued 2", *steps[1], *steps[2]]


def test_a_batch_that_is_ready_comes_before_the_next_ones_error(side):
    def failing():
        yield from numbered(2)
        raise DatasetError("damaged")

    batches = deliver(failing(), Waveform(), None, side)
    assert [next(batches)[0]["wav"].item() for _ in range(2)] == [0, 1]
    with pytest.raises(DatasetError):
        next(batches)


@dataclass
class Box:
    content: torch.Tensor


class Nesting:
    def finish(self, batch):
        wav = batch["wav"]
        return {"wav": wav, "parts": [wav + 1, {"pair": ("name", wav + 2)}, Box(wav + 3)], "ids": ["a"]}


def test_tensors_that_a_recipe_nests_are_kept_for_the_trainer_too(side, log):
    list(deliver(numbered(1), Nesting(), None, side))
    assert log[2:] == [f"keeps {n}" for n in range(4)]


@pytest.mark.parametrize("workers", [0, 1])
def test_only_the_trainers_thread_calls_cuda_and_only_for_its_own_gpu(small, workers, monkeypatch):
    expected = list(loader(small))
    cuda = FakeCuda(monkeypatch)
    assert_same_batches(loader(small, device="cuda:3", num_workers=workers), expected)
    assert (cuda.contexts, cuda.current) == ({3}, 0)
    assert cuda.pinning_threads == {threading.current_thread()}


@pytest.mark.gpu
def test_a_trainer_that_lags_behind_the_host_still_reads_each_batch_intact():
    """Memory that went back to the side stream too early would hold a later batch by then."""
    built = (Built({"wav": np.full(1 << 20, n, np.float32)}, Counter()) for n in range(20))
    means = []
    for batch, _ in deliver(built, Nesting(), None, torch.cuda.Stream(priority=-1)):
        torch.cuda._sleep(50_000_000)
        means.append(torch.stack([batch["wav"], batch["parts"][0]]).double().mean(1))
    assert torch.stack(means).tolist() == [[n, n + 1] for n in range(20)]


@pytest.mark.gpu
def test_a_trainer_can_capture_a_graph_while_workers_deliver(small):
    """Each capture lasts long enough for the next batch to arrive in it."""
    total, steps = torch.zeros((), device="cuda"), 0
    for _ in loader(small, device="cuda", max_frames=5000, num_workers=2):
        graph = torch.cuda.CUDAGraph()
        graph_stream = torch.cuda.Stream()
        graph_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(graph_stream):  # `torch.cuda.graph` would first wait, and miss the arrival.
            graph.capture_begin()
            for _ in range(2000):
                total += 1
            graph.capture_end()
        graph.replay()
        torch.cuda.synchronize()
        steps += 1
    assert total.item() == 2000 * steps > 0


CONTEXTS = """
import ctypes, sys, torch, stream
for _ in stream.Loader(sys.argv[1], stream.CodecLM(stretch_prob=0.5), device="cuda:1", max_frames=1500):
    pass
driver, flags, is_open = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint(), ctypes.c_int()
for gpu in (0, 1):
    assert driver.cuDevicePrimaryCtxGetState(gpu, ctypes.byref(flags), ctypes.byref(is_open)) == 0
    print(is_open.value)
"""


@pytest.mark.gpu
def test_a_loader_for_the_second_gpu_opens_no_context_on_the_first(spoken_dataset):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    assert run("python", "-c", CONTEXTS, spoken_dataset, cwd=ROOT).stdout.split() == ["0", "1"]
