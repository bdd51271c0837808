"""The Triton kernel against plain cuDNN, each as every convolution of both codecs."""

import os
from collections.abc import Callable, Mapping
from statistics import geometric_mean
from typing import NamedTuple
from unittest import mock

import torch

import shardwriter
from benchmarks.gpu.bench import CODECS, Bench
from benchmarks.gpu.cudnn_conv import CudnnConv
from benchmarks.gpu.figures import report
from shardwriter.codecs import Precision, tuned
from shardwriter.codecs.conv import Conv
from shardwriter.codecs.seanet import Layer
from shardwriter.codecs.weights import Weights

MOST_PERCENT_CHANGED = 0.1
TRITON, CUDNN = "Triton", "cuDNN"


class Result(NamedTuple):
    """`speed` is the geometric mean over calls of the writer's size and of the loader's."""

    speed: float
    percent_changed: float


def measure(bench: Bench) -> None:
    """float32 decides, since it is the default. cuDNN has the better of its two orders of memory for each codec."""
    if not bench.on_gpu:
        os.environ["TRITON_INTERPRET"] = "1"
    results: dict[str, list[Result]] = {TRITON: [], CUDNN: []}
    for codec in CODECS:
        triton, *cudnn = _contest(bench, codec, "float32")
        results[TRITON].append(triton)
        results[CUDNN].append(max(cudnn, key=lambda one: (one.percent_changed <= MOST_PERCENT_CHANGED, one.speed)))
    overall = {
        name: Result(geometric_mean(one.speed for one in own), max(one.percent_changed for one in own))
        for name, own in results.items()
    }
    print(verdict(overall) if bench.on_gpu else f"On a CPU this decides nothing: {verdict(overall)}", flush=True)
    for codec in CODECS:
        _contest(bench, codec, "tf32")


def verdict(results: Mapping[str, Result]) -> str:
    """One that changes too many codes loses to one that doesn't. Otherwise the slower loses."""
    is_exact = {name: result.percent_changed <= MOST_PERCENT_CHANGED for name, result in results.items()}
    loser, winner = sorted(results, key=lambda name: (is_exact[name], results[name].speed))
    lost, won = results[loser], results[winner]
    return (
        f"{loser} LOSES. It has {lost.speed / won.speed:.2f} times the speed of {winner}, and changes "
        f"{lost.percent_changed:.3f}% of the codes against {won.percent_changed:.3f}%. "
        "docs/development.md says what to delete."
    )


def _contest(bench: Bench, codec: str, precision: Precision) -> list[Result]:
    rivals: dict[str, Callable[[Conv], Layer]] = {
        TRITON: lambda conv: _triton_conv(conv, "tf32" if precision == "tf32" else "tf32x3"),
        f"{CUDNN}, channels last": lambda conv: CudnnConv(conv, torch.channels_last),
        f"{CUDNN}, channels first": lambda conv: CudnnConv(conv, torch.contiguous_format),
    }
    return [_try(bench, codec, precision, name, layer) for name, layer in rivals.items()]


def _triton_conv(conv: Conv, product: str) -> Layer:
    """Not through `fuse`, which would put torch's layer in place of a kernel that fails."""
    from shardwriter.codecs.fused import FusedConv

    fused = FusedConv(conv, product)
    if conv.bias.is_cuda:
        return fused
    # Triton's interpreter would take minutes, so it gets only the first layer, in few blocks.
    fused.constants["ROWS"] = 4096
    return fused if conv.inputs == 1 else conv


def _try(bench: Bench, codec: str, precision: Precision, name: str, layer: Callable[[Conv], Layer]) -> Result:
    with (
        mock.patch.object(Weights, "suits_cpu_kernels", False),
        mock.patch.object(tuned, "_batched_conv", lambda conv, weights: layer(conv)),
    ):
        encode = shardwriter.load_codec(bench.weights(codec), device=bench.device, precision=precision).encode
    label, speeds = f"{codec}, {precision}, {name}", []
    for call in (bench.size.pack_call, bench.size.loader_call):
        speeds.append(bench.times_real_time(encode, call))
        report(f"{label}: times real time, {call} at once", speeds[-1])
    report(f"{label}: % of codes changed", changed := bench.percent_changed(codec, encode))
    return Result(geometric_mean(speeds), changed)
