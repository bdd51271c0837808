"""Peak memory of `shardwriter pack`, as the amount of audio grows.

Usage: python -m benchmarks.pack_memory FOLDER_OF_FLAC
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.pack_scale import seconds_and_megabytes

COPIES = (10, 100)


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
            command = [program, "pack", f"{name}/corpus", "--out", f"{name}/out", "--codec", "none"]
            peaks.append(seconds_and_megabytes(command)[1])
    print(f"{COPIES[1] // COPIES[0]}x the audio: {peaks[0]:,.0f} MB to {peaks[1]:,.0f} MB, {peaks[1] / peaks[0]:.2f}x")


if __name__ == "__main__":
    main()
