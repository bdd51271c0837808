"""Time and peak memory of `shardwriter pack`, from a table of some rows to one of ten times as many.

Usage: python -m benchmarks.pack_scale [--rows N]

Each row has its own id and text, one of many speakers, and one of a hundred short FLAC files.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile

from shardwriter.format.manifest import read_manifest
from shardwriter.storage.store import Store

FILES = 100
WORDS = "one two three four five six seven eight nine ten".split()


def seconds_and_megabytes(command: list[str]) -> tuple[float, float]:
    """Memory is summed over the command and its workers."""
    began, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(process.pid)
                peak = max(peak, sum(one.memory_info().rss for one in [parent, *parent.children(recursive=True)]))
            time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - began, peak / 1e6


def measure(rows: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        for number in range(FILES):
            soundfile.write(folder / f"{number}.flac", random.uniform(-0.1, 0.1, 800), 16_000)
        with (folder / "table.tsv").open("w") as table:
            table.write("id\taudio\tspeaker\tscore\ttext\n")
            for row in range(rows):
                text = " ".join(WORDS[row // 10**digit % 10] for digit in range(3))
                table.write(f"u{row}\t{row % FILES}.flac\ts{row // 50}\t{row % 97 / 20}\t{text}\n")
        program = str(Path(sys.executable).with_name("shardwriter"))
        result = seconds_and_megabytes(
            [program, "pack", f"{name}/table.tsv", "--out", f"{name}/out", "--codec", "none", "--column", "end="]
        )
        print(
            f"{read_manifest(Store(folder / 'out')).samples:,} rows: {result[0]:,.1f} s, {result[1]:,.0f} MB",
            flush=True,
        )
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    rows = parser.parse_args().rows
    fewer, more = measure(rows), measure(10 * rows)
    print(f"10x the rows: {more[0] / fewer[0]:.1f}x the time, {more[1] / fewer[1]:.2f}x the memory")


if __name__ == "__main__":
    main()
