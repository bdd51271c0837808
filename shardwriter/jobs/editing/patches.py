"""New values for some rows of a catalog's field, and the field with them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.format.catalog import read_catalog
from shardwriter.format.manifest import Manifest
from shardwriter.jobs.splits.membership import Rows
from shardwriter.storage.store import Store

NO_ROW = -1


class Patch(NamedTuple):
    """`rows` ascend."""

    rows: Rows
    values: pa.Array

    def encode(self) -> bytes:
        table, sink = pa.table({"row": self.rows, "value": self.values}), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue())

    @classmethod
    def decode(cls, data: bytes) -> "Patch":
        table = pa.ipc.open_stream(data).read_all()
        return cls(table["row"].to_numpy(), table["value"].combine_chunks())

    @classmethod
    def joined(cls, patches: Sequence["Patch"]) -> "Patch":
        return cls(np.concatenate([one.rows for one in patches]), pa.concat_arrays([one.values for one in patches]))


def whole_field(store: Store, manifest: Manifest, field: str, kind: pa.DataType | None = None) -> pa.ChunkedArray:
    """Nulls of that `kind`, or of text, if the catalog lacks it. Integers become floats if any values are floats."""
    if field not in manifest.catalog:
        return pa.chunked_array([pa.nulls(manifest.samples, kind or pa.string())])
    pieces = list(read_catalog(store, manifest, field))
    has_floats = pa.float64() in (kind, *(piece.type for piece in pieces))
    return pa.chunked_array([piece.cast(pa.float64(), safe=False) for piece in pieces] if has_floats else pieces)


def _with_rows(values: pa.ChunkedArray, rows: Rows) -> Iterator[tuple[pa.Array, slice, Rows]]:
    """Each chunk, with which of the rows lie in it, and where. Arrow's own `take` would join all text into one."""
    first = 0
    for chunk in values.chunks:
        own = slice(*np.searchsorted(rows, [first, first + len(chunk)]))
        yield chunk, own, rows[own] - first
        first += len(chunk)


def taken(values: pa.ChunkedArray, rows: Rows) -> pa.ChunkedArray:
    return pa.chunked_array([chunk.take(places) for chunk, _, places in _with_rows(values, rows)], values.type)


def patched(values: pa.ChunkedArray, *patches: Patch) -> pa.ChunkedArray:
    for patch in patches:
        new, chunks = patch.values.cast(values.type, safe=False), []
        for chunk, own, places in _with_rows(values, patch.rows):
            order = np.arange(len(chunk))
            order[places] = len(chunk) + np.arange(len(places))
            chunks.append(pa.concat_arrays([chunk, new[own]]).take(order))
        values = pa.chunked_array(chunks, values.type)
    return values


def rows_of(stored_ids: pa.ChunkedArray, ids: Sequence[str]) -> Rows:
    """For distinct ids, with NO_ROW for one that isn't stored."""
    places = pc.index_in(stored_ids, pa.array(ids, pa.large_string())).fill_null(NO_ROW).to_numpy()
    rows, found = np.full(len(ids), NO_ROW), np.flatnonzero(places != NO_ROW)
    rows[places[found]] = found
    return rows


def first_rows(manifest: Manifest) -> Rows:
    """Of each shard, and then the number of rows."""
    return np.cumsum([0, *(shard.samples for shard in manifest.shards)])
