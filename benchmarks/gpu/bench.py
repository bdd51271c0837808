"""What the stages share: speech, seeded codecs, and a clock that waits for the device."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks import data
from benchmarks.gpu.seeded_mimi import save_whole_mimi
from benchmarks.peers import stock_codecs
from benchmarks.peers.stock_codecs import Encode
from shardwriter import Utterance
from tests.support.speech import audio_bytes, equal_share, load_waves, save_seeded_encodec, save_seeded_mimi

RATE, CODECS = 24_000, ("EnCodec", "Mimi")


class Size(NamedTuple):
    """Each timing lasts about `seconds`, however fast the device is, so that a stage ends in time.

    `pack_call` and `loader_call` are about how many utterances the writer and the loader encode at once.
    The codes of `checked` utterances are compared with the library's. A batch holds `batch_seconds` of speech.
    """

    utterances: int
    longest_seconds: float
    seconds: float
    pack_call: int
    loader_call: int
    checked: int
    batch_seconds: float
    workers: int
    matrix: int


FULL, TINY = Size(3000, 30, 2.5, 300, 8, 40, 270, 4, 4096), Size(8, 0.3, 0, 2, 1, 2, 1, 1, 256)


class Bench:
    def __init__(self, device: torch.device, size: Size, folder: Path) -> None:
        self.device, self.size, self.folder, self.on_gpu = device, size, folder, device.type == "cuda"
        self._spoken = load_waves(sorted(data.speak(folder / "spoken").rglob("*.wav")))
        self.weights, self._true_codes = cache(self._save_weights), cache(self._library_codes)

    @cached_property
    def waves(self) -> list[torch.Tensor]:
        """With the lognormal durations of the other benchmarks."""
        speech, random = torch.cat(self._spoken), np.random.default_rng(0)
        seconds = random.lognormal(1.9, 0.6, self.size.utterances).clip(min=1.2).clip(max=self.size.longest_seconds)
        return [speech[random.integers(len(speech) - n) :][:n] for n in (seconds * RATE).astype(int).tolist()]

    def utterances(self, count: int) -> Iterator[Utterance]:
        """The waves as FLAC files, over and over. They bring their phonemes."""
        for n in range(count):
            yield Utterance(f"u{n}", self._files[n % len(self._files)], speaker=f"s{n // 50}", phonemes=["a"] * 50)

    def library(self, codec: str, batch_size: int, device: str | torch.device) -> Encode:
        if codec == "EnCodec":
            return stock_codecs.encodec(self.weights(codec), batch_size, device)
        return stock_codecs.mimi(batch_size, self.weights(codec), device)

    def percent_changed(self, codec: str, encode: Encode) -> float:
        """Against the codec's own library, on the CPU and one wave at a time."""
        return 100 * (1 - float(equal_share(encode(self.waves[: self.size.checked]), self._true_codes(codec))))

    def times_real_time(self, encode: Encode, call: int) -> float:
        """From waves on the host, `call` at a time. The calls that fit in the time are made again, and then timed."""
        calls: list[Sequence[torch.Tensor]] = []
        encode(self.waves[:call])
        spent = 0.0
        while not calls or spent < self.size.seconds:
            calls.append(self.waves[len(calls) * call % len(self.waves) :][:call])
            spent += self.seconds(lambda: encode(calls[-1]))
        elapsed = self.seconds(lambda: [encode(waves) for waves in calls])
        return sum(len(wave) for waves in calls for wave in waves) / RATE / elapsed

    def seconds(self, work: Callable[[], object]) -> float:
        self.wait()
        began = time.perf_counter()
        work()
        self.wait()
        return time.perf_counter() - began

    def wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    @cached_property
    def _files(self) -> list[Path]:
        paths = [self.folder / f"{n}.flac" for n in range(len(self.waves))]
        for path, wave in zip(paths, self.waves, strict=True):
            path.write_bytes(audio_bytes(wave.numpy(), RATE, "FLAC"))
        return paths

    def _save_weights(self, codec: str) -> Path:
        path = self.folder / codec
        if codec == "EnCodec":
            save_seeded_encodec(self._spoken[-6:], path)
        elif self.size is TINY:
            save_seeded_mimi(path)
        else:
            save_whole_mimi(self._spoken, path)
        return path

    def _library_codes(self, codec: str) -> list[torch.Tensor]:
        return self.library(codec, 1, "cpu")(self.waves[: self.size.checked])
