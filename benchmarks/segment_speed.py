"""Finding a recording's cuts, against Silero's own function in its fastest form. It counts CPU time.

Usage: python -m benchmarks.segment_speed FOLDER_OF_FLAC
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import soundfile

import shardwriter
from benchmarks.data import RATE, joined
from benchmarks.turns import cpu_seconds, median_ratio, show
from shardwriter.audio.decode import Wave
from shardwriter.audio.ffmpeg import ffmpeg_program
from shardwriter.audio.ingest import AudioReader
from shardwriter.common.telemetry import stop_telemetry
from shardwriter.listening.detector import detect_speech
from shardwriter.listening.pauses import choose_cuts

TURNS = 3


def measure(speech: Path, turns: int = TURNS) -> dict[str, float]:
    stop_telemetry()
    import silero_vad

    model, wave = silero_vad.load_silero_vad(sequence=True), joined(speech)[: 300 * RATE]
    ffmpeg = [ffmpeg_program(), "-v", "error", "-i"]

    def theirs(wave: Wave) -> object:
        return silero_vad.get_speech_timestamps_sequence(wave, model, max_speech_duration_s=30)

    def decoded(path: Path) -> Wave:
        command = [*ffmpeg, str(path), "-ac", "1", "-ar", str(RATE), "-f", "f32le", "pipe:"]
        return np.frombuffer(subprocess.run(command, capture_output=True, check=True).stdout, np.float32)

    def ours(path: Path) -> object:
        blocks = AudioReader(path.with_name("decoded"), 30).read_blocks(path, None)
        return choose_cuts(detect_speech((clip.wave, clip.sample_rate) for clip in blocks), 1000, 30_000)

    with tempfile.TemporaryDirectory() as folder:
        wav, mp3 = Path(folder, "talk.wav"), Path(folder, "talk.mp3")
        soundfile.write(wav, wave, RATE)
        subprocess.run([*ffmpeg, str(wav), "-ar", "44100", "-ac", "2", "-compression_level", "9", str(mp3)], check=True)
        recording = [shardwriter.Utterance("talk", mp3)]
        ways: dict[str, Callable[[], object]] = {
            "Silero, on a wave in memory": lambda: theirs(wave),
            "speechshards, on a 16 kHz WAV": lambda: ours(wav),
            "ffmpeg and Silero, on a 44.1 kHz stereo mp3": lambda: theirs(decoded(mp3)),
            "speechshards, on that mp3": lambda: ours(mp3),
            "all of pack with no codec, on that mp3": lambda: shardwriter.pack(
                recording, Path(folder, "out"), segment=True, codec=None, jobs=1, overwrite=True
            ),
        }
        rates: dict[str, list[float]] = {name: [] for name in ways}
        for turn in range(turns + 1):
            for name, way in ways.items():
                before = cpu_seconds()
                way()
                rates[name] += [len(wave) / RATE / (cpu_seconds() - before)] if turn else []
    alone, of_wav, with_ffmpeg, of_mp3, _ = rates.values()
    return {f"cutting: {name}, times real time": median(own) for name, own in rates.items()} | {
        "cutting a WAV: share of the detector's own speed": median_ratio(of_wav, alone),
        "cutting an mp3: share of the speed of ffmpeg and the detector": median_ratio(of_mp3, with_ffmpeg),
    }


if __name__ == "__main__":
    show(measure(Path(sys.argv[1])))
