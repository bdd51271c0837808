"""litdata on uncompressed local chunks. Its threaded backend gives no more for a CPU second."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from benchmarks.peers.batches import POOL, Record

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"  # Read at its import. The check would ask the network.

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache


def write(records: Iterable[Record], folder: Path) -> None:
    folder.mkdir()
    cache = Cache(str(folder), chunk_bytes="64MB")
    for number, record in enumerate(records):
        cache[number] = record
    cache.done()
    cache.merge()


def read(folder: Path, is_audio: bool = False) -> Iterator[Any]:
    """Samples are unpacked many at a time, unless they are as large as audio files, for which that is slower."""
    dataset = StreamingDataset(str(folder), shuffle=True, batch_decode=0 if is_audio else "auto")
    return chain.from_iterable(StreamingDataLoader(dataset, batch_size=POOL, collate_fn=list))
