"""Going through a dataset's samples in stored order."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from shardwriter.errors import DatasetError
from shardwriter.format.index import extent_fields, read_index, tar_role
from shardwriter.format.manifest import File, Shard
from shardwriter.format.reader import MemberReader, Members, Wanted, missing_file
from shardwriter.storage.store import Range, Store


class Place(NamedTuple):
    path: str
    offset: int
    size: int
    crc32: int


class StoredSample(NamedTuple):
    """A row of the index, and where its members lie. `places` lacks the columns that the sample lacks."""

    facts: dict[str, Any]
    places: dict[str, Place]


def stored_samples(store: Store, shard: Shard, columns: Sequence[str]) -> Iterator[StoredSample]:
    facts = ["id", "key", "speaker", "language", "num_samples", "sample_rate", "audio.format", "audio.copied"]
    for batch in read_index(store, shard, columns, facts).to_batches(4096):
        samples = [StoredSample(row, {}) for row in batch.select(facts).to_pylist()]
        for column in columns:
            tar = shard.files[tar_role(shard, column)]
            copies = shard.files.get(tar_role(shard, column, copied=True), tar)
            for sample, *extent in zip(samples, *batch.select(extent_fields(column)).to_pydict().values(), strict=True):
                if extent[0] is not None:
                    sample.places[column] = Place((copies if sample.facts["audio.copied"] else tar).path, *extent)
        yield from samples


def with_members(
    store: Store, samples: Iterable[StoredSample], columns: Sequence[str], per_read: int = 1024
) -> Iterator[tuple[StoredSample, list[bytes | None]]]:
    """Each sample with its member of each of the columns."""
    waiting = iter(samples)
    while some := list(islice(waiting, per_read)):
        found = [read_members(store, some, column) for column in columns]
        yield from ((sample, members) for sample, *members in zip(some, *found, strict=True))


def read_members(store: Store, samples: Sequence[StoredSample], column: str) -> list[bytes | None]:
    """A column's member for each of some samples, checked."""
    if not (having := [sample for sample in samples if column in sample.places]):
        return [None] * len(samples)
    places, ids = [sample.places[column] for sample in having], [sample.facts["id"] for sample in having]
    found = iter(read_places(store, places, ids, [column] * len(ids)))
    return [next(found) if column in sample.places else None for sample in samples]


def read_places(store: Store, places: Sequence[Place], ids: Sequence[str], columns: Sequence[str]) -> Members:
    """`ids` and `columns` name each member, for an error."""
    tars: dict[str, int] = {}
    extents = np.array([(tars.setdefault(path, len(tars)), *rest) for path, *rest in places], np.int64)
    return MemberReader([store]).read(Wanted.in_tars({n: (0, path) for path, n in tars.items()}, extents, ids, columns))


def read_stored_ranges(store: Store, ranges: Sequence[Range]) -> list[bytes]:
    """Bytes that need not be whole members, and so are not checked."""
    try:
        return store.read_ranges(ranges)
    except FileNotFoundError as error:
        raise missing_file(error.filename) from None


def member_suffix(store: Store, tar: File, column: str) -> str:
    """The ending of an added column's members, from the first in its tar. So the column's kind needn't be known."""
    (name,) = read_stored_ranges(store, [Range(tar.path, 0, 100)])
    if not (suffix := re.search(rb"\.([a-z0-9]{1,10})\0", name)):
        raise DatasetError(f"{store.describe(tar.path)} doesn't begin with a member of {column}. Restore it.")
    return suffix[1].decode()
