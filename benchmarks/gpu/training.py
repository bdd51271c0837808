"""How long a training step of 100 ms waits for the loader."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import chain, islice, pairwise, repeat
from typing import Any

import torch

import shardwriter
import stream
from benchmarks.gpu.bench import CODECS, Bench
from benchmarks.gpu.figures import report

STEP_SECONDS = 0.1
# The share of samples that are stretched, and whether the trainer reads each loss back or runs ahead of its GPU.
CASES = ((0.3, True), (0.3, False), (0.0, True))


def measure(bench: Bench) -> None:
    step = _training_step(bench)
    report("training: ms a step, alone", 1000 * statistics.median(bench.seconds(step) for _ in range(5)))
    for codec in CODECS:
        dataset, weights = bench.folder / f"{codec} dataset", bench.weights(codec)
        shardwriter.pack(bench.utterances(bench.size.utterances), dataset, codec=weights, device=bench.device.type)
        max_frames = round(bench.size.batch_seconds * {"EnCodec": 75, "Mimi": 12.5}[codec])
        for stretched, reads_loss in CASES:
            recipe = stream.CodecLM(seconds=(0, 30), prompt_seconds=(0.1, 10), prompt_prob=0.5, stretch_prob=stretched)
            label = f"{codec}, {stretched:.0%} stretched, {'reading each loss' if reads_loss else 'running ahead'}"
            loader = stream.Loader(
                dataset,
                recipe,
                max_frames=max_frames,
                num_workers=bench.size.workers,
                persistent_workers=True,
                device=bench.device,
            )
            with closing(loader):
                _train(bench, label, loader, step, reads_loss)


def _train(bench: Bench, label: str, loader: stream.Loader, step: Callable[[], None], reads_loss: bool) -> None:
    """A trainer waits while its stream stands idle between two steps of an epoch. The codec also slows the steps."""
    steps = max(round(6 * bench.size.seconds / STEP_SECONDS), 2)
    warm_steps = steps // 8
    marks: list[tuple[int, Any, Any]] = []
    for batch in islice(chain.from_iterable(repeat(loader)), warm_steps + steps):
        if len(marks) == warm_steps:
            before = loader.stats()
        began = _mark(bench)
        step()
        loss = batch["y"].sum()
        marks.append((batch["step"], began, _mark(bench)))
        if reads_loss:
            loss.item()
    after = loader.stats()
    bench.wait()
    within_epochs = [(one, other) for one, other in pairwise(marks[warm_steps:]) if other[0]]
    waited = sum(_between(bench, ended, began) for (_, _, ended), (_, began, _) in within_epochs)
    elapsed = sum(_between(bench, ended, next_ended) for (_, _, ended), (_, _, next_ended) in within_epochs)
    report(f"{label}: % of the time waiting", 100 * waited / elapsed)
    report(f"{label}: ms a step, waiting included", 1000 * elapsed / len(within_epochs))
    for part, words in (("waited", "in the loader"), ("transfer", "of that to copy"), ("encode", "of that to encode")):
        spent = after[f"seconds/{part}"] - before[f"seconds/{part}"]
        report(f"{label}: the host's ms a step {words}", 1000 * spent / (steps - 1))


def _training_step(bench: Bench) -> Callable[[], None]:
    """Matrix products that fill the device for `STEP_SECONDS`."""
    side, dtype = bench.size.matrix, torch.bfloat16 if bench.on_gpu else torch.float32
    matrix = torch.randn(side, side, device=bench.device, dtype=dtype)

    def multiply(count: int) -> None:
        for _ in range(count):
            torch.mm(matrix, matrix)

    count = 10
    for _ in range(5):
        count = max(round(count * STEP_SECONDS / bench.seconds(partial(multiply, count))), 1)
    return partial(multiply, count)


def _mark(bench: Bench) -> Any:
    """A place in the device's queue of work. It isn't waited for."""
    if bench.on_gpu:
        return torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))
    return time.perf_counter()


def _between(bench: Bench, first: Any, second: Any) -> float:
    return float(first.elapsed_time(second) / 1000 if bench.on_gpu else second - first)
