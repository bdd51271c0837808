"""Timing several ways to do one job, in turn, so that a change in the machine's speed meets all of them alike."""

import resource
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

Epoch = Callable[[], Iterable[Mapping[str, Any]]]


def cpu_seconds() -> float:
    """Of this process, its threads, and the processes that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def samples_a_second(epochs: Mapping[str, Epoch], samples: int, turns: int) -> dict[str, list[float]]:
    """For each way, its samples a CPU second in each turn, building the loader included. A first turn warms up."""
    rates: dict[str, list[float]] = {name: [] for name in epochs}
    for _ in range(turns + 1):
        for name, epoch in epochs.items():
            before = cpu_seconds()
            seen = [id for batch in epoch() for id in batch["ids"]]
            rates[name].append(samples / (cpu_seconds() - before))
            if not len(seen) == len(set(seen)) == samples:
                raise RuntimeError(f"{name} gave {len(seen)} samples, {len(set(seen))} distinct, of {samples}.")
    return {name: own[1:] for name, own in rates.items()}


def against_the_fastest(label: str, rates: Mapping[str, list[float]]) -> dict[str, float]:
    """Each way's median, and the median ratio of the first way to the fastest of the others."""
    ours, *peers = rates.values()
    ratios = [own / max(others) for own, *others in zip(ours, *peers, strict=True)]
    medians = {f"{label}: {name}, samples a second": statistics.median(own) for name, own in rates.items()}
    return medians | {f"{label}: ratio": statistics.median(ratios)}


def show(figures: Mapping[str, float]) -> None:
    for name, value in figures.items():
        print(f"{name:<78} {value:>12,.{0 if abs(value) >= 1000 else 2 if abs(value) >= 1 else 4}f}", flush=True)
