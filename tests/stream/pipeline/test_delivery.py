"""The order of the GPU's work, with stand-ins for CUDA's streams. test_loader.py has the test on a real one."""

from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from shardwriter import DatasetError
from stream import Waveform
from stream.pipeline.builder import Built
from stream.pipeline.delivery import deliver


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
    monkeypatch.setattr(torch.cuda, "stream", lambda _: nullcontext())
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


@pytest.mark.gpu
def test_a_trainer_that_lags_behind_the_host_still_reads_each_batch_intact():
    """Memory that went back to the side stream too early would hold a later batch by then."""
    built = (Built({"wav": np.full(1 << 20, n, np.float32)}, Counter()) for n in range(20))
    means = []
    for batch, _ in deliver(built, Waveform(), None, torch.cuda.Stream(priority=-1)):
        torch.cuda._sleep(50_000_000)
        means.append(batch["wav"].double().mean())
    assert torch.stack(means).tolist() == list(range(20))
