"""webdataset, with direct decoders in place of its slower `.decode()`.

Most of its time goes to tar headers, so a sample has just two members. Or it is `pickled` whole into one, which is
faster still, but makes shards that no other tool reads and that run code when opened.
"""

import io
import json
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import webdataset

from benchmarks.data import CODEBOOKS
from benchmarks.peers.batches import Item, Prompter, bucketed, collate_codes, collate_waves
from shardwriter import Utterance


def write(utterances: Iterable[Utterance], folder: Path, pickled: bool = False) -> None:
    folder.mkdir()
    with webdataset.ShardWriter(str(folder / "%06d.tar"), maxcount=2000, mtime=0, verbose=0) as writer:
        for one in utterances:
            text = " ".join(one.phonemes) if one.phonemes else one.text
            data = np.asarray(one.codes).tobytes() if one.audio is None else Path(str(one.audio)).read_bytes()
            members = {"json": {"speaker": one.speaker, "text": text}, "bin": data}
            writer.write({"__key__": one.id, **({"pyd": (one.speaker, text, data)} if pickled else members)})


def _items(folder: Path, decode: Callable[[bytes], Any]) -> Any:
    def item(sample: Mapping[str, Any]) -> Item:
        if "pyd" in sample:
            speaker, text, data = pickle.loads(sample["pyd"])
        else:
            facts = json.loads(sample["json"])
            speaker, text, data = facts["speaker"], facts["text"], sample["bin"]
        return Item(sample["__key__"], speaker, text, decode(data))

    return _samples(folder).map(item)


def _samples(folder: Path) -> Any:
    shards = sorted(map(str, folder.iterdir()))
    return webdataset.WebDataset(shards, shardshuffle=len(shards), seed=0).shuffle(1000)


def code_batches(folder: Path, vocabulary: Mapping[str, int], budget: int) -> Iterator[dict[str, Any]]:
    items = _items(folder, lambda data: np.frombuffer(data, np.int16).reshape(CODEBOOKS, -1))
    return _code_batches(items, vocabulary, budget)


def code_batches_of_ours(dataset: Path, vocabulary: Mapping[str, int], budget: int) -> Iterator[dict[str, Any]]:
    """From the very tars that our loader reads, which have three members a sample and their codes as NPY."""

    def item(sample: Mapping[str, Any]) -> Item:
        facts, codes = json.loads(sample["json"]), np.lib.format.read_array(io.BytesIO(sample["codes.npy"]))
        return Item(facts["id"], facts["speaker"], sample["phonemes.txt"].decode(), codes)

    return _code_batches(_samples(dataset / "tokens").map(item), vocabulary, budget)


def _code_batches(items: Any, vocabulary: Mapping[str, int], budget: int) -> Iterator[dict[str, Any]]:
    yield from items.map(Prompter(vocabulary)).compose(partial(bucketed, budget=budget)).map(collate_codes)


def wave_batches(folder: Path, rate: int, budget: int) -> Iterator[dict[str, Any]]:
    items = _items(folder, lambda data: soxr.resample(*soundfile.read(io.BytesIO(data), dtype="float32"), rate))
    yield from items.compose(partial(bucketed, budget=budget)).map(collate_waves)
