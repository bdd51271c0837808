"""torch's default device, and a stand-in for CUDA."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import torch


@contextmanager
def default_of(device):
    """With "meta", whatever lands on the default device has no values, and can't pass for right."""
    torch.set_default_device(device)
    try:
        yield
    finally:
        torch.set_default_device(None)


class FakeCuda:
    """Eight GPUs whose tensors stay on the CPU. torch's own `cuda.stream` runs on top of it.

    `contexts` are the GPUs on which a stream was entered, and `pinning_threads` those that pinned memory.
    """

    def __init__(self, monkeypatch):
        self.current, self.contexts, self.pinning_threads = 0, set(), set()
        cuda = self

        class Device:
            def __init__(self, device):
                self.index = device.index

            def __enter__(self):
                self.before, cuda.current = cuda.current, self.index

            def __exit__(self, *_):
                cuda.current = self.before

        functions = {
            "is_available": lambda: True,
            "device_count": lambda: 8,
            "current_device": lambda: self.current,
            "device": Device,
            "Stream": self._stream,
            "current_stream": self._stream,
            "set_stream": self._set_stream,
        }
        for name, function in functions.items():
            monkeypatch.setattr(torch.cuda, name, function)
        move = torch.Tensor.to

        def to(tensor, *arguments, **options):
            is_for_gpu = arguments and getattr(arguments[0], "type", None) == "cuda"
            return tensor if is_for_gpu else move(tensor, *arguments, **options)

        def pin_memory(tensor):
            self.pinning_threads.add(threading.current_thread())
            return tensor

        monkeypatch.setattr(torch.Tensor, "to", to)
        monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)

    def _stream(self, device=None, priority=0):
        waits = dict.fromkeys(("record_event", "wait_event", "wait_stream"), lambda *_: None)
        return SimpleNamespace(device=device or torch.device("cuda", self.current), **waits)

    def _set_stream(self, stream):
        self.current = stream.device.index
        self.contexts.add(self.current)
