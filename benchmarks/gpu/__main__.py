"""Run one measuring stage, and print each figure as it comes. The weights are seeded and the speech is espeak-ng's."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks.gpu import encoding, kernel, packing, training
from benchmarks.gpu.bench import FULL, TINY, Bench
from shardwriter.codecs.device import resolve_device

STAGES: dict[str, Callable[[Bench], None]] = {
    "encodec": partial(encoding.measure, "EnCodec"),
    "mimi": partial(encoding.measure, "Mimi"),
    "pack": packing.measure,
    "trainer": training.measure,
    "kernel": kernel.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true", help="only show that the code runs")
    options = parser.parse_args()
    device, name = resolve_device(options.device), "CPU"
    if device.type == "cuda":
        torch.cuda.set_device(device)
        name = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name(device)}"
    print(f"{name}, torch {torch.__version__}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        STAGES[options.stage](Bench(device, TINY if options.tiny else FULL, Path(folder)))


if __name__ == "__main__":
    main()
