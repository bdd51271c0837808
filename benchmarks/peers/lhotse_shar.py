"""Lhotse Shar with its bucketing sampler, whose bins are estimated beforehand.

Its writer would encode audio anew. So a file is kept as an array of bytes, and is the same file as for the others.
"""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from lhotse import CutSet, MonoCut, SupervisionSegment
from lhotse.dataset import DynamicBucketingSampler
from lhotse.dataset.sampling.dynamic_bucketing import estimate_duration_buckets
from lhotse.shar import SharWriter

from benchmarks.data import CODEBOOKS, FRAME_RATE
from benchmarks.peers.batches import POOL, Batches, Bytes, Coded, Prompter, Spoken, Wave, collate_codes, collate_waves
from benchmarks.workloads import MAX_FRAMES, MAX_SECONDS


def write_codes(samples: Iterable[Coded], folder: Path) -> None:
    frame = 2 * CODEBOOKS
    cuts = (_cut(id, len(data) / frame / FRAME_RATE, text.hex(), speaker, data) for id, speaker, text, data in samples)
    _write(cuts, folder)


def write_audio(samples: Iterable[Spoken], folder: Path, rate: int) -> None:
    _write((_cut(id, length / rate, text, None, data) for length, id, text, data in samples), folder)


def _cut(id: str, seconds: float, text: str, speaker: str | None, data: Bytes) -> Any:
    supervision = SupervisionSegment(id, id, 0, seconds, text=text, speaker=speaker)
    return MonoCut(id, 0, seconds, 0, [supervision]).attach_tensor("data", np.frombuffer(data, np.uint8))


def _write(cuts: Iterable[Any], folder: Path) -> None:
    (folder / "shar").mkdir(parents=True)
    with SharWriter(folder / "shar", {"data": "numpy"}, POOL, compress_jsonl=False, create_index=False) as writer:
        for cut in cuts:
            writer.write(cut)
    bins = estimate_duration_buckets(CutSet.from_shar(in_dir=folder / "shar"), num_buckets=30)
    (folder / "bins.json").write_text(json.dumps([float(bound) for bound in bins]))


def _sampled(folder: Path, seconds: float) -> Any:
    cuts = CutSet.from_shar(in_dir=folder / "shar", shuffle_shards=True, seed=0)
    bins = json.loads((folder / "bins.json").read_text())
    for batch in DynamicBucketingSampler(cuts, max_duration=seconds, duration_bins=bins, shuffle=True):
        yield [(cut.supervisions[0], cut.load_custom("data").data) for cut in batch]


def code_batches(folder: Path) -> Batches:
    prompted = Prompter()
    for batch in _sampled(folder, MAX_FRAMES / FRAME_RATE):
        samples = ((one.id, one.speaker, bytes.fromhex(one.text), data) for one, data in batch)
        yield collate_codes(list(prompted(samples)))


def wave_batches(folder: Path, decode: Callable[[Bytes], Wave], rate: int) -> Batches:
    for batch in _sampled(folder, MAX_SECONDS):
        yield collate_waves([(round(one.duration * rate), one.id, one.text, data) for one, data in batch], decode)
