"""Hugging Face's `datasets` on memory-mapped Arrow, read in stored order, which is its fastest way.

A sample's large field is never copied: it is a view of the mapped file. Nothing here asks the Hub.
"""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from benchmarks.peers.batches import POOL, Record


def write(records: Iterable[Record], folder: Path) -> None:
    datasets.disable_progress_bars()
    source, parts = iter(records), []
    while pool := list(islice(source, POOL)):
        parts.append(pa.table({str(place): field for place, field in enumerate(zip(*pool, strict=True))}))
    datasets.Dataset(pa.concat_tables(parts), fingerprint="benchmark").save_to_disk(folder)


def read(folder: Path) -> Iterator[Any]:
    for table in datasets.load_from_disk(folder, keep_in_memory=False).with_format("arrow").iter(POOL):
        for part in table.to_batches():
            *small, large = part.columns
            _, offsets, data = large.buffers()
            bounds, view = np.frombuffer(offsets, np.int32, len(large) + 1, 4 * large.offset), memoryview(data)
            views = [view[start:stop] for start, stop in pairwise(bounds.tolist())]
            yield from zip(*(column.to_pylist() for column in small), views, strict=True)
