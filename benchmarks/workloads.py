"""Timed epochs of our loader. They use only its public names, so they also run on an earlier commit."""

from pathlib import Path
from typing import Any

from benchmarks.turns import Timing, time_epoch
from stream import CodecLM, Loader, Waveform

PROMPT_PROB, MAX_FRAMES = 0.5, 20_000
MAX_SECONDS = 200


def code_loader(dataset: Path | str, **options: Any) -> Loader:
    return Loader(dataset, CodecLM(prompt_prob=PROMPT_PROB), max_frames=MAX_FRAMES, device="cpu", **options)


def stored_codes(dataset: Path | str, samples: int, is_whole: bool = True, **options: Any) -> Timing:
    return time_epoch(lambda: code_loader(dataset, **options), samples, is_whole)


def served(url: str, epoch: int, samples: int, is_whole: bool = True) -> Timing:
    def loader() -> Loader:
        remote = Loader.remote(url, device="cpu")
        remote.set_epoch(epoch)
        return remote

    return time_epoch(loader, samples, is_whole)


def wave_loader(dataset: Path | str, rate: int) -> Loader:
    return Loader(dataset, Waveform(sample_rate=rate), max_seconds=MAX_SECONDS, device="cpu")
