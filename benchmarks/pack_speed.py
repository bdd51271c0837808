"""`shardwriter.pack` with 2 jobs against 1, and with a codec against that codec alone.

Usage: python -m benchmarks.pack_speed LIBRISPEECH_FOLDER [COPIES]

The first ratio is of wall time, so it needs two idle cores. The others are of CPU time.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

import shardwriter
from benchmarks import data
from benchmarks.turns import cpu_seconds, show
from shardwriter import Codec, Utterance
from tests.support.speech import load_waves, save_seeded_encodec

COPIES, TURNS, SHARD_SIZE = 200, 3, "100MB"


class Took(NamedTuple):
    wall: float
    cpu: float
    main_cpu: float
    speech: float


def timed_pack(utterances: list[Utterance], **options: Any) -> Took:
    """Starting the workers, phonemizing and the commit are all on the clock."""
    with tempfile.TemporaryDirectory() as out:
        wall, cpu, main = time.perf_counter(), cpu_seconds(), time.process_time()
        summary = shardwriter.pack(utterances, out, shard_size=SHARD_SIZE, max_rejected=0, **options)
        return Took(time.perf_counter() - wall, cpu_seconds() - cpu, time.process_time() - main, summary.seconds)


def two_jobs_against_one(speech: Path, copies: int, turns: int) -> dict[str, float]:
    utterances = data.spoken(speech, copies)
    timed_pack(utterances[:4], codec=None, jobs=1)
    pairs = [[timed_pack(utterances, codec=None, jobs=jobs) for jobs in (1, 2)] for _ in range(turns)]
    figures = {
        "1 job, times real time": [one.speech / one.wall for one, _ in pairs],
        "2 jobs, times real time": [two.speech / two.wall for _, two in pairs],
        "ratio": [one.wall / two.wall for one, two in pairs],
        "CPU time of 2 jobs over that of 1": [two.cpu / one.cpu for one, two in pairs],
        "main process's share of the CPU time of 2 jobs": [two.main_cpu / two.cpu for _, two in pairs],
    }
    return {f"pack without a codec: {name}": statistics.median(values) for name, values in figures.items()}


def against_the_encoder(name: str, codec: Codec, utterances: list[Utterance], turns: int) -> dict[str, float]:
    """The encoder is given all the waves at once, decoded and resampled. Both run on one thread."""
    waves = load_waves([one.audio for one in utterances], codec.sample_rate)
    timed_pack(utterances[:4], codec=codec, jobs=1)
    speeds, shares = [], []
    for _ in range(turns):
        before = cpu_seconds()
        codec.encode(waves)
        alone, packed = cpu_seconds() - before, timed_pack(utterances, codec=codec, jobs=1)
        speeds.append(packed.speech / packed.cpu)
        shares.append(alone / packed.cpu)
    return {
        f"pack with {name}: times real time on one core": statistics.median(speeds),
        f"pack with {name}: share of the encoder's own speed": statistics.median(shares),
    }


def measure(speech: Path, copies: int = COPIES, turns: int = TURNS) -> dict[str, float]:
    torch.set_num_threads(1)
    figures, utterances = two_jobs_against_one(speech, copies, turns), data.spoken(speech, 1)
    with tempfile.TemporaryDirectory() as folder:
        seeded = save_seeded_encodec(load_waves([one.audio for one in utterances[:6]]), Path(folder, "seeded.th"))
        for name, weights in (("EnCodec", seeded), ("Mimi", "mimi")):
            figures |= against_the_encoder(name, shardwriter.load_codec(weights), utterances, turns)
    return figures


if __name__ == "__main__":
    show(measure(Path(sys.argv[1]), *map(int, sys.argv[2:])))
