"""The index: a Parquet file for each shard, and another for each column that was added to it later."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardwriter.common.limits import MAX_MEMBER_BYTES, MAX_TABLE_BYTES
from shardwriter.errors import DatasetError, first_line
from shardwriter.format.manifest import Column, File, Shard
from shardwriter.format.members import ALIGNMENT, AUDIO, CODES, JSON, PHONEMES
from shardwriter.format.tar import Extent
from shardwriter.storage.store import Store

METADATA_PREFIX = "metadata."
METADATA_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "str": pa.string()}
WORD_ENDS = pa.list_(pa.struct({"seconds": pa.float64(), "phonemes": pa.int32()}))
# Only in the index of a shard that `update` wrote again: true where a sample's JSON is no longer as it was packed.
CORRECTED = "corrected"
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
_NAMES = {"key": pa.string(), "audio.format": pa.string(), "audio.copied": pa.bool_(), "origin": pa.int64()}
_BY_ENDING = dict.fromkeys(("length", *Extent._fields), pa.int64()) | {"word_ends": WORD_ENDS}
_NEVER_NULL = ("id", "key", "language", "run_start", "order")
_MOST_ROWS = 1 << 31


def extent_fields(column: str) -> list[str]:
    return [f"{column}.{part}" for part in Extent._fields]


def fact_fields(metadata_types: Mapping[str, str]) -> dict[str, pa.DataType]:
    """The fields that describe a sample, as opposed to saying where its bytes are."""
    return _FACTS | {METADATA_PREFIX + name: METADATA_TYPES[kind] for name, kind in sorted(metadata_types.items())}


def index_schema(metadata_types: Mapping[str, str]) -> pa.Schema:
    extents = {field: pa.int64() for column in BASE_COLUMNS for field in extent_fields(column)}
    return pa.schema(fact_fields(metadata_types) | _NAMES | extents)


def sample_seconds(index: pa.Table, columns: Mapping[str, Column]) -> pa.ChunkedArray:
    """By its audio, or else by its codes."""
    codec = columns[CODES].codec if CODES in columns else None
    seconds = pc.divide(index["num_samples"].cast(pa.float64()), index["sample_rate"])
    return pc.coalesce(seconds, pc.divide(index[f"{CODES}.length"], float(codec.frame_rate))) if codec else seconds


def require_sound(table: pa.Table) -> None:
    """Raises ValueError for a field that is not as the format says."""
    table.validate(full=True)
    if len(set(table.column_names)) < table.num_columns:
        raise ValueError("it has a field twice")
    for name, values in zip(table.column_names, table.columns, strict=True):
        if name.startswith(METADATA_PREFIX):
            kinds = list(METADATA_TYPES.values())
        else:
            kinds = [_FACTS.get(name, _NAMES.get(name, _BY_ENDING.get(name.rpartition(".")[2], values.type)))]
        if values.type not in kinds or (values.null_count and name in _NEVER_NULL):
            raise ValueError(f"its field {name} has the wrong type, or nulls")


def write_index(rows: Sequence[Mapping[str, Any]], schema: pa.Schema, path: Path) -> None:
    table = pa.Table.from_pylist(rows, schema)
    pq.write_table(table, path, compression="zstd", write_statistics=False, store_schema=False)


def as_read(row: Mapping[str, Any], schema: pa.Schema) -> dict[str, Any]:
    """A new row's fields as an index would give them back. Arrow takes structs as tuples or as dicts, but no mix."""
    return {name: pa.scalar(value, schema.field(name).type).as_py() for name, value in row.items()}


@contextmanager
def open_parquet(store: Store, file: File) -> Iterator[pq.ParquetFile]:
    """It may be a stranger's, with the right checksum and the wrong content.

    Whatever Arrow raises within, and any ValueError, becomes a DatasetError that names the file.
    """
    try:
        data = store.read(file.path)
    except FileNotFoundError:
        raise _unusable(store, file, "is missing") from None
    if hashlib.sha256(data).hexdigest() != file.sha256:
        raise _unusable(store, file, "fails its checksum")
    try:
        yield pq.ParquetFile(pa.BufferReader(data))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise _unusable(store, file, f"is damaged: {first_line(error)}") from error


def require_bounded(parquet: pq.ParquetFile, groups: range, most_rows: int) -> None:
    described = [parquet.metadata.row_group(group) for group in groups]
    if sum(group.num_rows for group in described) > most_rows:
        raise ValueError(f"it has more than {most_rows:,} rows")
    # A run of equal values takes next to no room in the file, and 8 bytes each in memory.
    if sum(group.total_byte_size + 8 * group.num_rows * group.num_columns for group in described) > MAX_TABLE_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {MAX_TABLE_BYTES:,} bytes")


def read_parquet(store: Store, file: File, fields: Sequence[str] | None = None) -> pa.Table:
    with open_parquet(store, file) as parquet:
        require_bounded(parquet, range(parquet.num_row_groups), _MOST_ROWS)
        # One thread, since Arrow's pool would compete with the loader's workers.
        table = parquet.read(fields, use_threads=False)
        if lacking := set(fields or ()) - set(table.column_names):
            raise ValueError(f"it lacks the field {min(lacking)}")
        require_sound(table)
    return table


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
    table = _read_rows(store, shard, "index", None if facts is None else [*facts, *base])
    fields = dict(zip(table.column_names, table.columns, strict=True))
    for column in columns:
        if (role := added_roles(column)[1]) in shard.files:
            added = _read_rows(store, shard, role, extent_fields(column))
            fields |= zip(added.column_names, added.columns, strict=True)
        elif column not in BASE_COLUMNS:
            fields |= dict.fromkeys(extent_fields(column), pa.nulls(len(table), pa.int64()))
    if "audio.copied" in fields and "copies" not in shard.files and pc.any(fields["audio.copied"]).as_py():
        raise _unusable(store, shard.files["index"], "is damaged: it names copied audio, and the shard has none")
    return pa.table(fields)


def _read_rows(store: Store, shard: Shard, role: str, fields: Sequence[str] | None) -> pa.Table:
    table = read_parquet(store, file := shard.files[role], fields)
    if len(table) != shard.samples:
        raise _unusable(store, file, f"is damaged: it has {len(table):,} rows for {shard.samples:,} samples")
    largest = max(other.size for other in shard.files.values())
    for column in BASE_COLUMNS if role == "index" else [role.partition("/")[2]]:
        names = extent_fields(column)
        if fields is not None and names[0] not in fields:
            continue
        if not set(names) <= set(table.column_names):
            raise _unusable(store, file, f"is damaged: it lacks the fields of {column}")
        for name, most in zip(names, (largest, min(largest, MAX_MEMBER_BYTES), 2**32), strict=True):
            span = pc.min_max(table[name]).as_py()
            same_gaps = table[name].is_null().equals(table[names[0]].is_null())
            if not (same_gaps and 0 <= (span["min"] or 0) <= (span["max"] or 0) <= most):
                fault = f"is damaged: its field {name} has gaps, or leaves the limits of 0 and {most:,}"
                raise _unusable(store, file, fault)
    return table


def _unusable(store: Store, file: File, fault: str) -> DatasetError:
    return DatasetError(f"{store.describe(file.path)} {fault}. Restore it, or pack again.")
