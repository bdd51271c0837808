"""Making a column for the shards that lack it. No earlier file is changed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from shardwriter.common.limits import MAX_MEMBER_BYTES
from shardwriter.format import members
from shardwriter.format.catalog import Catalog, catalog_values, write_catalog
from shardwriter.format.index import WORD_ENDS, added_roles, extent_fields, read_index, read_parquet, write_index
from shardwriter.format.manifest import Column, Manifest, Shard
from shardwriter.format.members import ALIGNMENT, PHONEMES
from shardwriter.format.stored import StoredSample, read_members, stored_samples
from shardwriter.format.tar import TarWriter
from shardwriter.jobs.columns.makers import Made, Maker
from shardwriter.jobs.columns.voiced import PITCH, VOICED, Voiced
from shardwriter.jobs.transaction.next_manifest import next_generation
from shardwriter.jobs.transaction.records import Receipt, for_each
from shardwriter.jobs.transaction.workspace import LocalFiles
from shardwriter.storage.store import Store


class _Task(NamedTuple):
    sample: StoredSample
    shard: int

    @property
    def size(self) -> int:
        return sum(place.size for place in self.sample.places.values())


def lacking_shards(store: Store, manifest: Manifest, name: str) -> list[int]:
    """By their places in the manifest."""
    if name not in manifest.columns:
        return list(range(len(manifest.shards)))

    def lacks(shard: Shard) -> bool:
        gaps: int = read_index(store, shard, [name], ["key"])[f"{name}.size"].null_count
        # An aligner may yet give what it missed. Any other gap would only come again.
        return gaps == shard.samples or (gaps > 0 and manifest.columns[name].kind == ALIGNMENT)

    return [number for number, lacking in enumerate(for_each(store, lacks, manifest.shards)) if lacking]


def column_facts(manifest: Manifest, name: str, column: Column) -> dict[str, pa.DataType]:
    """The fields of the column's index, apart from its extents."""
    phonemes = [other for other, stored in (manifest.columns | {name: column}).items() if stored.kind == PHONEMES]
    facts = {f"{name}.length": pa.int64()} | {f"{other}.word_ends": WORD_ENDS for other in phonemes}
    return facts | ({f"{name}.voiced": VOICED} if column.feature == PITCH else {})


@dataclass(frozen=True)
class ColumnInputs:
    store: Store
    manifest: Manifest
    reads: tuple[str, ...]

    def count(self, shard: int) -> int:
        return self.manifest.shards[shard].samples

    def stamp(self, shard: int) -> str:
        return ""  # A dataset's files never change.

    def tasks(self, shard: int) -> Iterator[_Task]:
        return _tasks(self.store, *self.parcel(shard))

    def tasks_named(self, shard: int, ids: Iterable[str]) -> Iterator[_Task]:
        wanted = set(ids)
        return (task for task in self.tasks(shard) if task.sample.facts["id"] in wanted)

    def parcel(self, shard: int) -> tuple[int, Shard, tuple[str, ...]]:
        return shard, self.manifest.shards[shard], self.reads


def _tasks(store: Store, number: int, shard: Shard, reads: tuple[str, ...]) -> Iterator[_Task]:
    return (_Task(sample, number) for sample in stored_samples(store, shard, reads))


