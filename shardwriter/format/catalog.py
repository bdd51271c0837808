"""The catalog: the index's facts again, a file for each field, so that planning reads only what it uses."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardwriter.format.index import METADATA_PREFIX, open_parquet, require_bounded, require_sound
from shardwriter.format.manifest import File, Manifest, describe_file
from shardwriter.storage.store import Store

Catalog = dict[str, list[File]]

_ROWS_PER_GROUP = 1 << 18


def is_catalogued(field: str) -> bool:
    """Whether a field of an added column's index is in the catalog too."""
    return field.startswith(METADATA_PREFIX) or field.endswith((".length", ".word_ends"))


def write_catalog(
    store: Store,
    tables: Iterable[pa.Table],
    scratch: Path,
    generation: int = 0,
    earlier: Manifest | None = None,
    first: int = 0,
) -> Catalog:
    """Write the fields of `tables`, which share a schema. A field that is null throughout is left out.

    With `earlier`, the tables' rows follow its own, and each side gets nulls for the fields that it lacks.
    The files are numbered from `first`.
    """
    writers: dict[str, pq.ParquetWriter] = {}
    filled: dict[str, pa.DataType] = {}
    rows = 0
    for table in _regroup(tables):
        rows += len(table)
        for number, field in enumerate(table.schema):
            if field.name not in writers:
                local = scratch / f"catalog-{number}"
                writers[field.name] = pq.ParquetWriter(local, pa.schema([field]), compression="zstd")
            writers[field.name].write_table(table.select([field.name]).combine_chunks())
            if table[field.name].null_count < len(table):
                filled[field.name] = field.type
    published: list[File] = []

    def publish(local: Path, name: str) -> File:
        # Metadata names are the user's text, so only their harmless characters reach a path.
        plain = re.sub(r"[^A-Za-z0-9_]", "_", name)[:40]
        path = f"catalog/{generation:06d}/{first + len(published):03d}-{plain}.parquet"
        published.append(describe_file(local, path))
        store.move_in(local, path)
        return published[-1]

    def nulls(name: str, kind: pa.DataType, count: int) -> File:
        pq.write_table(pa.table({name: pa.nulls(count, kind)}), scratch / "nulls", row_group_size=_ROWS_PER_GROUP)
        return publish(scratch / "nulls", name)

    catalog = {}
    for number, (name, writer) in enumerate(writers.items()):
        writer.close()
        if name in filled:
            catalog[name] = [publish(scratch / f"catalog-{number}", name)]
    if earlier is None:
        return catalog
    return {
        name: (earlier.catalog.get(name) or [nulls(name, filled[name], earlier.samples)])
        + (catalog.get(name) or [nulls(name, next(read_catalog(store, earlier, name)).type, rows)])
        for name in earlier.catalog | catalog
    }


def read_catalog(store: Store, manifest: Manifest, field: str) -> Iterator[pa.Array]:
    """A field's values for all samples in stored order, in pieces of bounded size."""
    files, left = manifest.catalog[field], manifest.samples
    for number, file in enumerate(files, 1):
        with open_parquet(store, file) as parquet:
            groups = range(parquet.num_row_groups)
            rows = sum(parquet.metadata.row_group(group).num_rows for group in groups)
            if parquet.schema_arrow.names != [field] or (number == len(files) and rows != left):
                raise ValueError(f"it doesn't hold the {field} of {left:,} samples")
            for group in groups:
                require_bounded(parquet, groups[group : group + 1], left)
                table = parquet.read_row_group(group, use_threads=False)
                require_sound(table)
                if len(table) != parquet.metadata.row_group(group).num_rows:
                    raise ValueError("it has fewer rows than it says")
                left -= len(table)
                yield table.column(0).combine_chunks()


def catalog_values(store: Store, manifest: Manifest, field: str) -> Iterator[Any]:
    """A field's value for each sample in turn, or None throughout if the catalog lacks it."""
    if field not in manifest.catalog:
        yield from (None for _ in range(manifest.samples))
        return
    for piece in read_catalog(store, manifest, field):
        for start in range(0, len(piece), 4096):
            yield from piece[start : start + 4096].to_pylist()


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
