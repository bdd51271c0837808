"""The index: a Parquet file for each shard, and another for each column that was added to it later."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardwriter.format.manifest import File, Shard, read_file
from shardwriter.format.members import ALIGNMENT, AUDIO, CODES, JSON, PHONEMES
from shardwriter.format.tar import Extent
from shardwriter.storage.store import Store

METADATA_PREFIX = "metadata."
METADATA_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "str": pa.string()}
WORD_ENDS = pa.list_(pa.struct({"seconds": pa.float64(), "phonemes": pa.int32()}))
BASE_COLUMNS = (JSON, AUDIO, PHONEMES, CODES, ALIGNMENT)

_FACTS = {
    "id": pa.string(),
    "speaker": pa.string(),
    "run_start": pa.bool_(),
    "order": pa.int64(),
    "recording": pa.string(),
    "position": pa.int64(),
    "start": pa.float64(),
    "split": pa.string(),
    "language": pa.string(),
    "num_samples": pa.int64(),
    "sample_rate": pa.int64(),
    f"{PHONEMES}.length": pa.int64(),
    f"{PHONEMES}.word_ends": WORD_ENDS,
    f"{CODES}.length": pa.int64(),
    "neighbors": pa.list_(pa.struct({"id": pa.string(), "distance": pa.float64()})),
}


def extent_fields(column: str) -> list[str]:
    return [f"{column}.{part}" for part in Extent._fields]


def fact_fields(metadata_types: Mapping[str, str]) -> dict[str, pa.DataType]:
    """The fields that describe a sample, as opposed to saying where its bytes are."""
    return _FACTS | {METADATA_PREFIX + name: METADATA_TYPES[kind] for name, kind in sorted(metadata_types.items())}


def index_schema(metadata_types: Mapping[str, str]) -> pa.Schema:
    extents = {field: pa.int64() for column in BASE_COLUMNS for field in extent_fields(column)}
    names = {"key": pa.string(), "audio.format": pa.string(), "audio.copied": pa.bool_()}
    return pa.schema(fact_fields(metadata_types) | names | extents)


def write_index(rows: Sequence[Mapping[str, Any]], schema: pa.Schema, path: Path) -> None:
    table = pa.Table.from_pylist(rows, schema)
    pq.write_table(table, path, compression="zstd", write_statistics=False, store_schema=False)


def read_parquet(store: Store, file: File, fields: Sequence[str] | None = None) -> pa.Table:
    # One thread, since Arrow's pool would compete with the loader's workers.
    return pq.ParquetFile(pa.BufferReader(read_file(store, file))).read(fields, use_threads=False)


def added_roles(column: str) -> tuple[str, str]:
    """The roles, among a shard's files, of an added column's tar and index."""
    return f"tar/{column}", f"index/{column}"


def tar_role(shard: Shard, column: str, copied: bool = False) -> str:
    """Which of the shard's files holds a column. `copied` is the row's `audio.copied`."""
    if column == AUDIO:
        return "copies" if copied else "main"
    return added_roles(column)[0] if added_roles(column)[0] in shard.files else "tokens"


def read_index(store: Store, shard: Shard, columns: Iterable[str], facts: Sequence[str] | None = None) -> pa.Table:
    """A shard's `facts`, or all of them, and the extents of `columns`, which are null where a sample lacks one."""
    columns = list(columns)
    base = [field for column in columns if column in BASE_COLUMNS for field in extent_fields(column)]
    table = read_parquet(store, shard.files["index"], None if facts is None else [*facts, *base])
    fields = dict(zip(table.column_names, table.columns, strict=True))
    for column in columns:
        if (role := added_roles(column)[1]) in shard.files:
            added = read_parquet(store, shard.files[role], extent_fields(column))
            fields |= zip(added.column_names, added.columns, strict=True)
        elif column not in BASE_COLUMNS:
            fields |= dict.fromkeys(extent_fields(column), pa.nulls(len(table), pa.int64()))
    return pa.table(fields)
