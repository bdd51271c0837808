"""A dataset's samples as rows of Parquet. The audio keeps its bytes."""

import json
from collections.abc import Iterator
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardwriter.common.signals import raise_if_stopped
from shardwriter.errors import DatasetError
from shardwriter.format.forms import FORMS
from shardwriter.format.index import METADATA_PREFIX
from shardwriter.format.labels import Labels
from shardwriter.format.manifest import Column, Shard
from shardwriter.format.members import (
    ALIGNMENT,
    AUDIO,
    CODES,
    FEATURE,
    JSON,
    PHONEMES,
    VECTOR,
    codes_dtype,
    decode_array,
    decode_record,
)
from shardwriter.format.stored import StoredSample, read_members, stored_samples, with_members
from shardwriter.format.where import Fields, Mask
from shardwriter.jobs.execution.scratch import scratch_folder
from shardwriter.storage.abandon import stop_if_abandoned
from shardwriter.storage.store import Store

_FACTS = {
    "text": pa.string(),
    "speaker": pa.string(),
    "language": pa.string(),
    "split": pa.string(),
    "duration": pa.float64(),
    "sample_rate": pa.int64(),
    "recording": pa.string(),
    "position": pa.int64(),
    "start": pa.float64(),
    "metadata": pa.string(),
}
_TIER = pa.list_(pa.struct({"start": pa.float64(), "end": pa.float64(), "label": pa.string()}))
_TYPES = {
    AUDIO: pa.struct({"bytes": pa.binary(), "path": pa.string()}),
    PHONEMES: pa.list_(pa.string()),
    ALIGNMENT: pa.struct({"words": _TIER, "phones": _TIER}),
}
_ARRAYS = (CODES, FEATURE, VECTOR)
# The hub's viewer reads a whole row group to show one row.
_GROUP_BYTES, _GROUP_ROWS = 16_000_000, 1000


class Piece(NamedTuple):
    """The `chosen` samples of a shard, with their `labels`."""

    shard: Shard
    chosen: Mask
    labels: pa.Table


class ParquetFile(NamedTuple):
    path: str
    pieces: list[Piece]


class ParquetRows:
    """`columns` and `metadata` give the file's name for each column of the dataset, and for each field of metadata."""

    def __init__(self, fields: Fields) -> None:
        self._store, manifest = fields.store, fields.manifest
        self._kinds = {name: column.kind for name, column in manifest.columns.items() if name != JSON}
        types = {"id": pa.string(), **({AUDIO: _TYPES[AUDIO]} if AUDIO in self._kinds else {}), **_FACTS}

        def add(name: str, prefix: str, kind: pa.DataType) -> str:
            while name in types or name == AUDIO:
                name = prefix + name
            types[name] = kind
            return name

        self.columns = {
            name: name if name == AUDIO else add(name, "column_", _type_of(fields, name, manifest.columns[name]))
            for name in self._kinds
        }
        self.metadata = {
            (name := field.removeprefix(METADATA_PREFIX)): add(name, "metadata_", _catalog_type(fields, field))
            for field in manifest.catalog
            if field.startswith(METADATA_PREFIX)
        }
        # `datasets` infers the features that aren't named here, and their names have changed between its versions.
        features = {AUDIO: {"_type": "Audio"}} if AUDIO in types else {}
        self.schema = pa.schema(types, {"huggingface": json.dumps({"info": {"features": features}})})

    def write(self, out: Store, file: ParquetFile) -> int:
        """Gives its number of rows."""
        with scratch_folder() as scratch:
            with pq.ParquetWriter(scratch / "rows", self.schema, compression="zstd", write_page_index=True) as writer:
                for piece in file.pieces:
                    for table in self._groups(piece):
                        raise_if_stopped()
                        stop_if_abandoned()
                        writer.write_table(table)
            out.move_in(scratch / "rows", file.path)
        return sum(len(piece.labels) for piece in file.pieces)

    def _groups(self, piece: Piece) -> Iterator[pa.Table]:
        columns = [JSON, *self._kinds]
        samples = list(compress(stored_samples(self._store, piece.shard, columns), piece.chosen))
        size = sum(place.size for sample in samples for place in sample.places.values())
        count = min(max(_GROUP_BYTES * len(samples) // size, 1), _GROUP_ROWS)
        found = zip(with_members(self._store, samples, columns, count), piece.labels.to_pylist(), strict=True)
        while group := list(islice(found, count)):
            rows = [self._row(sample, Labels.of(known), *members) for (sample, members), known in group]
            yield pa.Table.from_pylist(rows, self.schema)

    def _row(self, sample: StoredSample, labels: Labels, facts: bytes | None, *members: bytes | None) -> dict[str, Any]:
        record = decode_record(facts)
        row = {name: sample.facts[name] for name in ("id", "speaker", "language", "sample_rate")}
        row |= {name: getattr(record, name) for name in ("text", "recording", "position", "start")}
        row |= {"split": labels.split, "duration": labels.duration}
        row["metadata"] = json.dumps(labels.over(record.metadata), ensure_ascii=False)
        row |= {self.metadata[name]: value for name, value in labels.metadata.items()}
        for name, member in zip(self._kinds, members, strict=True):
            if member is not None:
                row[self.columns[name]] = self._value(name, member, sample)
        return row

    def _value(self, name: str, member: bytes, sample: StoredSample) -> Any:
        if (kind := self._kinds[name]) == AUDIO:
            return {"bytes": member, "path": f"{sample.facts['key']}.{sample.facts['audio.format']}"}
        if kind == ALIGNMENT:
            return vars(FORMS[kind].decode(member))
        if kind not in _ARRAYS:
            return FORMS[kind].decode(member) if kind in _TYPES else member
        values = decode_array(member)
        if (values.ndim == 2) != pa.types.is_list(self.schema.field(self.columns[name]).type.value_type):
            raise DatasetError(
                f"The {name} of {sample.facts['id']!r} has other dimensions than the first in {self._store}, so no one "
                f"column can hold both. Export a copy that was packed with --column {name}=."
            )
        return list(values) if values.ndim == 2 else values


def _type_of(fields: Fields, name: str, column: Column) -> pa.DataType:
    """A user's own kind stays bytes. Only a feature's members show whether it has channels."""
    if column.codec:
        return pa.list_(pa.list_(pa.from_numpy_dtype(codes_dtype(column.codec.codebook_size))))
    if column.kind not in _ARRAYS:
        return _TYPES.get(column.kind, pa.binary())
    samples = (one for shard in fields.manifest.shards for one in stored_samples(fields.store, shard, [name]))
    firsts = read_members(fields.store, list(islice((one for one in samples if one.places), 1)), name)
    frames = pa.list_(pa.float32())
    return pa.list_(frames) if any(np.ndim(decode_array(one or b"")) == 2 for one in firsts) else frames


def _catalog_type(fields: Fields, field: str) -> pa.DataType:
    kinds = {piece.type for piece in fields.pieces(field)}
    return kinds.pop() if len(kinds) == 1 else pa.float64()
