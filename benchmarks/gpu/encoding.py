"""A codec in each precision, beside its own library: speed, changed codes and memory."""

from typing import get_args

import torch

import shardwriter
from benchmarks.gpu.bench import Bench
from benchmarks.gpu.figures import report
from shardwriter.codecs import Precision

LIBRARY_BATCHES = (1, 16)


def measure(codec: str, bench: Bench) -> None:
    """The library has torch's defaults, which let cuDNN use TF32."""
    size, speeds = bench.size, {}
    for precision in get_args(Precision):
        label = f"{codec}, {precision}"
        encode = shardwriter.load_codec(bench.weights(codec), device=bench.device, precision=precision).encode
        speeds[precision] = bench.times_real_time(encode, size.pack_call)
        report(f"{label}: times real time", speeds[precision])
        report(f"{label}: times real time, {size.loader_call} at once", bench.times_real_time(encode, size.loader_call))
        report(f"{label}: % of codes changed", bench.percent_changed(codec, encode))
        if bench.on_gpu:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            encode(bench.waves[: size.pack_call])
            report(f"{label}: peak MB", (torch.cuda.max_memory_allocated() - before) / 1e6)
    for batch_size in LIBRARY_BATCHES:
        label, library = (
            f"{codec}, its library in batches of {batch_size}",
            bench.library(codec, batch_size, bench.device),
        )
        speed = bench.times_real_time(library, size.pack_call)
        report(f"{label}: times real time", speed)
        report(f"{label}: our float32's speed over it", speeds["float32"] / speed)
        report(f"{label}: % of codes changed", bench.percent_changed(codec, library))
