"""A dataset's samples, by row or by id. Only the indexes of the shards in use are read."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwriter.errors import DatasetError, NotFoundError, UsageError, refuse_unknown
from shardwriter.format.catalog import catalog_values
from shardwriter.format.index import extent_fields, fact_fields, read_index, tar_role
from shardwriter.format.labels import Labels, by_shard, label_fields
from shardwriter.format.manifest import Manifest, read_manifest
from shardwriter.format.members import AUDIO, JSON, decode_text
from shardwriter.format.read_ahead import ReadAhead
from shardwriter.format.reader import MemberReader, Wanted
from shardwriter.format.sample import Sample
from shardwriter.format.spans import Ints
from shardwriter.format.where import DURATION, Fields
from shardwriter.storage.abandon import RequestPool
from shardwriter.storage.store import Store
from shardwriter.storage.urls import StorageOptions, Url

_KEPT_ROWS = 1_000_000
_CONCURRENT_READS = 16
_STRETCH_BYTES, _STRETCH_ROWS = 32_000_000, 4096
_TEXT = "text"


@dataclass(frozen=True)
class Located:
    """For each row its id, and for each column a [tar, offset, size, crc32]. `Samples.path` names the tar."""

    ids: NDArray[Any]
    extents: dict[str, Ints]


def open(url: Url, *, storage_options: StorageOptions | None = None) -> "Samples":
    """A dataset to look at: `len`, iteration, `[id]`, `[row]` and `table()`. See docs/looking.md."""
    manifest = read_manifest(store := Store(url, storage_options))
    return Samples(store, manifest, list(manifest.columns))


class Samples:
    """Rows count from 0 in stored order. Only `columns` can be read."""

    def __init__(self, store: Store, manifest: Manifest, columns: Collection[str]) -> None:
        self._store, self._manifest, self._columns = store, manifest, columns
        self._fields = Fields(store, manifest)
        self._firsts = np.cumsum([0, *(shard.samples for shard in manifest.shards)])
        self._index = lru_cache(max(_KEPT_ROWS * len(manifest.shards) // manifest.samples, 1))(self._read_index)

    def __reduce__(self) -> tuple[Any, ...]:
        return Samples, (self._store, self._manifest, self._columns)

    def __repr__(self) -> str:
        hours, columns = self._manifest.seconds / 3600, ", ".join(self._columns)
        return f"<{self._store}: {len(self):,} samples, {hours:,.3f} hours, with {columns}>"

    def __len__(self) -> int:
        return self._manifest.samples

    def __contains__(self, id: object) -> bool:
        return isinstance(id, str) and self._find(id) is not None

    def __getitem__(self, key: int | str) -> Sample:
        """By its id, or by its row, which counts from the end if it is negative."""
        if not isinstance(key, str | int | np.integer):
            raise UsageError(f"A sample is chosen by its id or its row, not by {key!r}.")
        return self.get(key + len(self) if not isinstance(key, str) and -len(self) <= key < 0 else key)

    def get(self, key: int | str, columns: Collection[str] | None = None) -> Sample:
        """By its row or its id, with these columns or else all."""
        row = self.row_of(key) if isinstance(key, str) else int(key)
        kinds = self._kinds(self._columns if columns is None else columns)
        member = cache(lambda column: self.members([row], column)[0])
        return Sample(row, self.ids([row])[0], kinds, member, partial(self._labels_of, row))

    def __iter__(self) -> Iterator[Sample]:
        kinds = self._kinds(self._columns)
        rows = (row for table in by_shard(self._fields, "id") for row in table.to_pylist())
        with ReadAhead(self.members) as ahead:
            for stretch, following in pairwise(chain(self._stretches(), [range(0)])):
                ahead.move_to(stretch, following)
                for row, known in zip(stretch, rows, strict=False):
                    yield Sample(row, known["id"], kinds, partial(ahead.member, row), partial(Labels.of, known))

    def table(self, *fields: str) -> pa.Table:
        """A row for each sample, with these fields or else all but `text`, which has to be read from the tars."""
        usual = list(dict.fromkeys([*fact_fields({}), DURATION, *self._manifest.catalog]))
        refuse_unknown("field", fields, [*usual, _TEXT])
        names = list(dict.fromkeys(fields or usual))
        (table,) = self._fields.tables([name for name in names if name != _TEXT] or ["id"], [len(self)])
        if _TEXT in names:
            texts = (list(map(decode_text, self.members(rows, JSON))) for rows in self._stretches("tokens"))
            table = table.append_column(_TEXT, pa.chunked_array(texts, pa.string()))
        return table.select(names)

    def row_of(self, id: str) -> int:
        if (row := self._find(id)) is None:
            raise NotFoundError(f"{self._store} has no sample {id!r}. `shardwriter list` shows its ids.")
        return row

    def _find(self, id: str) -> int | None:
        rows = np.flatnonzero(self._id_hashes == hash(id) & 0xFFFF_FFFF).tolist()
        return next((row for row, found in zip(rows, self.ids(rows), strict=True) if found == id), None)

    @cached_property
    def _id_hashes(self) -> NDArray[np.uint32]:
        """A million of these are searched in a fraction of a millisecond, and take less room than the ids."""
        # Where it is cheap, all indexes are read now, since reading one takes many times as long as a look-up.
        for shard in range(len(self._manifest.shards)) if len(self) <= _KEPT_ROWS and not self._store.remote else ():
            with suppress(DatasetError):  # It fails the look-ups that need it.
                self._index(shard)
        ids = catalog_values(self._store, self._manifest, "id")
        return np.fromiter(map(hash, ids), np.int64, len(self)).astype(np.uint32)

    @cached_property
    def _labels(self) -> pa.Table:
        return next(self._fields.tables(label_fields(self._fields), [len(self)]))

    def _labels_of(self, row: int) -> Labels:
        return Labels.of(*self._labels.slice(row, 1).to_pylist())

    def _kinds(self, columns: Collection[str]) -> dict[str, str]:
        return {name: self._manifest.columns[name].kind for name in columns if name in self._manifest.columns}

    def _stretches(self, role: str | None = None) -> Iterator[range]:
        """All rows, in pieces that take a bounded part of their shard's files, or of the one with that `role`."""
        for first, shard in zip(self._firsts.tolist(), self._manifest.shards, strict=False):
            size = sum(file.size for own, file in shard.files.items() if role in (None, own))
            step = min(max(_STRETCH_BYTES * shard.samples // max(size, 1), 1), _STRETCH_ROWS)
            stop = first + shard.samples
            yield from (range(start, min(start + step, stop)) for start in range(first, stop, step))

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