@dataclass(frozen=True)
class ColumnWork:
    """`renewed` are the shards that have files of the column already, so that the new ones need other names."""

    store: Store
    maker: Maker
    name: str
    column: Column
    facts: dict[str, pa.DataType]
    renewed: frozenset[int]
    generation: int

    @classmethod
    def of(cls, store: Store, manifest: Manifest, maker: Maker, name: str, column: Column) -> "ColumnWork":
        renewed = frozenset(n for n, shard in enumerate(manifest.shards) if added_roles(name)[0] in shard.files)
        return cls(store, maker, name, column, column_facts(manifest, name, column), renewed, next_generation(manifest))

    def prepare(self, tasks: list[_Task]) -> list[Made]:
        samples = [task.sample for task in tasks]
        found = {column: read_members(self.store, samples, column) for column in self.maker.reads}
        results = []
        for n, (sample, kept) in enumerate(zip(samples, read_members(self.store, samples, self.name), strict=True)):
            made = Made(kept, is_new=False) if kept else self.maker(sample.facts, {c: found[c][n] for c in found})
            made.key = sample.facts["key"]
            results.append(made)
        return results

    def complete(self, made: Made) -> Made:
        if made.codes is not None and self.column.codec:
            made.data = members.encode_codes(made.codes, self.column.codec.codebook_size)
            made.length, made.codes = made.codes.shape[1], None
        if len(made.data or b"") > MAX_MEMBER_BYTES:
            return Made(why_not=f"larger than the limit of {MAX_MEMBER_BYTES:,} bytes", key=made.key)
        return made

    def builder(self, number: int, scratch: Path) -> "ColumnWriter":
        return ColumnWriter(self, number, scratch)

    def on_another_machine(self, parcel: Any, scratch: Path) -> tuple["ColumnWork", Iterable[_Task]]:
        return self, _tasks(self.store, *parcel)


class ColumnWriter:
    def __init__(self, work: ColumnWork, number: int, scratch: Path) -> None:
        self._work, self._number = work, number
        self._tar, self._index_path = TarWriter(scratch / f"column-{number}"), scratch / f"index-{number}"
        self._rows: list[dict[str, Any]] = []
        self._symbols: set[str] = set()
        self._filled: set[str] = set()
        self._receipt = Receipt(without=Counter(), without_word_ends=Counter())
        self._stem = ""

    def add(self, results: list[Made]) -> list[str]:
        self._rows += map(self._add, results)
        return []

    def _add(self, made: Made) -> dict[str, Any]:
        name, column, receipt = self._work.name, self._work.column, self._receipt
        self._stem = members.shard_of_key(made.key)
        if made.data is None:
            receipt.without[made.why_not or ""] += 1
            return {}
        receipt.samples += made.is_new
        self._symbols.update(made.symbols)
        if not all(made.word_ends.values()):
            receipt.without_word_ends["words don't match the text"] += 1
        row: dict[str, Any] = {f"{other}.word_ends": ends for other, ends in made.word_ends.items() if ends}
        self._filled.update(row)
        if column.feature == PITCH:
            row[f"{name}.voiced"] = Voiced.of(members.decode_array(made.data))
        extent = self._tar.add(f"{made.key}.{name}.{members.SUFFIXES[column.kind]}", made.data)
        return row | {f"{name}.length": made.length} | dict(zip(extent_fields(name), extent, strict=True))

    def finish(self) -> tuple[Receipt, LocalFiles]:
        self._tar.finish()
        work, receipt = self._work, self._receipt
        receipt.symbols, receipt.filled = sorted(self._symbols), sorted(self._filled)
        if not receipt.samples:
            self._tar.path.unlink()
            return receipt, {}  # A later job may yet give it the column.
        schema = pa.schema(work.facts | dict.fromkeys(extent_fields(work.name), pa.int64()))
        write_index(self._rows, schema, self._index_path)
        stem = f"columns/{work.name}/{self._stem}" + (f"-{work.generation:06d}" if self._number in work.renewed else "")
        files = (self._tar.path, f"{stem}.tar"), (self._index_path, f"{stem}.parquet")
        return receipt, dict(zip(added_roles(work.name), files, strict=True))

    def close(self) -> None:
        self._tar.close()


def write_column_catalog(
    store: Store, manifest: Manifest, shards: Sequence[Shard], name: str, fields: dict[str, pa.DataType], scratch: Path
) -> Catalog:
    """The fields that a job gave values, anew for all samples: the new value, or else the old."""
    old = {field: catalog_values(store, manifest, field) for field in fields}

    def tables() -> Iterator[pa.Table]:
        for shard, before in zip(shards, manifest.shards, strict=True):
            values = {field: list(islice(old[field], shard.samples)) for field in fields}
            if shard is not before:
                new = read_parquet(store, shard.files[added_roles(name)[1]], list(fields)).to_pydict()
                values = {f: [a or b for a, b in zip(new[f], values[f], strict=True)] for f in fields}
            yield pa.table(values, pa.schema(fields))

    return write_catalog(store, tables(), scratch, next_generation(manifest))
