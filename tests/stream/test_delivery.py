"""The order of the GPU's work, with stand-ins for CUDA's streams. test_loader.py has the test on a real one."""

from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import torch

from stream import Waveform
from stream.delivery import deliver
from stream.worker import Built


def test_the_next_batch_is_queued_before_this_one_is_handed_over(monkeypatch):
    log, events = [], iter(range(3))

    def record_event():
        log.append(f"queued {(event := next(events))}")
        return event

    side = SimpleNamespace(device=torch.device("cpu"), record_event=record_event)
    trainer = SimpleNamespace(wait_event=lambda event: log.append(f"waits for {event}"))
    monkeypatch.setattr(torch.cuda, "stream", lambda _: nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: trainer)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, _: log.append(f"keeps {tensor.item()}"))
    for batch, _ in deliver([Built({"wav": np.array([n])}, Counter()) for n in range(3)], Waveform(), None, side):
        log.append(f"trains on {batch['wav'].item()}")
    steps = [[f"waits for {n}", f"keeps {n}", f"trains on {n}"] for n in range(3)]
    assert log == ["queued 0", "queued 1", *steps[0], "queued 2", *steps[1], *steps[2]]
