"""What the benchmarks of recipes share: their speech, and timing a loader in turns with a plain DataLoader."""

import os
import statistics
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import shardwriter
import stream
from benchmarks import data

BATCH_SIZE = 16
TURNS = 5


def corpora(scratch: Path) -> dict[str, list[shardwriter.Utterance]]:
    """LibriSpeech (16 kHz FLAC) and LJSpeech (22 kHz WAV) from SPEECH_CORPORA, or else synthetic speech."""
    if root := os.environ.get("SPEECH_CORPORA"):
        folders = {name: Path(root, name) for name in ("librispeech", "ljspeech")}
    else:
        folders = {"synthetic": data.speak(scratch / "spoken")}
    return {
        name: [one for one in shardwriter.read_corpus(folder) if isinstance(one, shardwriter.Utterance)]
        for name, folder in folders.items()
    }


def times_as_fast(ours: stream.Loader, plain: Iterable[Any]) -> float:
    """The median of the turns. Our side's time includes planning the epoch, and the plain side is given its batches."""
    ratios = []
    for _ in range(TURNS):
        ours.set_epoch(0)
        ratios.append(_cpu_seconds(plain) / _cpu_seconds(ours))
    return statistics.median(ratios)


def _cpu_seconds(batches: Iterable[Any]) -> float:
    began = time.process_time()
    for _ in batches:
        pass
    return time.process_time() - began
