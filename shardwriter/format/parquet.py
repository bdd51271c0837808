"""Opening a Parquet file that may be a stranger's: its checksum can be right and its content still wrong."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from shardwriter.common.limits import MAX_TABLE_BYTES
from shardwriter.errors import DatasetError, first_line
from shardwriter.format.manifest import File, read_file
from shardwriter.storage.store import Store


@contextmanager
def open_parquet(store: Store, file: File) -> Iterator[pq.ParquetFile]:
    """Whatever Arrow raises within, and any ValueError, becomes a DatasetError that names the file."""
    data = read_file(store, file)
    try:
        yield pq.ParquetFile(pa.BufferReader(data))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DatasetError(
            f"{store.describe(file.path)} is damaged: {first_line(error)}. Restore it, or pack again."
        ) from error


def require_bounded(parquet: pq.ParquetFile, groups: range, most_rows: int) -> None:
    described = [parquet.metadata.row_group(group) for group in groups]
    if sum(group.num_rows for group in described) > most_rows:
        raise ValueError(f"it has more than {most_rows:,} rows")
    # A run of equal values takes next to no room in the file, and 8 bytes each in memory.
    if sum(group.total_byte_size + 8 * group.num_rows * group.num_columns for group in described) > MAX_TABLE_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {MAX_TABLE_BYTES:,} bytes")
