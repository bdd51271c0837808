"""Making a column for the shards that lack it. No earlier file is changed."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from shardwriter.common.limits import MAX_MEMBER_BYTES
from shardwriter.errors import UsageError
from shardwriter.format.catalog import catalog_values, is_catalogued
from shardwriter.format.forms import FORMS
from shardwriter.format.index import (
    CORRECTED,
    WORD_ENDS,
    added_roles,
    as_read,
    extent_fields,
    read_index,
    read_parquet,
    write_index,
)
from shardwriter.format.manifest import Column, Manifest, Shard
from shardwriter.format.members import AUDIO, shard_of_key
from shardwriter.format.stored import StoredSample, stored_samples, with_members
from shardwriter.format.tar import TarWriter
from shardwriter.jobs.columns.kind import Draft, Plan, field_name
from shardwriter.jobs.columns.registry import kind_of
from shardwriter.jobs.execution.encoding import Unencoded
from shardwriter.jobs.transaction.records import Receipt, for_each
from shardwriter.jobs.transaction.workspace import LocalFiles
from shardwriter.storage.store import Store


class _Task(NamedTuple):
    sample: StoredSample
    shard: int

    @property
    def size(self) -> int:
        return sum(place.size for place in self.sample.places.values())


@dataclass(kw_only=True)
class _Added(Draft):
    """`member` is the one that it has already, unless it `is_new`. `read` is kept until a model has answered."""

    member: bytes | None
    is_new: bool
    read: dict[str, Any] | None = None


def lacking_shards(store: Store, manifest: Manifest, plan: Plan) -> list[int]:
    """By their places in the manifest."""

    def lacks(shard: Shard) -> bool:
        if plan.name not in manifest.columns:
            return True
        gaps: int = read_index(store, shard, [plan.name], ["key"])[f"{plan.name}.size"].null_count
        return gaps == shard.samples or (gaps > 0 and (plan.kind.fills_gaps or has_corrections(shard)))

    def has_corrections(shard: Shard) -> bool:
        """`update` drops what it can't make again."""
        return CORRECTED in read_parquet(store, shard.files["index"]).column_names

    return [number for number, lacking in enumerate(for_each(store, lacks, manifest.shards)) if lacking]


def column_fields(manifest: Manifest, name: str, column: Column) -> dict[str, pa.DataType]:
    """Those of the column's index, apart from its extents."""
    forms = {other: FORMS.get(stored.kind) for other, stored in (manifest.columns | {name: column}).items()}
    word_ends = {f"{other}.word_ends": WORD_ENDS for other, form in forms.items() if form and form.has_symbols}
    own = {field_name(name, field): type for field, type in kind_of(column).fields_of(column).items()}
    return {f"{name}.length": pa.int64()} | word_ends | own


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

    def tasks_named(self, shard: int, ids: Iterable[str]) -> Iterable[_Task]:
        return ()  # A column rejects no sample.

    def parcel(self, shard: int) -> tuple[int, Shard, tuple[str, ...]]:
        return shard, self.manifest.shards[shard], self.reads


def _tasks(store: Store, number: int, shard: Shard, reads: tuple[str, ...]) -> Iterator[_Task]:
    return (_Task(sample, number) for sample in stored_samples(store, shard, reads))


class ColumnWork:
    """It brings the kind and the forms of what that `reads` along, so other processes need no registry."""

    def __init__(self, store: Store, manifest: Manifest, plan: Plan) -> None:
        self.name, self.kind = name, kind = plan.name, plan.kind
        columns, settings = manifest.columns, manifest.settings
        read = {other: columns[other] for other in (*kind.needs, *kind.uses) if other in columns}
        self.reads = {other: FORMS.get(column.kind) or kind_of(column).form for other, column in read.items()}
        self.fields = column_fields(manifest, name, kind.column())
        role = added_roles(name)[1]
        self._indexes = {
            number: shard.files[role] for number, shard in enumerate(manifest.shards) if role in shard.files
        }
        # Where some generation has files of the column already, the new ones need other names.
        self.taken = {file.path for file in manifest.own_files() if file.path.startswith(f"columns/{name}/")}
        self.generation = manifest.generation + 1
        self._store, self._assumed_language = store, settings.assumed_language

    def with_earlier_rows(self, shard: int, rows: list[dict[str, Any]], schema: pa.Schema) -> list[dict[str, Any]]:
        """A sample that keeps its member keeps its fields too."""
        if shard not in self._indexes:
            return rows
        earlier = read_parquet(self._store, self._indexes[shard]).to_pylist()
        return [old | as_read(row, schema) for old, row in zip(earlier, rows, strict=True)]

    def prepare(self, tasks: list[_Task]) -> list[_Added]:
        found = with_members(self._store, (task.sample for task in tasks), (self.name, *self.reads))
        samples = [self._draft(sample.facts, *members) for sample, members in found]
        waiting = [sample for sample in samples if sample.is_new and not sample.why_not]
        results = list(self.kind.make_batch(waiting)) if waiting else []
        if len(results) != len(waiting):
            raise UsageError(f"{self.name} gave {len(results)} results for {len(waiting)} samples. Give one for each.")
        for sample, made in zip(waiting, results, strict=True):
            if isinstance(made.value, Unencoded):
                sample.read = {column: value for column, value in sample.values.items() if column != AUDIO}
        for sample in samples:
            sample.values = {}
        for sample, made in zip(waiting, results, strict=True):
            sample.take(self.name, made)
        return samples

    def _draft(self, facts: dict[str, Any], kept: bytes | None, *members: bytes | None) -> _Added:
        found = zip(self.reads.items(), members, strict=True)
        values = {column: form.decode(member) for (column, form), member in found if member is not None and not kept}
        lacking = [column for column in self.kind.needs if column not in values]
        return _Added(
            facts=facts,
            values=values,
            assumes_language=facts["language"] == self._assumed_language,
            seconds=facts["num_samples"] / facts["sample_rate"] if facts["num_samples"] else math.inf,
            why_not=f"no {lacking[0]}" if lacking else None,
            member=kept,
            is_new=kept is None,
        )

    def complete(self, sample: _Added) -> _Added:
        if sample.is_new:
            sample.member, sample.values = sample.encode({self.name: self.kind.form}).get(self.name), {}
        if sample.member == b"":
            sample.member, sample.why_not = None, "empty"
        if len(sample.member or b"") > MAX_MEMBER_BYTES:
            sample.member, sample.why_not = None, f"larger than the limit of {MAX_MEMBER_BYTES:,} bytes"
        return sample

    def with_result(self, sample: _Added, result: Any) -> _Added:
        sample.values, sample.read = sample.read or {}, None
        sample.take(self.name, self.kind.heard(sample, result))
        return self.complete(sample)

    def builder(self, number: int, scratch: Path) -> "ColumnWriter":
        return ColumnWriter(self, number, scratch)

    def on_another_machine(self, parcel: Any, scratch: Path) -> tuple["ColumnWork", Iterable[_Task]]:
        return self, _tasks(self._store, *parcel)


