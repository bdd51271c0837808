"""Lhotse Shar with its bucketing sampler, whose bins are estimated beforehand. soxr resamples, as it is the faster."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soxr
from lhotse import CutSet, MonoCut, Recording, SupervisionSegment
from lhotse.dataset import DynamicBucketingSampler
from lhotse.dataset.sampling.dynamic_bucketing import estimate_duration_buckets
from lhotse.shar import SharWriter

from benchmarks.data import FRAME_RATE
from benchmarks.peers.batches import Item, Prompter, collate_codes, collate_waves
from shardwriter import Utterance


def write(utterances: Iterable[Utterance], folder: Path, field: str) -> list[float]:
    """`field` is "codes" or "recording". Gives the buckets' bounds."""
    folder.mkdir()
    with SharWriter(folder, {field: "numpy" if field == "codes" else "flac"}, shard_size=2000) as writer:
        for one in utterances:
            if one.audio is None:
                codes = np.asarray(one.codes)
                cut = MonoCut(one.id, 0, codes.shape[1] / FRAME_RATE, 0).attach_tensor("codes", codes)
            else:
                cut = Recording.from_file(str(one.audio), one.id).to_cut()
            text = " ".join(one.phonemes) if one.phonemes else one.text
            cut.supervisions = [SupervisionSegment(one.id, one.id, 0, cut.duration, text=text, speaker=one.speaker)]
            writer.write(cut)
    return list(estimate_duration_buckets(CutSet.from_shar(in_dir=folder), num_buckets=30))


def _sampled(folder: Path, bins: Sequence[float], seconds: float) -> Any:
    cuts = CutSet.from_shar(in_dir=folder, shuffle_shards=True, seed=0)
    return DynamicBucketingSampler(cuts, max_duration=seconds, duration_bins=bins, shuffle=True)


def _item(cut: Any, values: Any) -> Item:
    return Item(cut.id, cut.supervisions[0].speaker, cut.supervisions[0].text, values)


def code_batches(
    folder: Path, bins: Sequence[float], vocabulary: Mapping[str, int], budget: int
) -> Iterator[dict[str, Any]]:
    prompted = Prompter(vocabulary)
    for cuts in _sampled(folder, bins, budget / FRAME_RATE):
        yield collate_codes([prompted(_item(cut, cut.load_custom("codes"))) for cut in cuts])


def wave_batches(folder: Path, bins: Sequence[float], rate: int, budget: int) -> Iterator[dict[str, Any]]:
    for cuts in _sampled(folder, bins, budget / rate):
        yield collate_waves([_item(cut, soxr.resample(cut.load_audio()[0], cut.sampling_rate, rate)) for cut in cuts])
