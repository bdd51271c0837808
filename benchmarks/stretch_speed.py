"""CPU time to decode, resample and stretch: in process, against an ffmpeg process a sample.

Usage: python -m benchmarks.stretch_speed FOLDER_OF_FLAC
"""

import resource
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from shardwriter import time_stretch
from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.ffmpeg import ffmpeg_program
from shardwriter.audio.resample import resample

RATE = 24_000
REPEATS = 7


def in_process(path: Path, speed: float) -> Wave:
    return time_stretch(resample(*decode_audio(path.read_bytes()), RATE), RATE, speed)


def with_ffmpeg(path: Path, speed: float) -> Wave:
    command = [ffmpeg_program(), "-nostdin", "-loglevel", "error", "-i", f"file:{path}"]
    command += ["-af", f"aresample={RATE},atempo={speed}", "-ac", "1", "-f", "f32le", "pipe:"]
    return np.frombuffer(subprocess.run(command, capture_output=True, check=True).stdout, np.float32)


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def milliseconds_a_sample(method: Callable[[Path, float], Wave], paths: Sequence[Path]) -> float:
    before = cpu_seconds()
    for path, speed in zip(paths, np.linspace(0.9, 1.1, len(paths)), strict=True):
        method(path, float(speed))
    return 1000 * (cpu_seconds() - before) / len(paths)


def main() -> None:
    paths = sorted(Path(sys.argv[1]).rglob("*.flac"))[:200]
    seconds = statistics.mean(len(in_process(path, 1.001)) / RATE for path in paths)
    timings = [[milliseconds_a_sample(method, paths) for method in (in_process, with_ffmpeg)] for _ in range(REPEATS)]
    ours, theirs = np.median(timings, axis=0)
    print(f"{len(paths)} files of {seconds:.1f} s on average; median of {REPEATS} turns; {ffmpeg_program()}")
    print(f"in process {ours:.2f} ms, ffmpeg {theirs:.1f} ms of CPU a sample: {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
