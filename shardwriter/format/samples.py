"""A dataset's samples, by row or by id. Only the indexes of the shards in use are read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwriter.errors import UsageError
from shardwriter.format.catalog import read_catalog
from shardwriter.format.index import extent_fields, read_index, tar_role
from shardwriter.format.manifest import Manifest
from shardwriter.format.members import AUDIO
from shardwriter.format.reader import MemberReader, Wanted
from shardwriter.format.spans import Ints
from shardwriter.storage.abandon import RequestPool
from shardwriter.storage.store import Store

_KEPT_ROWS = 1_000_000
_CONCURRENT_READS = 16


@dataclass(frozen=True)
class Located:
    """For each row its id, and for each column a [tar, offset, size, crc32]. `Samples.path` names the tar."""

    ids: NDArray[Any]
    extents: dict[str, Ints]


@dataclass(frozen=True)
class Sample:
    """`members` has the checked bytes of each column that was read, but for those that the sample lacks."""

    row: int
    id: str
    members: dict[str, bytes]


class Samples:
    """Rows count from 0 in stored order. Only `columns` can be read."""

    def __init__(self, store: Store, manifest: Manifest, columns: Collection[str]) -> None:
        self._store, self._manifest, self._columns = store, manifest, columns
        self._firsts = np.cumsum([0, *(shard.samples for shard in manifest.shards)])
        self._index = lru_cache(max(_KEPT_ROWS * len(manifest.shards) // manifest.samples, 1))(self._read_index)

    def get(self, key: int | str, columns: Collection[str] | None = None) -> Sample:
        """By its row or its id, with these columns or else all."""
        row = self.row_of(key) if isinstance(key, str) else key
        found = {column: self.members([row], column)[0] for column in (self._columns if columns is None else columns)}
        return Sample(row, self.ids([row])[0], {column: data for column, data in found.items() if data is not None})

    def row_of(self, id: str) -> int:
        first = 0
        for ids in read_catalog(self._store, self._manifest, "id"):
            if (place := int(pc.index(ids, id).as_py())) >= 0:
                return first + place
            first += len(ids)
        raise UsageError(f"{self._store} has no sample {id!r}. `shardwriter list` shows its ids.")

    def ids(self, rows: Sequence[int] | Ints) -> list[str]:
        distinct, places = np.unique(np.asarray(rows, np.int64), return_inverse=True)
        return list(self.locate(distinct, []).ids[places])

    def members(self, rows: Sequence[int] | Ints, column: str) -> list[bytes | None]:
        """A column's member for each row, or None where the sample lacks it."""
        distinct, places = np.unique(np.asarray(rows, np.int64), return_inverse=True)
        located = self.locate(distinct, [column])
        having = np.flatnonzero(located.extents[column][:, 2])
        extents, ids = located.extents[column][having], located.ids[having].tolist()
        tars = {tar: (0, self.path(tar, column)) for tar in np.unique(extents[:, 0]).tolist()}
        members = MemberReader([self._store]).read(Wanted.in_tars(tars, extents, ids, [column] * len(ids)))
        found = dict(zip(having.tolist(), members, strict=True))
        return [found.get(place) for place in places.tolist()]

    def path(self, tar: int, column: str) -> str:
        shard = self._manifest.shards[tar // 2]
        return shard.files[tar_role(shard, column, copied=bool(tar % 2))].path

    def locate(self, rows: Ints, columns: Collection[str]) -> Located:
        """`rows` must ascend."""
        if len(rows) and not 0 <= rows[0] <= rows[-1] < self._manifest.samples:
            outside = rows[0] if rows[0] < 0 else rows[-1]
            raise UsageError(f"{self._store} has no row {outside}. Its {self._manifest.samples:,} rows count from 0.")
        if unknown := set(columns).difference(self._columns):
            raise UsageError(f"Only {sorted(self._columns)} of {self._store} were opened, and not {min(unknown)!r}.")
        located = Located(np.empty(len(rows), object), {c: np.empty((len(rows), 4), np.int64) for c in columns})

        bounds = np.searchsorted(rows, self._firsts).tolist()

        def fill(shard: int) -> None:
            own = slice(bounds[shard], bounds[shard + 1])
            places = rows[own] - self._firsts[shard]
            ids, extents = self._index(shard)
            located.ids[own] = ids.take(places).to_numpy(zero_copy_only=False)
            for column in columns:
                located.extents[column][own] = extents[column].take(places, axis=0)

        used = np.flatnonzero(np.diff(bounds)).tolist()
        with RequestPool(_CONCURRENT_READS) as pool:
            list((pool.map if self._store.remote else map)(fill, used))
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