class ColumnWriter:
    def __init__(self, work: ColumnWork, number: int, scratch: Path) -> None:
        self._work, self._number = work, number
        self._tar, self._index_path = TarWriter(scratch / f"column-{number}"), scratch / f"index-{number}"
        self._rows: list[dict[str, Any]] = []
        self._given: set[str] = set()
        self._receipt, self._extents, self._stem = Receipt(), extent_fields(work.name), ""

    def add(self, sample: _Added) -> None:
        name, form, receipt = self._work.name, self._work.kind.form, self._receipt
        self._stem = shard_of_key(sample.facts["key"])
        if sample.member is None:
            receipt.note_gaps(sample.why_not or "no reason given", None)
            self._rows.append({})
            return
        receipt.note_gaps(None, sample.why_no_word_ends)
        receipt.samples += sample.is_new
        self._given.update(sample.fields)
        receipt.symbols.update(form.symbols(sample.member))
        extent = self._tar.add(f"{sample.facts['key']}.{name}.{form.suffix}", sample.member)
        self._rows.append(sample.fields | dict(zip(self._extents, extent, strict=True)))

    def finish(self) -> tuple[Receipt, LocalFiles]:
        self._tar.finish()
        work, receipt = self._work, self._receipt
        if not receipt.samples:
            self._tar.path.unlink()
            return receipt, {}  # A later job may yet give it the column.
        schema = pa.schema(work.fields | dict.fromkeys(self._extents, pa.int64()))
        if unknown := self._given - work.fields.keys():
            raise UsageError(f"{work.name} gave the field {min(unknown)}. Declare it among its kind's fields.")
        receipt.filled = set(filter(is_catalogued, self._given))
        try:
            for field in (field for field, type in work.fields.items() if pa.types.is_integer(type)):
                pa.array([row.get(field) for row in self._rows]).cast(pa.int64())  # Else 1.5 would be stored as 1.
            write_index(work.with_earlier_rows(self._number, self._rows, schema), schema, self._index_path)
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise UsageError(f"A field of {work.name} doesn't fit its type: {error}. Mend its kind's fields.") from None
        stem = f"columns/{work.name}/{self._stem}"
        stem += f"-{work.generation:06d}" if f"{stem}.tar" in work.taken else ""
        files = (self._tar.path, f"{stem}.tar"), (self._index_path, f"{stem}.parquet")
        return receipt, dict(zip(added_roles(work.name), files, strict=True))

    def close(self) -> None:
        self._tar.close()


def catalog_tables(
    store: Store, manifest: Manifest, shards: Sequence[Shard], name: str, fields: dict[str, pa.DataType]
) -> Iterator[pa.Table]:
    """The fields that a job gave values, anew for all samples. Those that had the column keep what they have."""
    old = {field: catalog_values(store, manifest, field) for field in fields}
    for shard, before in zip(shards, manifest.shards, strict=True):
        values = {field: list(islice(old[field], shard.samples)) for field in fields}
        if shard is not before:
            new = read_parquet(store, shard.files[added_roles(name)[1]], list(fields)).to_pydict()
            had = read_index(store, before, [name], ["key"])[f"{name}.size"].is_valid().to_pylist()
            values = {
                f: [b if kept or a is None else a for kept, a, b in zip(had, new[f], values[f], strict=True)]
                for f in fields
            }
        yield pa.table(values, pa.schema(sorted(fields.items())))
