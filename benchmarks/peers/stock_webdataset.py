"""webdataset, with direct decoders in place of its slower `.decode()`.

Most of its time goes to tar headers, so a whole sample is one member, in MessagePack.
"""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import webdataset

from benchmarks.peers.batches import POOL, Coded, Record, phoneme_ids


def write(records: Iterable[Record], folder: Path) -> None:
    folder.mkdir()
    with webdataset.ShardWriter(str(folder / "%06d.tar"), maxcount=POOL, encoder=False, verbose=0) as writer:
        for number, record in enumerate(records):
            writer.write({"__key__": str(number), "mp": msgspec.msgpack.encode(record)})


def _samples(folder: Path) -> Any:
    shards = sorted(map(str, folder.iterdir()))
    return webdataset.WebDataset(shards, shardshuffle=len(shards), seed=0).shuffle(1000)


def read(folder: Path) -> Iterator[Any]:
    decode = msgspec.msgpack.Decoder(tuple).decode
    return (decode(sample["mp"]) for sample in _samples(folder))


def read_ours(dataset: Path, vocabulary: Mapping[str, int]) -> Iterator[Coded]:
    """From the very tars that our loader reads, which have three members a sample and their codes as NPY."""
    for sample in _samples(dataset / "tokens"):
        facts, codes = json.loads(sample["json"]), np.lib.format.read_array(io.BytesIO(sample["codes.npy"]))
        phonemes = phoneme_ids(sample["phonemes.txt"].decode().split(), vocabulary)
        yield facts["id"], facts["speaker"], phonemes, codes.tobytes()
