"""The index: a Parquet file for each shard, with a row for each sample."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from shardwriter.format.manifest import File, read_file
from shardwriter.format.members import AUDIO, CODES, JSON, PHONEMES
from shardwriter.format.tar import Extent
from shardwriter.storage.store import Store

METADATA_PREFIX = "metadata."
METADATA_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "str": pa.string()}

_FACTS = {
    "id": pa.string(),
    "speaker": pa.string(),
    "run_start": pa.bool_(),
    "recording": pa.string(),
    "position": pa.int64(),
    "start": pa.float64(),
    "split": pa.string(),
    "language": pa.string(),
    "num_samples": pa.int64(),
    "sample_rate": pa.int64(),
    f"{PHONEMES}.length": pa.int64(),
    f"{CODES}.length": pa.int64(),
    "neighbors": pa.list_(pa.struct({"id": pa.string(), "distance": pa.float64()})),
}


def extent_fields(column: str) -> list[str]:
    return [f"{column}.{part}" for part in Extent._fields]


def fact_fields(metadata_types: Mapping[str, str]) -> dict[str, pa.DataType]:
    """The fields that describe a sample, as opposed to saying where its bytes are."""
    return _FACTS | {METADATA_PREFIX + name: METADATA_TYPES[kind] for name, kind in sorted(metadata_types.items())}


def index_schema(metadata_types: Mapping[str, str]) -> pa.Schema:
    extents = {field: pa.int64() for column in (JSON, AUDIO, PHONEMES, CODES) for field in extent_fields(column)}
    return pa.schema(fact_fields(metadata_types) | {"key": pa.string(), "audio.format": pa.string()} | extents)


def read_parquet(store: Store, file: File, fields: Sequence[str] | None = None) -> pa.Table:
    # One thread, since Arrow's pool would compete with the loader's workers.
    return pq.ParquetFile(pa.BufferReader(read_file(store, file))).read(fields, use_threads=False)
