"""Each step that runs a model over a dataset, against that model alone on waves that are already in memory.

Usage: python -m benchmarks.listening LIBRISPEECH [--only STEP] [--clips N] [--turns N]

Both sides load the model, and run on one thread. The model alone takes the fastest of several sizes of batch.
"""

import argparse
import shutil
import statistics
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import torch

import shardwriter
from benchmarks.data import spoken
from benchmarks.turns import cpu_seconds, median_ratio, show
from shardwriter.audio.decode import Wave
from shardwriter.listening.checkpoint import quietly
from shardwriter.listening.dnsmos import Dnsmos, windows
from shardwriter.listening.levels import measure_levels

_CTC, _WHISPER, _RATE = "facebook/wav2vec2-base-960h", "openai/whisper-tiny", 16_000


class Step(NamedTuple):
    """`options` are those of `shardwriter.add`. `alone` loads the model and runs it on batches of waves."""

    options: dict[str, Any]
    alone: Callable[[list[list[Wave]]], object]
    batch_sizes: Sequence[int]
    has_texts: bool = True


def ctc_alone(batches: list[list[Wave]]) -> None:
    from transformers import AutoFeatureExtractor, AutoModelForCTC

    extractor, model = AutoFeatureExtractor.from_pretrained(_CTC), AutoModelForCTC.from_pretrained(_CTC).eval()
    with torch.inference_mode():
        for batch in batches:
            model(**extractor(batch, sampling_rate=_RATE, padding=True, return_tensors="pt"))


def whisper_alone(batches: list[list[Wave]]) -> None:
    """It is told the language, which ours has to find."""
    from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor

    processor, model = (auto.from_pretrained(_WHISPER) for auto in (AutoProcessor, AutoModelForSpeechSeq2Seq))
    with torch.inference_mode(), quietly():
        for batch in batches:
            inputs = processor(batch, sampling_rate=_RATE, return_tensors="pt")
            processor.batch_decode(model.generate(**inputs, language="en"), skip_special_tokens=True)


def dnsmos_alone(batches: list[list[Wave]]) -> None:
    """The bare network, on the same windows."""
    session = Dnsmos().session("cpu")
    for batch in batches:
        session.run(None, {"input_1": np.stack([window for wave in batch for window in windows(wave)])})


def levels_alone(batches: list[list[Wave]]) -> None:
    for batch in batches:
        for wave in batch:
            measure_levels(wave, _RATE)


STEPS = {
    "align": Step({"align": _CTC}, ctc_alone, (1, 4)),
    "dnsmos": Step({"score": "dnsmos"}, dnsmos_alone, (1, 2)),
    "levels": Step({"score": "levels"}, levels_alone, (1,)),
    "transcribe": Step({"transcribe": _WHISPER}, whisper_alone, (6, 24), has_texts=False),
}


def timed(work: Callable[[], object]) -> float:
    began = cpu_seconds()
    work()
    return cpu_seconds() - began


def add_to_a_copy(dataset: Path, options: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(dataset, Path(folder, "copy"))
        if (added := shardwriter.add(copy, jobs=1, device="cpu", **options)).samples != len(shardwriter.open(copy)):
            raise RuntimeError(f"Some samples were passed over: {added}")


def measure(speech: Path, only: Sequence[str] | None = None, clips: int = 24, turns: int = 1) -> dict[str, float]:
    torch.set_num_threads(1)
    utterances = spoken(speech, 1)
    utterances = utterances[:: max(len(utterances) // clips, 1)][:clips]
    waves = sorted((soundfile.read(str(one.audio), dtype="float32")[0] for one in utterances), key=len)
    seconds, figures = sum(map(len, waves)) / _RATE, dict[str, float]()
    with tempfile.TemporaryDirectory() as folder:
        for name in only or STEPS:
            options, alone, sizes, has_texts = STEPS[name]
            given = utterances if has_texts else [replace(one, text=None) for one in utterances]
            shardwriter.pack(given, whole := Path(folder, name, "whole"), codec=None, jobs=1)
            shardwriter.pack(given[:1], first := Path(folder, name, "first"), codec=None, jobs=1)
            add_to_a_copy(first, options)  # Imports and downloads count for neither side.
            alone([waves[:1]])
            ways = {"speechshards": partial(add_to_a_copy, whole, options)} | {
                f"alone in batches of {size}": partial(alone, [waves[n : n + size] for n in range(0, len(waves), size)])
                for size in sizes
            }
            taken = [{way: seconds / timed(work) for way, work in ways.items()} for _ in range(turns)]
            rates = {way: [turn[way] for turn in taken] for way in ways}
            figures |= {f"{name}: {way}, times real time": statistics.median(own) for way, own in rates.items()}
            figures[f"{name}: ratio"] = median_ratio(*rates.values())
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a small folder of LibriSpeech")
    parser.add_argument("--only", action="append", choices=list(STEPS))
    parser.add_argument("--clips", type=int, default=24)
    parser.add_argument("--turns", type=int, default=1)
    show(measure(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
