"""EnCodec on a GPU: its speed beside the `encodec` package, and how long a training step waits for the loader.

Usage: python -m benchmarks.gpu [--device cuda] [--tiny]

The weights are seeded and the speech is espeak-ng's, so nothing is downloaded. `--device cpu --tiny` only shows that
this code runs. Times are the clock's, so the machine must be otherwise idle.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import torch

import shardwriter
import stream
from benchmarks import data
from benchmarks.peers import stock_codecs
from benchmarks.peers.stock_codecs import Encode
from benchmarks.turns import show
from shardwriter.codecs import Precision
from shardwriter.codecs.device import full_precision, resolve_device
from tests.support.speech import audio_bytes, equal_share, load_waves, save_seeded_encodec

RATE, STEP_SECONDS = 24_000, 0.1


class Size(NamedTuple):
    """`call` utterances go to the encoder at once: about what `pack` hands it. The package gets one such call."""

    utterances: int
    call: int
    longest_seconds: float
    turns: int
    max_frames: int
    warm_steps: int
    matrix: int


FULL, TINY = Size(3000, 300, 30, 3, 20_000, 10, 4096), Size(8, 2, 1.5, 1, 250, 1, 256)


class Clock:
    """Marks places in the device's queue of work, without waiting for it."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"

    def wait(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()

    def mark(self) -> Any:
        return (
            torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))
            if self._on_gpu
            else time.perf_counter()
        )

    def between(self, first: Any, second: Any) -> float:
        self.wait()
        return float(first.elapsed_time(second) / 1000 if self._on_gpu else second - first)

    def seconds(self, work: Callable[[], object]) -> float:
        self.wait()
        began = time.perf_counter()
        work()
        self.wait()
        return time.perf_counter() - began


def cut_utterances(speech: torch.Tensor, size: Size) -> list[torch.Tensor]:
    """With the lognormal durations of the other benchmarks."""
    random = np.random.default_rng(0)
    lengths = (np.clip(random.lognormal(1.9, 0.6, size.utterances), 1.2, size.longest_seconds) * RATE).astype(int)
    return [speech[random.integers(len(speech) - length) :][:length] for length in lengths.tolist()]


def encoding(weights: Path, waves: Sequence[torch.Tensor], device: torch.device, size: Size) -> dict[str, float]:
    """From waves on the host. The package is timed with torch's default TF32, and gives the true codes without it."""
    clock, few, package = Clock(device), waves[: size.call], stock_codecs.encodec(weights, device=device)
    with full_precision():
        true_codes = package(few)
    ways: dict[str, tuple[Encode, Sequence[torch.Tensor]]] = {"the package": (package, few)}
    for precision in get_args(Precision):
        ways[precision] = shardwriter.load_codec(weights, device=device, precision=precision).encode, waves

    def speed(encode: Encode, own: Sequence[torch.Tensor]) -> float:
        elapsed = clock.seconds(lambda: [encode(own[n : n + size.call]) for n in range(0, len(own), size.call)])
        return sum(map(len, own)) / RATE / elapsed

    turns = [{name: speed(*way) for name, way in ways.items()} for _ in range(size.turns + 1)][1:]
    figures = {}
    for name, (encode, _) in ways.items():
        figures[f"{name}: times real time"] = statistics.median(turn[name] for turn in turns)
        figures[f"{name}: ratio"] = statistics.median(turn[name] / turn["the package"] for turn in turns)
        figures[f"{name}: % of codes changed"] = 100 * (1 - equal_share(encode(few), true_codes))
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            encode(few)
            figures[f"{name}: peak MB"] = (torch.cuda.max_memory_allocated() - before) / 1e6
    return figures


def training_step(device: torch.device, size: Size) -> Callable[[], None]:
    """Matrix products that fill the device for `STEP_SECONDS`."""
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    matrix = torch.randn(size.matrix, size.matrix, device=device, dtype=dtype)

    def multiply(count: int) -> None:
        for _ in range(count):
            torch.mm(matrix, matrix)

    count = 10
    for _ in range(5):
        count = max(round(count * STEP_SECONDS / Clock(device).seconds(partial(multiply, count))), 1)
    return partial(multiply, count)


def training(dataset: Path, device: torch.device, size: Size) -> dict[str, float]:
    """A trainer waits while its stream stands idle between steps. The codec also slows the steps themselves."""
    clock, step = Clock(device), training_step(device, size)
    alone = statistics.median(clock.seconds(step) for _ in range(5))
    figures = {"training: ms a step, alone": 1000 * alone}
    recipe, workers = stream.CodecLM(prompt_prob=0.5, stretch_prob=0.3), min(os.cpu_count() or 1, 4)
    for name, reads_loss in (("a trainer that runs ahead", False), ("a trainer that reads each loss", True)):
        marks = []
        for batch in stream.Loader(dataset, recipe, max_frames=size.max_frames, num_workers=workers, device=device):
            began = clock.mark()
            step()
            loss = batch["y"].sum()
            marks.append((began, clock.mark()))
            if reads_loss:
                loss.item()
        marks = marks[size.warm_steps :]
        waited = sum(clock.between(ended, began) for (_, ended), (began, _) in pairwise(marks))
        elapsed = clock.between(marks[0][0], marks[-1][1])
        figures[f"{name}: % of the time waiting"] = 100 * waited / elapsed
        figures[f"{name}: ms a step, waiting included"] = 1000 * elapsed / len(marks)
    return figures


def measure(device: str = "cuda", size: Size = FULL) -> dict[str, float]:
    chosen = resolve_device(device)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        spoken = load_waves(sorted(data.speak(folder / "spoken").rglob("*.wav")))
        weights, waves = save_seeded_encodec(spoken[-6:], folder / "seeded.th"), cut_utterances(torch.cat(spoken), size)
        utterances = (
            shardwriter.Utterance(
                f"u{n}", audio_bytes(wave.numpy(), RATE, "FLAC"), speaker=f"s{n // 50}", phonemes=["a"] * 50
            )
            for n, wave in enumerate(waves)
        )
        shardwriter.pack(utterances, folder / "dataset", codec=weights, device=str(chosen))
        return encoding(weights, waves, chosen, size) | training(folder / "dataset", chosen, size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    device = resolve_device(options.device)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU", "with torch", torch.__version__)
    show(measure(options.device, TINY if options.tiny else FULL))


if __name__ == "__main__":
    main()
