"""webdataset, on tars of just two members a sample, with direct decoders in place of its slower `.decode()`."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import webdataset

from benchmarks.peers.batches import Item, Prompter, bucketed, collate_codes, collate_waves
from shardwriter import Utterance


def write(utterances: Iterable[Utterance], folder: Path) -> None:
    folder.mkdir()
    with webdataset.ShardWriter(str(folder / "%06d.tar"), maxcount=2000, verbose=0) as writer:
        for one in utterances:
            text = " ".join(one.phonemes) if one.phonemes else one.text
            payload = {"npy": one.codes} if one.audio is None else {"flac": Path(str(one.audio)).read_bytes()}
            writer.write({"__key__": one.id, "json": {"speaker": one.speaker, "text": text}, **payload})


def _items(folder: Path, decode: Any) -> Any:
    def item(sample: Mapping[str, Any]) -> Item:
        facts = json.loads(sample["json"])
        return Item(sample["__key__"], facts["speaker"], facts["text"], decode(sample))

    shards = sorted(map(str, folder.iterdir()))
    return webdataset.WebDataset(shards, shardshuffle=len(shards), seed=0).shuffle(1000).map(item)


def code_batches(folder: Path, vocabulary: Mapping[str, int], budget: int) -> Iterator[dict[str, Any]]:
    items = _items(folder, lambda sample: np.lib.format.read_array(io.BytesIO(sample["npy"])))
    return iter(items.map(Prompter(vocabulary)).compose(partial(bucketed, budget=budget)).map(collate_codes))


def wave_batches(folder: Path, rate: int, budget: int) -> Iterator[dict[str, Any]]:
    items = _items(
        folder, lambda sample: soxr.resample(*soundfile.read(io.BytesIO(sample["flac"]), dtype="float32"), rate)
    )
    return iter(items.compose(partial(bucketed, budget=budget)).map(collate_waves))
