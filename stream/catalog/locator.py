"""From rows to ids and byte ranges. Only the indexes of the shards in use are read."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwriter.format.index import extent_fields, read_index, tar_role
from shardwriter.format.manifest import Manifest
from shardwriter.format.members import AUDIO
from shardwriter.storage.abandon import RequestPool
from shardwriter.storage.store import Store
from stream.plan.arrays import Ints

_KEPT_ROWS = 1_000_000
_CONCURRENT_READS = 16


@dataclass(frozen=True)
class Located:
    """For each row its id, and for each column a [tar, offset, size, crc32]. `Locator.path` names the tar."""

    ids: NDArray[Any]
    extents: dict[str, Ints]


class Locator:
    def __init__(self, store: Store, manifest: Manifest, columns: Collection[str]) -> None:
        self._store, self._manifest, self._columns = store, manifest, columns
        self._firsts = np.cumsum([0, *(shard.samples for shard in manifest.shards)])
        self._index = lru_cache(max(_KEPT_ROWS * len(manifest.shards) // manifest.samples, 1))(self._read_index)

    def path(self, tar: int, column: str) -> str:
        shard = self._manifest.shards[tar // 2]
        return shard.files[tar_role(shard, column, copied=bool(tar % 2))].path

    def locate(self, rows: Ints, columns: Collection[str]) -> Located:
        """`rows` must ascend."""
        shards = np.searchsorted(self._firsts, rows, side="right") - 1
        located = Located(np.empty(len(rows), object), {c: np.empty((len(rows), 4), np.int64) for c in columns})

        def fill(shard: int) -> None:
            own = slice(*np.searchsorted(shards, [shard, shard + 1]))
            places = rows[own] - self._firsts[shard]
            ids, extents = self._index(shard)
            located.ids[own] = ids.take(places).to_pylist()
            for column in columns:
                located.extents[column][own] = extents[column][places]

        with RequestPool(_CONCURRENT_READS if self._store.remote else 1) as pool:
            list(pool.map(fill, np.unique(shards).tolist()))
        return located

    def _read_index(self, shard: int) -> tuple[pa.Array, dict[str, Ints]]:
        table = read_index(self._store, self._manifest.shards[shard], self._columns, ["id", "audio.copied"])
        copied = table["audio.copied"].fill_null(False).to_numpy()
        extents = {
            column: np.column_stack(
                [2 * shard + (copied & (column == AUDIO))]
                + [table[field].fill_null(0).to_numpy() for field in extent_fields(column)]
            )
            for column in self._columns
        }
        return table["id"].combine_chunks(), extents
