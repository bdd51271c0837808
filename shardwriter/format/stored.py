"""Going through a dataset's samples in stored order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardwriter.format.index import extent_fields, read_index, tar_role
from shardwriter.format.manifest import Shard
from shardwriter.format.reader import MemberReader, Wanted, missing_file
from shardwriter.storage.store import Range, Store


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
    """A column's member for each of some samples, checked."""
    having = [sample for sample in samples if column in sample.places]
    places, tars = [sample.places[column] for sample in having], dict[str, int]()
    extents = np.array([(tars.setdefault(path, len(tars)), *rest) for path, *rest in places], np.int64).reshape(-1, 4)
    ids = [sample.facts["id"] for sample in having]
    wanted = Wanted.in_tars({n: (0, path) for path, n in tars.items()}, extents, ids, [column] * len(ids))
    found = iter(MemberReader([store]).read(wanted))
    return [next(found) if column in sample.places else None for sample in samples]


def read_stored_ranges(store: Store, ranges: Sequence[Range]) -> list[bytes]:
    """Bytes that need not be whole members, and so are not checked."""
    try:
        return store.read_ranges(ranges)
    except FileNotFoundError as error:
        raise missing_file(error.filename) from None
