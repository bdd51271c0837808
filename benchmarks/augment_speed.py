"""Speed, reverberation and noise together: samples a CPU second of `stream.Loader` and of Lhotse, and bytes from S3.

Usage: python -m benchmarks.augment_speed LIBRISPEECH_FOLDER

The noises and impulse responses are made up, with about the lengths of MUSAN's and of OpenSLR 28's simulated rooms.
"""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import soundfile
import torch
from scipy.signal import lfilter

import shardwriter
import stream
from benchmarks import data
from benchmarks.peers.lhotse_augment import augmented_epoch
from benchmarks.slow_link import AUDIO_BYTES, OTHER_BYTES, slow_link
from benchmarks.turns import against_the_fastest, samples_a_second, show
from benchmarks.workloads import MAX_SECONDS
from shardwriter import Utterance
from tests.support import s3

RATE, COPIES, TURNS = 16_000, 2, 3
FACTORS, SNR = (0.9, 1.0, 1.1), (5, 20)
# The seconds of each clip.
NOISES = {"noise": np.geomspace(1, 90, 40), "long noise": np.linspace(120, 360, 4)}
RESPONSES = np.tile([0.5, 1, 2], 10)
SHORT_NOISES = np.full(500, 0.5)


def _noises(seconds: Iterable[float], folder: Path) -> list[Path]:
    random = np.random.default_rng(0)
    return _saved([lfilter([1], [1, -0.9], random.normal(0, 0.02, round(one * RATE))) for one in seconds], folder)


def _responses(folder: Path) -> list[Path]:
    random = np.random.default_rng(1)
    tails = (random.normal(0, 0.02, n) * np.geomspace(1, 1e-3, n) for n in (RESPONSES * RATE).astype(int) - 101)
    return _saved([np.concatenate([np.zeros(100), [0.5], tail]) for tail in tails], folder)


def _saved(waves: list[np.ndarray], folder: Path) -> list[Path]:
    folder.mkdir()
    paths = [folder / f"{number}.wav" for number in range(len(waves))]
    for path, wave in zip(paths, waves, strict=True):
        soundfile.write(path, wave, RATE)
    return paths


def _packed(files: dict[str, Path] | list[Path], url: Path | str) -> str:
    named = files if isinstance(files, dict) else {path.stem: path for path in files}
    shardwriter.pack([Utterance(id, path) for id, path in named.items()], url, codec=None, phonemizer=None, jobs=1)
    return str(url)


def _loader(speech: str, *transforms: stream.Transform) -> stream.Loader:
    recipe = stream.Waveform(sample_rate=RATE, augment=transforms)
    return stream.Loader(speech, recipe, max_seconds=MAX_SECONDS, device="cpu")


def _against_lhotse(
    label: str, speech: dict[str, Path], packed: str, noises: list[Path], responses: list[Path], turns: int
) -> dict[str, float]:
    """Lhotse reads the noises and responses as WAV, in which it seeks. Ours are packed, and so are FLAC."""
    folder = noises[0].parent
    reverb, noise = stream.Reverb(_packed(responses, folder / "rooms")), _packed(noises, folder / "packed")
    epochs = {
        "speechshards": lambda: _loader(packed, stream.Speed(FACTORS), reverb, stream.Noise(noise, SNR)),
        "Lhotse": augmented_epoch(speech, noises, responses, FACTORS, SNR),
    }
    return against_the_fastest(f"speed, reverberation and {label}", samples_a_second(epochs, len(speech), turns))


def _from_s3(speech: str, noises: dict[str, list[Path]], folder: Path) -> dict[str, float]:
    """All bytes count, the index's too. A clip that is drawn twice counts once, which is the stricter way."""
    s3.confine_to_loopback()
    figures = {}
    with s3.serve(folder) as endpoint, slow_link(int(endpoint.rpartition(":")[2]), 0) as (link, counts):
        for label, files in noises.items():
            url = _packed(files, s3.new_bucket())
            counts[:] = [0] * len(counts)
            batches = _loader(speech, stream.Noise(url, storage_options={"endpoint_url": link}))
            rows = {row for batch in batches for row in batch["augment/noise/row"].tolist()}
            clips = shardwriter.open(url)
            used = sum(len(clips[row].members["audio"]) for row in rows)
            figures[f"{label} from S3: bytes / the used clips'"] = (counts[AUDIO_BYTES] + counts[OTHER_BYTES]) / used
    return figures


def measure(speech: Path, copies: int = COPIES, turns: int = TURNS, scale: float = 1) -> dict[str, float]:
    """`scale` shortens the noises, for a quick try."""
    torch.set_num_threads(1)
    files = {one.id: Path(str(one.audio)) for one in data.spoken(speech, copies)}
    if {soundfile.info(path).samplerate for path in files.values()} != {RATE}:
        raise SystemExit(f"Lhotse needs speech at the responses' rate, {RATE} Hz. Give a folder of LibriSpeech.")
    figures: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        packed, responses = _packed(files, folder / "speech"), _responses(folder / "responses")
        noises = {label: _noises(scale * seconds, folder / label) for label, seconds in NOISES.items()}
        for label, own in noises.items():
            figures |= _against_lhotse(label, files, packed, own, responses, turns)
        noises["short noise"] = _noises(SHORT_NOISES[: round(scale * len(SHORT_NOISES))], folder / "short noise")
        (folder / "s3").mkdir()
        return figures | _from_s3(packed, noises, folder / "s3")


if __name__ == "__main__":
    show(measure(Path(sys.argv[1])))
