"""Timing several ways to do one job, in turn, so that a change in the machine's speed meets all of them alike."""

import resource
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

Epoch = Callable[[], Iterable[Mapping[str, Any]]]

_WARMING_BATCHES = 3


class Timing(NamedTuple):
    samples: int
    cpu_seconds: float
    wall_seconds: float
    first_batch_seconds: float

    @property
    def cpu_rate(self) -> float:
        return self.samples / self.cpu_seconds

    @property
    def wall_rate(self) -> float:
        return self.samples / self.wall_seconds


def cpu_seconds() -> float:
    """Of this process, its threads, and the processes that it has waited for."""
    return time.process_time() + children_seconds()


def children_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return children.ru_utime + children.ru_stime


def time_epoch(epoch: Epoch, samples: int, is_whole: bool = True) -> Timing:
    """From building the loader to closing it. A whole epoch must give each sample once; a part only warms up."""
    began, cpu_before = time.perf_counter(), cpu_seconds()
    loader = epoch()
    batches = iter(loader)
    seen = list(next(batches)["ids"])
    first = time.perf_counter() - began
    for batch in islice(batches, None if is_whole else _WARMING_BATCHES):
        seen += batch["ids"]
    if hasattr(loader, "close"):
        loader.close()
    timing = Timing(len(seen), cpu_seconds() - cpu_before, time.perf_counter() - began, first)
    if is_whole and not len(seen) == len(set(seen)) == samples:
        raise RuntimeError(f"{epoch} gave {len(seen)} samples, {len(set(seen))} distinct, of {samples}.")
    return timing


def in_turns(ways: Mapping[str, Callable[[bool], Timing]], turns: int) -> dict[str, list[Timing]]:
    """A way is told whether to run a whole epoch. Its first call only warms up."""
    timings = [{name: way(turn > 0) for name, way in ways.items()} for turn in range(turns + 1)]
    return {name: [turn[name] for turn in timings[1:]] for name in ways}


def samples_a_second(epochs: Mapping[str, Epoch], samples: int, turns: int) -> dict[str, list[float]]:
    """For each way, its samples a CPU second in each turn."""
    timings = in_turns({name: partial(time_epoch, epoch, samples) for name, epoch in epochs.items()}, turns)
    return {name: [timing.cpu_rate for timing in own] for name, own in timings.items()}


def medians(label: str, rates: Mapping[str, list[float]]) -> dict[str, float]:
    return {f"{label}: {name}, samples a second": statistics.median(own) for name, own in rates.items()}


def median_ratio(ours: list[float], *peers: list[float]) -> float:
    """To the fastest peer of each turn."""
    return float(statistics.median(own / max(others) for own, *others in zip(ours, *peers, strict=True)))


def against_the_fastest(label: str, rates: Mapping[str, list[float]]) -> dict[str, float]:
    """Each way's median, and the ratio of the first way to the fastest of the others."""
    return medians(label, rates) | {f"{label}: ratio": median_ratio(*rates.values())}


def show(figures: Mapping[str, float]) -> None:
    for name, value in figures.items():
        print(f"{name:<78} {value:>12,.{0 if abs(value) >= 1000 else 2 if abs(value) >= 1 else 4}f}", flush=True)
