"""The usual research loader: text files, an ffmpeg process a stretched sample, and the stock codec on one item."""

import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.peers.batches import Coded, phoneme_ids
from shardwriter import Utterance


def write(batches: Iterable[Mapping[str, Any]], vocabulary: Mapping[str, int], folder: Path) -> None:
    """The codes and phonemes of our batches, which must have no prompts."""
    folder.mkdir()
    symbols = {id: symbol for symbol, id in vocabulary.items()}
    for batch in batches:
        for id, x, count, y, frames in zip(*(batch[key] for key in ("ids", "x", "x_lens", "y", "y_lens")), strict=True):
            (folder / f"{id}.phonemes").write_text(" ".join(symbols[token] for token in x[:count].tolist()))
            (folder / f"{id}.codes").write_text("\n".join(" ".join(map(str, row)) for row in y[:, :frames].tolist()))


def read(
    folder: Path,
    utterances: Iterable[Utterance],
    speeds: Mapping[str, float],
    ffmpeg: str,
    model: Any,
    vocabulary: Mapping[str, int],
) -> Iterator[Coded]:
    for one in utterances:
        if speeds[one.id] == 1:
            rows = (folder / f"{one.id}.codes").read_text().split("\n")
            codes = np.array([[int(code) for code in row.split()] for row in rows])
        else:
            command = [ffmpeg, "-nostdin", "-loglevel", "error", "-i", f"file:{one.audio!s}", "-ac", "1", "-af"]
            command += [f"aresample={model.sample_rate},atempo={speeds[one.id]}", "-f", "f32le", "pipe:"]
            samples = bytearray(subprocess.run(command, capture_output=True, check=True).stdout)
            with torch.inference_mode():
                codes = model.encode(torch.frombuffer(samples, dtype=torch.float32)[None, None])[0][0][0].numpy()
        phonemes = phoneme_ids((folder / f"{one.id}.phonemes").read_text().split(), vocabulary)
        yield one.id, one.speaker or "", phonemes, codes.astype(np.int16).tobytes()
