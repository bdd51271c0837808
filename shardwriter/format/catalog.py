"""The catalog: the index's facts again, a file for each field, so that planning reads only what it uses."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from shardwriter.format.manifest import File, Manifest, publish_file, read_file
from shardwriter.storage.store import Store

_ROWS_PER_GROUP = 1 << 18


def write_catalog(store: Store, tables: Iterable[pa.Table], scratch: Path) -> dict[str, list[File]]:
    """Write the fields of `tables`, which share a schema. A field that is null throughout is left out."""
    writers: dict[str, pq.ParquetWriter] = {}
    filled: set[str] = set()
    for table in _regroup(tables):
        for number, field in enumerate(table.schema):
            if field.name not in writers:
                local = scratch / f"catalog-{number}"
                writers[field.name] = pq.ParquetWriter(local, pa.schema([field]), compression="zstd")
            writers[field.name].write_table(table.select([field.name]).combine_chunks())
            if table[field.name].null_count < len(table):
                filled.add(field.name)
    catalog = {}
    for number, (name, writer) in enumerate(writers.items()):
        writer.close()
        if name in filled:
            # Metadata names are the user's text, so only their harmless characters reach a path.
            path = f"catalog/000000/{number:03d}-{re.sub(r'[^A-Za-z0-9_]', '_', name)[:40]}.parquet"
            catalog[name] = [publish_file(store, scratch / f"catalog-{number}", path)]
    return catalog


def read_catalog(store: Store, manifest: Manifest, field: str) -> Iterator[pa.Array]:
    """A field's values for all samples in stored order, in pieces of bounded size."""
    for file in manifest.catalog[field]:
        parquet = pq.ParquetFile(pa.BufferReader(read_file(store, file)))
        for group in range(parquet.num_row_groups):
            yield parquet.read_row_group(group, use_threads=False).column(0).combine_chunks()


def _regroup(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    rows = 0
    for table in tables:
        held.append(table)
        rows += len(table)
        if rows >= _ROWS_PER_GROUP:
            yield pa.concat_tables(held)
            held, rows = [], 0
    if held:
        yield pa.concat_tables(held)
