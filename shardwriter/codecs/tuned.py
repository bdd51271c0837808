"""Each layer's fastest form for the device that its weights are on. The kernels are imported only where they run."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec

import torch

from shardwriter.codecs.conv import Conv
from shardwriter.codecs.limits import Limits
from shardwriter.codecs.lstm import Lstm, State
from shardwriter.codecs.quantizer import ResidualQuantizer
from shardwriter.codecs.ragged import Ragged
from shardwriter.codecs.seanet import BatchedSeanet, Layer, Seanet
from shardwriter.codecs.weights import Weights


def tuned_seanet(seanet: Seanet, weights: Weights, limits: Limits) -> Callable[[Sequence[torch.Tensor]], Ragged]:
    if not weights.suits_cpu_kernels:
        return BatchedSeanet(seanet, limits, partial(_batched_conv, weights=weights))
    from shardwriter.codecs.cpu.seanet import PackedSeanet

    return PackedSeanet(seanet)


def tuned_conv(conv: Conv, weights: Weights) -> Callable[[Ragged], Ragged]:
    if not weights.suits_cpu_kernels:
        return _batched_conv(conv, weights)
    from shardwriter.codecs.cpu.conv import PackedConv

    return PackedConv(conv)


def _batched_conv(conv: Conv, weights: Weights) -> Layer:
    if weights.dtype != torch.float32 or not _has_tf32_cores(weights.device) or not find_spec("triton"):
        return conv
    from shardwriter.codecs.fused import fuse

    return fuse(conv, allow_tf32=weights.precision == "tf32")


def _has_tf32_cores(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.version.hip and torch.cuda.get_device_capability(device) >= (8, 0)


def tuned_lstm(lstm: Lstm, weights: Weights) -> Callable[[Ragged, State | None], tuple[Ragged, State]]:
    if not weights.suits_cpu_kernels:
        return lstm
    from shardwriter.codecs.cpu.lstm import PackedLstm

    return PackedLstm(lstm)


def tuned_quantizer(codebooks: Sequence[torch.Tensor], weights: Weights) -> Callable[[Ragged], torch.Tensor]:
    if not weights.suits_cpu_kernels:
        return ResidualQuantizer(codebooks)
    from shardwriter.codecs.cpu.quantizer import PackedQuantizer

    return PackedQuantizer(ResidualQuantizer(codebooks))
