"""Making sound files, and hearing them with nothing of the package."""

import re
import shutil
import subprocess
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
import soundfile
import soxr
from scipy.signal import correlate

import shardwriter
from stream import Waveform
from tests.support.batches import loader
from tests.support.datasets import rejected

# The GPU tests must run on a machine that lacks it.
BUNDLED = find_spec("imageio_ffmpeg") and import_module("imageio_ffmpeg").get_ffmpeg_exe()
FFMPEGS = [pytest.param("system", marks=pytest.mark.soak), "bundled"]
RATE = 16_000


def use_ffmpeg(which, monkeypatch):
    program = BUNDLED if which == "bundled" else shutil.which("ffmpeg")
    if program is None:
        pytest.skip("no ffmpeg is on the PATH (apt-get install ffmpeg)")
    monkeypatch.setattr("shardwriter.audio.ffmpeg.ffmpeg_program", lambda: program)


def voice(spoken, name="ben/0", rate=RATE):
    wave, own_rate = soundfile.read(spoken / f"{name}.wav", dtype="float32")
    return 0.7 * soxr.resample(wave, own_rate, rate)


def convert(wave, rate, folder, outputs, before=()):
    """`outputs` has ffmpeg's options for each file's name. Gives each one's path."""
    folder.mkdir(exist_ok=True)
    source = ["-f", "f32le", "-ar", str(rate), "-ac", str(wave.size // len(wave)), "-i", "pipe:", *before]
    targets = [word for name, options in outputs.items() for word in (*options.split(), folder / name)]
    subprocess.run([BUNDLED, "-v", "error", "-y", *source, *targets], input=wave.astype("<f4").tobytes(), check=True)
    return {name: folder / name for name in outputs}


def decode(path):
    """[T, C] and its rate. They come from ffmpeg as bare floats, which no header can misdescribe."""
    decoder = ["-c:a", "libopus", "-request_sample_fmt", "flt"] * (path.suffix == ".opus")
    command = [BUNDLED, "-hide_banner", *decoder, "-i", path, "-map", "a:0", "-f", "f32le", "pipe:"]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    rate, kilobits = re.search(rb"Output #0.*pcm_f32le, (\d+) Hz.*? flt, (\d+) kb/s", result.stderr, re.DOTALL).groups()
    return np.frombuffer(result.stdout, "<f4").reshape(-1, round(int(kilobits) * 1000 / 32 / int(rate))), int(rate)


def delivered(dataset, rate=RATE, **options):
    """By id, the wave that a trainer gets."""
    return {
        id: batch["wav"][row, : batch["wav_lengths"][row]].numpy()
        for batch in loader(dataset, Waveform(sample_rate=rate), max_seconds=120, **options)
        for row, id in enumerate(batch["ids"])
    }


def pack_and_hear(utterances, out, rate=RATE, **options):
    """The waves that are delivered, and the reason for each reject."""
    shardwriter.pack(utterances, out, codec=None, phonemizer=None, jobs=1, max_rejected=1, **options)
    return delivered(out, rate), {id: f"{line['reason']}: {line['detail']}" for id, line in rejected(out).items()}


def difference(wave, expected, slack=0):
    """In words if the lengths differ, and else as a share of the RMS. A shift or a gain counts as much as noise."""
    if abs(len(wave) - len(expected)) > slack:
        return f"{len(wave)} samples, not {len(expected)}"
    wave, expected = (np.float64(one[: min(len(wave), len(expected))]) for one in (wave, expected))
    return np.linalg.norm(wave - expected) / max(np.linalg.norm(expected), 1e-3)


def assert_same_sound(waves, expected, error=0.002, slack=0):
    """Each wave is its expected one, to within `error` of that one's RMS and `slack` samples at its end."""
    assert waves.keys() == expected.keys(), waves.keys() ^ expected.keys()
    found = {id: difference(waves[id], expected[id], slack) for id in expected}
    wrong = [f"{id}: {one}" for id, one in found.items() if isinstance(one, str) or not one <= error]
    assert not wrong, "\n".join(wrong)


def assert_holds_in_turn(wave, *parts):
    """One after another, through a lossy codec whose padding may lie between them."""
    place = 0
    for number, part in enumerate(parts):
        window = np.pad(wave[place:], (0, 3000))[: len(part) + 3000]
        distances = correlate(window**2, np.ones(len(part)), "valid") - 2 * correlate(window, part, "valid")
        place += distances.argmin()
        assert_same_sound({number: wave[place:][: len(part)]}, {number: part}, error=0.15)
        place += len(part)
