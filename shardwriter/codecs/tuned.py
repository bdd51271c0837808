"""Each layer's fastest form for the device that its weights are on. The kernels are imported only where they run."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import torch

from shardwriter.codecs.conv import Conv
from shardwriter.codecs.limits import Limits
from shardwriter.codecs.lstm import Lstm, State
from shardwriter.codecs.quantizer import ResidualQuantizer
from shardwriter.codecs.ragged import Ragged
from shardwriter.codecs.seanet import BatchedSeanet, Layer, Seanet
from shardwriter.codecs.weights import Weights


class Tuner(NamedTuple):
    """For each kind of layer, what builds the one that runs."""

    seanet: Callable[[Seanet], Callable[[Sequence[torch.Tensor]], Ragged]]
    conv: Callable[[Conv], Callable[[Ragged], Ragged]]
    lstm: Callable[[Lstm], Callable[[Ragged, State | None], tuple[Ragged, State]]]
    quantizer: Callable[[ResidualQuantizer], Callable[[Ragged], torch.Tensor]]
    linear: Callable[[torch.Tensor], Callable[[torch.Tensor], torch.Tensor]]


def choose_tuner(weights: Weights, limits: Limits) -> Tuner:
    if weights.suits_cpu_kernels:
        from shardwriter.codecs.cpu.conv import PackedConv
        from shardwriter.codecs.cpu.lstm import PackedLstm
        from shardwriter.codecs.cpu.product import PackedLinear
        from shardwriter.codecs.cpu.quantizer import PackedQuantizer
        from shardwriter.codecs.cpu.seanet import PackedSeanet

        return Tuner(PackedSeanet, PackedConv, PackedLstm, PackedQuantizer, PackedLinear)
    tune = partial(_batched_conv, weights=weights)
    return Tuner(
        seanet=partial(BatchedSeanet, limits=limits, tune=tune),
        conv=tune,
        lstm=lambda plain: plain,
        quantizer=lambda plain: plain,
        linear=lambda weight: partial(torch.nn.functional.linear, weight=weight),
    )


def _batched_conv(conv: Conv, weights: Weights) -> Layer:
    if weights.dtype != torch.float32 or not _has_tf32_cores(weights.device) or not find_spec("triton"):
        return conv
    from shardwriter.codecs.fused import fuse

    return fuse(conv, allow_tf32=weights.precision == "tf32")


def _has_tf32_cores(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.version.hip and torch.cuda.get_device_capability(device) >= (8, 0)
