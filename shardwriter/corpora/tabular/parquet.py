"""Records from Parquet, with audio by path or embedded as Hugging Face does it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from shardwriter.corpora.tabular.json_rows import Rows
from shardwriter.corpora.tree.source import CorpusSource
from shardwriter.errors import CorpusError, first_line
from shardwriter.storage.urls import redact


@contextmanager
def _open(source: CorpusSource, path: str) -> Iterator[Any]:
    with source.files.open(path) as file:
        try:
            yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        except pa.ArrowException as error:
            raise CorpusError(f"{redact(path)} is not whole Parquet: {first_line(error)}. Fetch it again.") from error


def parquet_columns(source: CorpusSource, path: str) -> tuple[list[str], list[str]]:
    """All the columns' names, and those of the columns that hold files."""
    with _open(source, path) as table:
        schema = table.schema_arrow
    return schema.names, [column.name for column in schema if _holds_bytes(column.type)]


def parquet_rows(source: CorpusSource, path: str, columns: list[str] | None = None) -> Rows:
    """Rows are numbered from 1."""
    with _open(source, path) as table:
        schema, number = table.schema_arrow, 0
        heavy = columns is None and any(_holds_bytes(column.type) for column in schema)
        foreign = [column.name for column in schema if not (_is_plain(column.type) or _holds_bytes(column.type))]
        for batch in table.iter_batches(32 if heavy else 4096, columns=columns, use_threads=False):
            coarse = pa.schema([column.with_type(_in_microseconds(column.type)) for column in batch.schema])
            if coarse != batch.schema:
                source.note("times in nanoseconds are kept to the microsecond")
                batch = batch.cast(coarse, safe=False)
            for record in batch.to_pylist():
                number += 1
                as_json = {name: msgspec.to_builtins(record[name], enc_hook=str) for name in foreign if name in record}
                yield number, record | as_json


def parquet_paths(source: CorpusSource, path: str, column: str) -> Rows:
    """Only the paths in a column of audio, and none of its bytes."""
    with _open(source, path) as table:
        kind = table.schema_arrow.field(column).type if column in table.schema_arrow.names else pa.binary()
    if pa.types.is_struct(kind) and kind.get_field_index("path") >= 0:
        yield from parquet_rows(source, path, [f"{column}.path"])
    elif not _holds_bytes(kind):
        yield from parquet_rows(source, path, [column])


def _in_microseconds(kind: Any) -> Any:
    """Python's times hold no nanoseconds."""
    if getattr(kind, "unit", None) == "ns":
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz)
        return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
    fields = [kind.field(at) for at in range(kind.num_fields)]
    coarse = [field.with_type(_in_microseconds(field.type)) for field in fields]
    if coarse == fields:
        return kind
    if pa.types.is_map(kind):
        return pa.map_(*coarse[0].type)
    return pa.struct(coarse) if pa.types.is_struct(kind) else pa.large_list(coarse[0])


def _is_plain(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))
