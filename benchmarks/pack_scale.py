"""Time and peak memory of `shardwriter pack`, from a table of some rows to one of ten times as many.

Usage: python -m benchmarks.pack_scale [--rows N]

Each row has its own id and text, one of many speakers, and one of a hundred short FLAC files.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile

from benchmarks.turns import show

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


def pack_rows(rows: int) -> tuple[float, float]:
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
        if (packed := json.loads((folder / "out/dataset.json").read_text())["samples"]) != rows:
            raise RuntimeError(f"Only {packed} of {rows} rows were packed.")
        return result


def measure(rows: int) -> dict[str, float]:
    fewer, more = pack_rows(rows), pack_rows(10 * rows)
    figures: dict[str, float] = {}
    for count, (seconds, megabytes) in ((rows, fewer), (10 * rows, more)):
        figures |= {f"{count:,} rows: seconds": seconds, f"{count:,} rows: peak MB": megabytes}
    return figures | {"10 times the rows: time": more[0] / fewer[0], "10 times the rows: memory": more[1] / fewer[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    show(measure(parser.parse_args().rows))


if __name__ == "__main__":
    main()
