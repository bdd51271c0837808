"""What was removed from a dataset. Only digests are kept, by which an append knows it again."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from shardwriter.format.index import read_parquet, write_index
from shardwriter.format.manifest import Manifest
from shardwriter.storage.store import Store

_DIGEST_BYTES = 16
_SCHEMA = pa.schema({"digest": pa.binary(), "tar": pa.string(), "offset": pa.int64(), "size": pa.int64()})


class Remnant(NamedTuple):
    """A removed sample in an adopted tar, with the place of its audio unless the dataset had a copy of that."""

    tar: str
    offset: int | None
    size: int | None


def digest_of(field: str, name: str) -> bytes:
    """`field` is "id", "speaker", or "namesake" for the name that a speaker shared until it was told apart."""
    return hashlib.sha256(f"{field}:{name}".encode(errors="backslashreplace")).digest()[:_DIGEST_BYTES]


def write_removed(samples: Iterable[tuple[str, Remnant | None]], digests: Iterable[bytes], path: Path) -> None:
    """`samples` are by their ids. `digests` are any others."""
    rows = [{"digest": digest_of("id", id)} | (remnant._asdict() if remnant else {}) for id, remnant in samples]
    write_index(rows + [{"digest": digest} for digest in digests], _SCHEMA, path)


class Removed:
    def __init__(self, store: Store, manifest: Manifest | None) -> None:
        tables = (read_parquet(store, file, ["digest"]) for file in (manifest.removed_files if manifest else ()))
        self.digests = {digest for table in tables for digest in table["digest"].to_pylist()}

    def has(self, field: str, name: str | None) -> bool:
        return bool(self.digests) and name is not None and digest_of(field, name) in self.digests


def remnants(store: Store, manifest: Manifest) -> list[Remnant]:
    tables = (read_parquet(store, file, Remnant._fields) for file in manifest.removed_files)
    return [Remnant(**row) for table in tables for row in table.filter(table["tar"].is_valid()).to_pylist()]
