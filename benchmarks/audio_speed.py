"""FLAC, mp3 and Opus to resampled batches: samples a CPU second of `stream.Loader` and its peers, on one thread.

Usage: python -m benchmarks.audio_speed LIBRISPEECH_FOLDER [FORMAT ...]

All read the same files' bytes. Our loader is also timed on a dataset that was packed with `--audio-format flac`, but
that is no part of a ratio.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import soundfile
import torch

import shardwriter
from benchmarks import data
from benchmarks.peers import decoders, hf_datasets, lhotse_shar, lit_data, stock_webdataset
from benchmarks.peers.batches import Spoken, wave_batches
from benchmarks.turns import Epoch, against_the_fastest, medians, samples_a_second, show
from benchmarks.workloads import MAX_SECONDS, wave_loader
from shardwriter import Utterance

RATE, COPIES, TURNS = 24_000, 5, 3
# ffmpeg's options. Opus keeps the speech's 16 kHz, and the mp3 has the rate of most clips of Common Voice.
FORMATS = {"FLAC": "", "mp3": "-ar 48000 -b:a 64k", "Opus": "-c:a libopus -b:a 32k"}
_WHEEL, _AS_FLAC = "datasets with the wheel's libsndfile", "speechshards, packed as FLAC"


def _converted(utterances: list[Utterance], format: str, folder: Path) -> list[Utterance]:
    @cache
    def convert(source: Path) -> Path:
        target = folder / f"{source.stem}.{format.lower()}"
        command = [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-v", "error", "-i", f"file:{source}"]
        subprocess.run([*command, *FORMATS[format].split(), target], check=True)
        return target

    return [replace(one, audio=convert(Path(str(one.audio)))) for one in utterances] if FORMATS[format] else utterances


def _record(one: Utterance) -> Spoken:
    facts = soundfile.info(one.audio)
    length = int(facts.frames * RATE / facts.samplerate + 0.5)
    return length, one.id, one.text or "", Path(str(one.audio)).read_bytes()


def _check_alike(epochs: dict[str, Epoch]) -> None:
    """Each way's first batch must hold the waves that ours gives."""
    ours = {
        id: wave[:length].numpy()
        for batch in epochs["speechshards"]()
        for id, wave, length in zip(batch["ids"], batch["wav"], batch["wav_lengths"], strict=True)
    }
    for name, epoch in epochs.items():
        batch = next(iter(epoch()))
        for id, wave, length in zip(batch["ids"], batch["wav"].numpy(), batch["wav_lengths"], strict=True):
            if length != len(ours[id]) or not np.allclose(wave[:length], ours[id], atol=1e-4):
                raise RuntimeError(f"{name} gives another wave for {id} than speechshards does.")


def _compare(format: str, utterances: list[Utterance], folder: Path, turns: int) -> dict[str, float]:
    records, budget = [_record(one) for one in utterances], MAX_SECONDS * RATE
    decode, wheel = decoders.fastest(RATE, [record[-1] for record in records[:10]]), decoders.of_the_wheel(RATE)
    hf_datasets.write(records, folder / "arrow")
    lit_data.write(records, folder / "chunks")
    stock_webdataset.write(records, folder / "tars")
    lhotse_shar.write_audio(records, folder / "shar", RATE)
    shardwriter.pack(utterances, folder / "ours", codec=None, phonemizer=None)
    epochs: dict[str, Epoch] = {
        "speechshards": lambda: wave_loader(folder / "ours", RATE),
        "datasets": lambda: wave_batches(hf_datasets.read(folder / "arrow"), decode, budget),
        "litdata": lambda: wave_batches(lit_data.read(folder / "chunks", is_audio=True), decode, budget),
        "webdataset": lambda: wave_batches(stock_webdataset.read(folder / "tars"), decode, budget),
        "Lhotse": lambda: lhotse_shar.wave_batches(folder / "shar", decode, RATE),
        _WHEEL: lambda: wave_batches(hf_datasets.read(folder / "arrow"), wheel, budget),
    }
    _check_alike(epochs)
    stored, besides = {"speechshards": "ours", "datasets": "arrow"}, {}
    if FORMATS[format]:
        shardwriter.pack(utterances, folder / "flac", codec=None, phonemizer=None, audio_format="flac")
        stored[_AS_FLAC], besides[_AS_FLAC] = "flac", lambda: wave_loader(folder / "flac", RATE)
    rates = samples_a_second(epochs | besides, len(records), turns)
    figures = against_the_fastest(format, {name: rates[name] for name in epochs}) | medians(format, rates)
    for name, place in stored.items():
        size = sum(path.stat().st_size for path in (folder / place).rglob("*") if path.is_file())
        figures[f"{format}: {name}, bytes stored / the files'"] = size / sum(len(record[-1]) for record in records)
    return figures


def measure(
    speech: Path, copies: int = COPIES, turns: int = TURNS, formats: Iterable[str] = FORMATS
) -> dict[str, float]:
    torch.set_num_threads(1)
    figures: dict[str, float] = {}
    for format in formats:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            figures |= _compare(format, _converted(data.spoken(speech, copies), format, folder), folder, turns)
    return figures


if __name__ == "__main__":
    show(measure(Path(sys.argv[1]), formats=sys.argv[2:] or FORMATS))
