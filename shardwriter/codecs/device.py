"""Choosing a device, and computing on it without disturbing the trainer."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy through pinned memory, so that the host doesn't wait for the GPU's queue."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class _Switches:
    """torch's TF32 switches belong to the whole process, so threads that encode at once must share them.

    TF32 is on only while every user allows it. The trainer's settings come back when the last user leaves.
    """

    def __init__(self) -> None:
        self._lock, self._restore = threading.Lock(), ExitStack()
        self._users: list[bool] = []

    @contextmanager
    def held(self, allow_tf32: bool) -> Iterator[None]:
        self._change(self._users.append, allow_tf32)
        try:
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
        backends: Any = torch.backends
        if hasattr(backends.cudnn, "conv"):
            switches = [backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.rnn, backends.cudnn.conv]
        else:  # Before torch 2.9, cuDNN has one switch, and matrix products have only the older one.
            switches = []
            self._restore.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
            backends.cudnn.allow_tf32 = allow_tf32
        for switch in switches:
            self._restore.callback(_restore_precision, switch, switch.fp32_precision)
        # torch has an older switch too, and complains when the two disagree.
        wanted = "high" if allow_tf32 else "highest"
        if (older := _older_matmul_precision()) != wanted:
            self._restore.callback(torch.set_float32_matmul_precision, older)
            torch.set_float32_matmul_precision(wanted)
        for switch in switches:
            if allow_tf32 or switch.fp32_precision != "none":
                switch.fp32_precision = "tf32" if allow_tf32 else "ieee"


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


def _restore_precision(switch: Any, precision: str) -> None:
    """A switch at "none" reads as the one above it, and must go on following that."""
    for value in ("none", precision):
        if switch.fp32_precision != precision:
            switch.fp32_precision = value


def _older_matmul_precision() -> str:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # Only the newer switches have been set.
        return "highest"
