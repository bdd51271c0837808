"""CPU time to decode, resample and stretch: in process, against an ffmpeg process a sample.

Usage: python -m benchmarks.stretch_speed FOLDER_OF_FLAC [SYSTEM_FFMPEG]
"""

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
import soxr

from benchmarks.turns import cpu_seconds, show
from shardwriter import time_stretch
from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.resample import resample

RATE, FILES, TURNS = 24_000, 100, 3


def in_process(path: Path, speed: float) -> Wave:
    return time_stretch(resample(*decode_audio(path.read_bytes()), RATE), RATE, speed)


def with_libraries(path: Path, speed: float) -> Wave:
    wave, rate = soundfile.read(path, dtype="float32")
    return time_stretch(soxr.resample(wave, rate, RATE), RATE, speed)


def with_ffmpeg(program: str, path: Path, speed: float) -> Wave:
    command = [program, "-nostdin", "-loglevel", "error", "-i", f"file:{path}"]
    command += ["-af", f"aresample={RATE},atempo={speed}", "-ac", "1", "-f", "f32le", "pipe:"]
    return np.frombuffer(subprocess.run(command, capture_output=True, check=True).stdout, np.float32)


def milliseconds_a_sample(method: Callable[[Path, float], Wave], paths: Sequence[Path]) -> float:
    before = cpu_seconds()
    for path, speed in zip(paths, np.linspace(0.9, 1.1, len(paths)), strict=True):
        method(path, float(speed))
    return 1000 * (cpu_seconds() - before) / len(paths)


def measure(speech: Path, system_ffmpeg: str | None = None) -> dict[str, float]:
    """A first turn warms up. Ratios are to the first way."""
    paths = sorted(speech.rglob("*.flac"))[:FILES]
    methods: dict[str, Callable[[Path, float], Wave]] = {
        "speechshards": in_process,
        "speechshards with soundfile and soxr": with_libraries,
        "imageio-ffmpeg's static ffmpeg": partial(with_ffmpeg, imageio_ffmpeg.get_ffmpeg_exe()),
    }
    # Much of a process's cost is its start, which is slower for a build that links many libraries.
    if system := system_ffmpeg or shutil.which("ffmpeg"):
        methods["the system's ffmpeg"] = partial(with_ffmpeg, system)
    turns = np.array([[milliseconds_a_sample(way, paths) for way in methods.values()] for _ in range(TURNS + 1)])[1:]
    figures = {"stretch: seconds a sample": statistics.mean(soundfile.info(path).duration for path in paths)}
    for place, name in enumerate(methods):
        figures[f"stretch: {name}, ms a sample"] = float(np.median(turns[:, place]))
        if place:
            figures[f"stretch: {name}, ratio"] = float(np.median(turns[:, place] / turns[:, 0]))
    return figures


if __name__ == "__main__":
    show(measure(Path(sys.argv[1]), *sys.argv[2:]))
