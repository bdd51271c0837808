"""Peak memory of `shardwriter pack`, as the amount of audio grows.

Usage: python -m benchmarks.pack_memory FOLDER_OF_FLAC
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

COPIES = (10, 100)


def peak_megabytes(command: list[str]) -> float:
    """Summed over the command and its workers."""
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(process.pid)
                peak = max(peak, sum(one.memory_info().rss for one in [parent, *parent.children(recursive=True)]))
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(process.returncode)
    return peak / 1e6


def main() -> None:
    paths = sorted(Path(sys.argv[1]).resolve().rglob("*.flac"))
    peaks = []
    for copies in COPIES:
        with tempfile.TemporaryDirectory() as name:
            for copy in range(copies):
                (folder := Path(name, "corpus", str(copy))).mkdir(parents=True)
                for number, path in enumerate(paths):
                    (folder / f"{number}.flac").symlink_to(path)
                    (folder / f"{number}.txt").write_text("A sentence about as long as an utterance's text would be.")
            program = str(Path(sys.executable).with_name("shardwriter"))
            peaks.append(peak_megabytes([program, "pack", f"{name}/corpus", "--out", f"{name}/out", "--codec", "none"]))
    print(f"{COPIES[1] // COPIES[0]}x the audio: {peaks[0]:,.0f} MB to {peaks[1]:,.0f} MB, {peaks[1] / peaks[0]:.2f}x")


if __name__ == "__main__":
    main()
