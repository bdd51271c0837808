"""Peak memory of `shardwriter pack`, as the amount of audio grows.

Usage: python -m benchmarks.pack_memory FOLDER_OF_FLAC
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.pack_scale import seconds_and_megabytes
from benchmarks.turns import show

COPIES = 10


def measure(speech: Path, fewer_copies: int = COPIES) -> dict[str, float]:
    paths = sorted(speech.resolve().rglob("*.flac"))
    peaks = {}
    for copies in (fewer_copies, 10 * fewer_copies):
        with tempfile.TemporaryDirectory() as name:
            for copy in range(copies):
                (folder := Path(name, "corpus", str(copy))).mkdir(parents=True)
                for number, path in enumerate(paths):
                    (folder / f"{number}.flac").symlink_to(path)
                    (folder / f"{number}.txt").write_text("A sentence about as long as an utterance's text would be.")
            program = str(Path(sys.executable).with_name("shardwriter"))
            command = [program, "pack", f"{name}/corpus", "--out", f"{name}/out", "--codec", "none"]
            peaks[f"pack: peak MB with {copies} copies"] = seconds_and_megabytes(command)[1]
    fewer, more = peaks.values()
    return peaks | {"pack: memory at 10 times the audio": more / fewer}


if __name__ == "__main__":
    show(measure(Path(sys.argv[1])))
