"""CPU time to decode, resample and stretch: in process, against an ffmpeg process a sample.

Usage: python -m benchmarks.stretch_speed FOLDER_OF_FLAC
"""

import resource
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import soundfile

from shardwriter import time_stretch
from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.resample import resample

RATE = 24_000
REPEATS = 5


def in_process(path: Path, speed: float) -> Wave:
    return time_stretch(resample(*decode_audio(path.read_bytes()), RATE), RATE, speed)


def with_soundfile(path: Path, speed: float) -> Wave:
    wave, rate = soundfile.read(path, dtype="float32")
    return time_stretch(resample(wave, rate, RATE), RATE, speed)


def with_ffmpeg(program: str, path: Path, speed: float) -> Wave:
    command = [program, "-nostdin", "-loglevel", "error", "-i", f"file:{path}"]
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
    methods: dict[str, Callable[[Path, float], Wave]] = {
        "in process": in_process,
        "in process, decoded by soundfile": with_soundfile,
        "imageio-ffmpeg's static ffmpeg": partial(with_ffmpeg, imageio_ffmpeg.get_ffmpeg_exe()),
    }
    # Much of a process's cost is its start, which is slower for a build that links many libraries.
    if system := shutil.which("ffmpeg"):
        methods["the system's ffmpeg"] = partial(with_ffmpeg, system)
    turns = np.array([[milliseconds_a_sample(method, paths) for method in methods.values()] for _ in range(REPEATS)])
    print(f"{len(paths)} files of {seconds:.1f} s on average; CPU time a sample, median of {REPEATS} turns")
    for name, timings in zip(methods, turns.T, strict=True):
        print(f"{name:<34} {np.median(timings):7.2f} ms {np.median(timings / turns[:, 0]):6.1f}x")


if __name__ == "__main__":
    main()
