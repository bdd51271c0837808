"""From rows to ids and byte ranges. Only the indexes of the shards in use are read."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwriter.format.index import extent_fields, read_parquet
from shardwriter.format.manifest import Manifest
from shardwriter.storage.store import Store
from stream.plan.arrays import Ints

_KEPT_ROWS = 1_000_000
_CONCURRENT_READS = 16


@dataclass(frozen=True)
class Located:
    """For each row its id, its shard, and for each column an [offset, size, crc32]."""

    ids: NDArray[Any]
    shards: Ints
    extents: dict[str, Ints]


class Locator:
    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store, self._manifest = store, manifest
        self._firsts = np.cumsum([0, *(shard.samples for shard in manifest.shards)])
        self._index = lru_cache(max(_KEPT_ROWS * len(manifest.shards) // manifest.samples, 1))(self._read_index)

    def path(self, shard: int, column: str) -> str:
        return self._manifest.shards[shard].files[self._manifest.columns[column].tar].path

    def locate(self, rows: Ints, columns: Collection[str]) -> Located:
        """`rows` must ascend."""
        shards = np.searchsorted(self._firsts, rows, side="right") - 1
        located = Located(np.empty(len(rows), object), shards, {c: np.empty((len(rows), 3), np.int64) for c in columns})

        def fill(shard: int) -> None:
            own = slice(*np.searchsorted(shards, [shard, shard + 1]))
            places = rows[own] - self._firsts[shard]
            ids, extents = self._index(shard)
            located.ids[own] = ids.take(places).to_pylist()
            for column in columns:
                located.extents[column][own] = extents[column][places]

        with ThreadPoolExecutor(_CONCURRENT_READS if self._store.remote else 1) as pool:
            list(pool.map(fill, np.unique(shards).tolist()))
        return located

    def _read_index(self, shard: int) -> tuple[pa.Array, dict[str, Ints]]:
        fields = {column: extent_fields(column) for column in self._manifest.columns}
        wanted = ["id", *(field for names in fields.values() for field in names)]
        table = read_parquet(self._store, self._manifest.shards[shard].files["index"], wanted)
        extents = {
            column: np.stack([table[field].fill_null(0).to_numpy() for field in names], axis=1)
            for column, names in fields.items()
        }
        return table["id"].combine_chunks(), extents
