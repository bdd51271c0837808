"""Choosing a device, and computing on it without disturbing the trainer."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from shardwriter.common.launchers import local_rank
from shardwriter.errors import UsageError


def resolve_device(device: str | torch.device | None) -> torch.device:
    """None and "auto" mean this rank's GPU if there is one. A bare "cuda" means this rank's GPU."""
    if device is None or device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        raise UsageError(f"{device!r} is not a device. Use auto, cpu, cuda or cuda:N.") from None
    if chosen.type == "cpu":
        return torch.device("cpu")
    if chosen.type != "cuda":
        raise UsageError(f"The device {device!r} is not supported. Use auto, cpu, cuda or cuda:N.")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (chosen.index or 0) >= count:
        raise UsageError(f"The device {device!r} is not there: torch sees {count} CUDA devices. Use cpu.")
    if chosen.index is not None:
        return chosen
    # A script that has chosen no GPU yet is on number 0 in every rank.
    return torch.device("cuda", torch.cuda.current_device() or local_rank() % count)


def resolve_devices(names: str | torch.device | None) -> list[torch.device]:
    """A list between commas. None, "auto", "all" and a bare "cuda" mean every GPU."""
    if names in (None, "auto", "all", "cuda") and torch.cuda.is_available():
        return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    listed = ["auto"] if names in (None, "", "all") else str(names).split(",")
    devices = list(dict.fromkeys(resolve_device(name.strip()) for name in listed))
    if len({device.type for device in devices}) > 1:
        raise UsageError(f"--device {names} mixes the CPU and GPUs. Give one kind.")
    return devices


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy through pinned memory, so that the host doesn't wait for the GPU's queue."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def default_device(device: str | torch.device) -> AbstractContextManager[object]:
    """Overrules a trainer's `torch.set_default_device` or `with torch.device(...)`, in this thread.

    Such a default slows every call of torch, so none is set where there is none to overrule.
    """
    return torch.device(device) if torch.overrides.has_torch_function((None,)) else nullcontext()


class _Switches:
    """torch's TF32 switches belong to the whole process, so threads that encode at once must share them.

    TF32 is on only while every user allows it. The trainer's settings come back when the last user leaves.
    """

    def __init__(self) -> None:
        self._lock, self._restore = threading.Lock(), ExitStack()
        self._users: list[bool] = []

    @contextmanager
    def held(self, allow_tf32: bool) -> Iterator[None]:
        try:
            self._change(self._users.append, allow_tf32)
            yield
        finally:
            self._change(self._users.remove, allow_tf32)

    def _change(self, change: Callable[[bool], None], allow_tf32: bool) -> None:
        with self._lock:
            before = self._wanted()
            change(allow_tf32)
            if (wanted := self._wanted()) != before:
                self._restore.close()
                if wanted is not None:
                    self._set(wanted)

    def _wanted(self) -> bool | None:
        return all(self._users) if self._users else None

    def _set(self, allow_tf32: bool) -> None:
        """A switch that follows the one above it must go on doing so, and cuDNN's can't be told to once it is set."""
        backends: Any = torch.backends
        cudnn, older = backends.cudnn, _older_matmul_precision()
        if not hasattr(cudnn, "conv"):  # Before torch 2.9, cuDNN has one switch, and products have only the older one.
            self._restore.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = allow_tf32
            self._set_older(older, allow_tf32)
            return
        # With the upper ones cleared, the others read as their own values.
        for switch in (backends, cudnn):
            self._set_one(switch, "none")
        products = (backends.cuda.matmul, backends.mkldnn.matmul)
        for switch in products:
            self._restore.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
        self._set_older(older, allow_tf32)
        # On torch 2.9, the first LSTM on a GPU imports a module that hides the switch of the same name.
        rnn = getattr(type(cudnn), "rnn", cudnn.rnn)
        for switch in (backends, *products, cudnn.conv, rnn):
            self._set_one(switch, "tf32" if allow_tf32 else "ieee")

    def _set_one(self, switch: Any, precision: str) -> None:
        if (before := switch.fp32_precision) != precision:
            switch.fp32_precision = precision
            self._restore.callback(setattr, switch, "fp32_precision", before)

    def _set_older(self, before: str, allow_tf32: bool) -> None:
        """torch has an older switch for products too, and complains when the two disagree."""
        if before != (wanted := "high" if allow_tf32 else "highest"):
            self._restore.callback(torch.set_float32_matmul_precision, before)
            torch.set_float32_matmul_precision(wanted)


_switches = _Switches()
# A child has none of the threads that held them.
os.register_at_fork(after_in_child=lambda: _Switches.__init__(_switches))


@contextmanager
def full_precision(allow_tf32: bool = False) -> Iterator[None]:
    """Compute in true float32, since TF32 and autocast change codes, unless TF32 was asked for."""
    with (
        _switches.held(allow_tf32),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield


def is_out_of_memory(error: RuntimeError) -> bool:
    """cuBLAS, cuDNN and Triton allocate for themselves, and their failures are plain errors."""
    return isinstance(error, torch.OutOfMemoryError) or bool(
        re.search("out of memory|ALLOC(ATION)?_FAILED", str(error))
    )


@contextmanager
def one_thread() -> Iterator[None]:
    """The thread count changes the order of sums, which can flip a rare code."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _older_matmul_precision() -> str:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # Only the newer switches have been set.
        return "highest"
