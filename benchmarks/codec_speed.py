"""Both encoders beside their libraries on one thread: speed, equal codes, and memory on a long recording.

Usage: python -m benchmarks.codec_speed LIBRISPEECH_FOLDER [SECONDS_OF_SPEECH]
"""

import multiprocessing
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import accumulate
from pathlib import Path

import torch

import shardwriter
from benchmarks.peers import stock_codecs
from benchmarks.peers.stock_codecs import Encode
from benchmarks.turns import cpu_seconds, show
from tests.support.speech import equal_share, load_waves, save_seeded_encodec

RATE, SECONDS, TURNS, PEER_BATCH = 24_000, 120, 3, 4
MINUTES = (1, 3, 15)
OURS, LOWER, ALONE, BATCHED = "speechshards", "speechshards in bfloat16", "library, one at a time", "library, batched"


def compare(label: str, ways: Mapping[str, Encode], waves: Sequence[torch.Tensor], turns: int) -> dict[str, float]:
    """The ratio is to the library's faster way in each turn. Codes are compared with those of one item at a time."""
    seconds = sum(map(len, waves)) / RATE
    speeds: dict[str, list[float]] = {name: [] for name in ways}
    codes = {name: encode([min(waves, key=len)]) for name, encode in ways.items()}
    for _ in range(turns):
        for name, encode in ways.items():
            before = cpu_seconds()
            codes[name] = encode(waves)
            speeds[name].append(seconds / (cpu_seconds() - before))
    ratios = [own / max(peers) for own, *peers in zip(speeds[OURS], speeds[ALONE], speeds[BATCHED], strict=True)]
    figures = {f"{label}: {name}, times real time": statistics.median(own) for name, own in speeds.items()}
    figures[f"{label}: ratio"] = statistics.median(ratios)
    for name in (OURS, LOWER, BATCHED):
        figures[f"{label}: {name}, % of codes changed"] = 100 * (1 - equal_share(codes[name], codes[ALONE]))
    return figures


def ours(name: str | Path) -> Encode:
    return shardwriter.load_codec(name).encode


def _status_megabytes(name: str) -> float:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def _peak_megabytes(load: Callable[[], Encode], path: Path, minutes: float) -> float:
    """Above the loaded model and the recording itself."""
    torch.set_num_threads(1)
    encode, (wave,), samples = load(), load_waves([path]), round(minutes * 60 * RATE)
    encode([wave[:RATE]])
    recording = wave.repeat(-(-samples // len(wave)))[:samples]
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before = _status_megabytes("VmRSS")
    encode([recording])
    return _status_megabytes("VmHWM") - before


def memory(
    label: str, name: str | Path, library: Callable[[], Encode], path: Path, lengths: Sequence[float]
) -> dict[str, float]:
    """Each in a process of its own. The library gets only the shortest, since its memory grows with the length."""
    runs: list[tuple[str, Callable[[], Encode], float]] = [(OURS, partial(ours, name), minutes) for minutes in lengths]
    runs.append(("library", library, lengths[0]))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        return {
            f"{label}: {who}, peak MB on {minutes} min": pool.submit(_peak_megabytes, load, path, minutes).result()
            for who, load, minutes in runs
        }


def measure(
    speech: Path, seconds: float = SECONDS, minutes: Sequence[float] = MINUTES, turns: int = TURNS
) -> dict[str, float]:
    torch.set_num_threads(1)
    paths = sorted(speech.rglob("*.flac"))[:200]
    # The seeded codebooks are drawn from other speech than that which is timed.
    waves, seeds = load_waves(paths[6::3]), load_waves(paths[:6])
    waves = waves[: 1 + sum(total < seconds * RATE for total in accumulate(map(len, waves)))]
    figures: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        weights = save_seeded_encodec(seeds, Path(folder, "seeded.th"))
        codecs: list[tuple[str, str | Path, Callable[..., Encode]]] = [
            ("EnCodec", weights, partial(stock_codecs.encodec, weights)),
            ("Mimi", "mimi", stock_codecs.mimi),
        ]
        for label, name, library in codecs:
            ways = {
                OURS: ours(name),
                LOWER: shardwriter.load_codec(name, precision="bfloat16").encode,
                ALONE: library(),
                BATCHED: library(batch_size=PEER_BATCH),
            }
            figures |= compare(label, ways, waves, turns) | memory(label, name, library, paths[0], minutes)
    return figures


if __name__ == "__main__":
    show(measure(Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else SECONDS))
