"""Peak memory and CPU time of `shardwriter pack --segment`, on one mp3 and on one that is ten times as long.

Usage: python -m benchmarks.segment_memory FOLDER_OF_FLAC [HOURS_OF_THE_SHORTER]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import shardwriter
from benchmarks.data import RATE, joined
from benchmarks.pack_scale import seconds_and_megabytes
from benchmarks.turns import children_seconds, show
from shardwriter.audio.ffmpeg import ffmpeg_program

# With no header, so that its frames can be repeated.
_MP3 = "-ar 22050 -b:a 64k -write_xing 0 -id3v2_version 0 -compression_level 9 -f mp3 pipe:"
_REPEATS = 10


def measure(speech: Path, hours: float = 1) -> dict[str, float]:
    wave = joined(speech)[: round(hours * 3600 * RATE / _REPEATS)]
    command = [ffmpeg_program(), "-v", "error", "-f", "f32le", "-ar", str(RATE), "-i", "pipe:", *_MP3.split()]
    frames = subprocess.run(command, input=wave.tobytes(), capture_output=True, check=True).stdout
    program, figures = str(Path(sys.executable).with_name("shardwriter")), {}
    for name, length in (("shorter", hours), ("longer", 10 * hours)):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "corpus", "talk.mp3")).parent.mkdir()
            with path.open("wb") as file:
                file.writelines([frames] * round(length * 3600 * RATE / len(wave)) + [b"TAG".ljust(128)])
            command = [program, "pack", str(path.parent), "--out", f"{folder}/out", "--segment", "--codec", "none"]
            before = children_seconds()
            figures[f"{name}: peak MB"] = seconds_and_megabytes([*command, "--jobs", "1"])[1]
            figures[f"{name}: CPU seconds"] = children_seconds() - before
            figures[f"{name}: samples"] = len(shardwriter.open(f"{folder}/out"))
    return figures | {
        "cutting: memory at 10 times the length": figures["longer: peak MB"] / figures["shorter: peak MB"],
        "cutting: CPU time at 10 times the length": figures["longer: CPU seconds"] / figures["shorter: CPU seconds"],
    }


if __name__ == "__main__":
    show(measure(Path(sys.argv[1]), *map(float, sys.argv[2:])))
