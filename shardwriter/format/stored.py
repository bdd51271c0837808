"""Going through a dataset's samples in stored order."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardwriter.errors import DatasetError
from shardwriter.format.index import extent_fields, read_index, tar_role
from shardwriter.format.manifest import Shard
from shardwriter.storage.store import Range, Store

# Members that lie this close are fetched with one request.
_MAX_GAP = 64 * 1024


class Extent(NamedTuple):
    path: str
    offset: int
    size: int
    crc32: int


@dataclass(frozen=True)
class StoredSample:
    """A row of the index, and where its members lie. `places` lacks the columns that the sample lacks."""

    facts: dict[str, Any]
    places: dict[str, Extent]


def stored_samples(store: Store, shard: Shard, columns: Sequence[str]) -> Iterator[StoredSample]:
    facts = ["id", "key", "speaker", "language", "num_samples", "sample_rate", "audio.format", "audio.copied"]
    for batch in read_index(store, shard, columns, facts).to_batches(4096):
        for row in batch.to_pylist():
            places = {
                column: Extent(
                    shard.files[tar_role(shard, column, row["audio.copied"])].path,
                    *(row[field] for field in extent_fields(column)),
                )
                for column in columns
                if row[f"{column}.size"] is not None
            }
            yield StoredSample({name: row[name] for name in facts}, places)


def read_members(store: Store, samples: Sequence[StoredSample], column: str) -> list[bytes | None]:
    """A column's member for each of some samples of one shard, checked."""
    members: list[bytes | None] = [None] * len(samples)
    groups: list[list[tuple[int, Extent]]] = []
    for number, sample in enumerate(samples):
        if place := sample.places.get(column):
            last = groups[-1][-1][1] if groups else None
            if last and last.path == place.path and 0 <= place.offset - last.offset - last.size <= _MAX_GAP:
                groups[-1].append((number, place))
            else:
                groups.append([(number, place)])
    spans = [(group[0][1], group[-1][1]) for group in groups]
    ranges = [Range(first.path, first.offset, last.offset + last.size - first.offset) for first, last in spans]
    for group, span, data in zip(groups, ranges, read_stored_ranges(store, ranges), strict=True):
        for number, (path, offset, size, crc32) in group:
            members[number] = member = data[offset - span.offset : offset - span.offset + size]
            check_member(member, size, crc32, store.describe(path), column, samples[number].facts["id"])
    return members


def read_stored_ranges(store: Store, ranges: Sequence[Range]) -> list[bytes]:
    try:
        return store.read_ranges(ranges)
    except FileNotFoundError as error:
        raise DatasetError(f"{error.filename} is missing. Restore it, or pack again.") from None


def check_member(data: bytes, size: int, crc32: int, place: str, column: str, id: str) -> None:
    if len(data) != size or zlib.crc32(data) != crc32:
        fault = "is cut short" if len(data) != size else "fails its checksum"
        raise DatasetError(f"{place}: the {column} member of sample {id!r} {fault}. Restore that file.")
