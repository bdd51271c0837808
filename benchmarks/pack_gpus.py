"""What `shardwriter.pack` costs the host for its GPUs, and two GPUs against one. The GPUs are stand-ins.

Usage: python -m benchmarks.pack_gpus LIBRISPEECH_FOLDER [HOURS [SECONDS]]

With a codec that costs next to nothing, it packs HOURS of speech and gives each process's speed by its CPU time.
Then the stand-ins sleep, so that one needs SECONDS for a corpus, and the ratio is of wall time.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import soundfile

import shardwriter
from benchmarks import data
from benchmarks.turns import show
from shardwriter import Utterance
from tests.support.gpus import calls, stand_in_gpus
from tests.support.jobs import contents

HOURS, SECONDS = 8.0, 140.0
OPTIONS: dict[str, Any] = {"jobs": 2, "language": "en-us", "max_rejected": 0}
# Slow enough for two cores to feed two of them.
SLEEPING_SPEED, SLEEPING_SHARDS = 100, 64


class Packed(NamedTuple):
    speech: float
    wall: float
    listing_cpu: float
    later_cpu: float
    ended: float
    calls: list[dict[str, Any]]
    contents: dict[str, str]


def corpus(speech: Path, seconds: float) -> list[Utterance]:
    once = [soundfile.info(one.audio).duration for one in data.spoken(speech, 1)]
    count = max(round(seconds * len(once) / sum(once)), 1)
    return data.spoken(speech, count // len(once) + 1)[:count]


def packed(utterances: list[Utterance], gpus: int, shards: int, speed: float | None = None) -> Packed:
    """Listing the corpus, starting the processes and the commit are all on the clock."""
    shard_size = sum(Path(str(one.audio)).stat().st_size for one in utterances) * 1.15 // shards
    cpu = []

    def listed() -> Iterator[Utterance]:
        cpu.append(time.process_time())
        yield from utterances
        cpu.append(time.process_time())

    with tempfile.TemporaryDirectory() as folder, stand_in_gpus(gpus, f"{folder}/log", real=False, speed=speed):
        began = time.monotonic()
        summary = shardwriter.pack(listed(), f"{folder}/out", shard_size=int(shard_size), **OPTIONS)
        ended, spent = time.monotonic(), (cpu[1] - cpu[0], time.process_time() - cpu[1])
        return Packed(summary.seconds, ended - began, *spent, ended, calls(f"{folder}/log"), contents(f"{folder}/out"))


def require_same_bytes(one: Packed, two: Packed) -> None:
    if one.contents != two.contents or len({call["device"] for call in two.calls}) != 2:
        raise RuntimeError("Two GPUs gave other bytes than one, or one of them was idle.")


def costs(utterances: list[Utterance]) -> dict[str, float]:
    """The first two are timed from the GPU's second call to its last, which leaves out imports and first touches."""
    one, two = (packed(utterances, gpus, shards=4) for gpus in (1, 2))
    require_same_bytes(one, two)
    _, *earlier, last = one.calls
    seconds = sum(call["seconds"] for call in earlier)
    fed, written = (seconds / max(last[whose] - earlier[0][whose], 0.01) for whose in ("cpu", "parent's cpu"))
    return {
        "a free codec: a GPU's process, times real time": fed,
        "a free codec: the process that writes for a GPU, times real time": written,
        "a free codec: the main process of several GPUs, times real time": two.speech / two.later_cpu,
        "a free codec: listing the corpus before that, times real time": two.speech / two.listing_cpu,
        "a free codec: % of the waves in shared memory": 100 * statistics.mean(call["shared"] for call in one.calls),
    }


def two_against_one(utterances: list[Utterance]) -> dict[str, float]:
    one, two = (packed(utterances, gpus, SLEEPING_SHARDS, SLEEPING_SPEED) for gpus in (1, 2))
    require_same_bytes(one, two)
    first, second = (run.ended - min(call["began"] for call in run.calls) for run in (one, two))
    return {
        "sleeping GPUs: one, % of the time busy from its first call": 100 * one.speech / SLEEPING_SPEED / first,
        "sleeping GPUs: two, seconds to the first call": two.wall - second,
        "sleeping GPUs: two over one, from the first call": first / second,
        "sleeping GPUs: two over one": one.wall / two.wall,
    }


def measure(speech: Path, hours: float = HOURS, seconds: float = SECONDS) -> dict[str, float]:
    """Either half is left out if its size is 0."""
    packed(data.spoken(speech, 1)[:2], 1, 1)
    figures = costs(corpus(speech, 3600 * hours)) if hours else {}
    return figures | (two_against_one(corpus(speech, SLEEPING_SPEED * seconds)) if seconds else {})


if __name__ == "__main__":
    show(measure(Path(sys.argv[1]), *map(float, sys.argv[2:])))
