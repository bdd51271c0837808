"""Making one shard of new samples: its main tar, its tar of tokens and its index."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from shardwriter.common.limits import MAX_MEMBER_BYTES
from shardwriter.format.forms import FORMS
from shardwriter.format.index import BASE_COLUMNS, CORRECTED, METADATA_PREFIX, extent_fields, index_schema, write_index
from shardwriter.format.manifest import File
from shardwriter.format.members import AUDIO, CODES, JSON, Codes, sample_key
from shardwriter.format.tar import TarWriter
from shardwriter.jobs.packing.copied_columns import CopiedColumn, CopiedColumnWriter
from shardwriter.jobs.packing.items import Parcel, Spooled, unpack_parcel
from shardwriter.jobs.packing.metadata import indexed_value
from shardwriter.jobs.packing.prepare import NewSample, Preparer
from shardwriter.jobs.transaction.records import Receipt
from shardwriter.jobs.transaction.workspace import LocalFiles
from shardwriter.storage.store import Store
from shardwriter.utterance import Rejected, TarMember

BASE_FORMS = {column: FORMS[column] for column in BASE_COLUMNS}
_ENDINGS = {column: f"{column}.{form.suffix}" for column, form in BASE_FORMS.items()} | {JSON: "json"}
_EXTENT_FIELDS = {column: extent_fields(column) for column in BASE_COLUMNS}


class ReadySample(NamedTuple):
    """A sample with all done that doesn't depend on its place. `members` has each one's column, bytes and CRC-32.

    `copied` has the member and the fields of each added column.
    """

    members: list[tuple[str, bytes, int]]
    row: dict[str, Any]
    source: str
    run: int
    seconds: float
    adopted_tar: str | None
    why_not: str | None
    why_no_word_ends: str | None
    copied: Mapping[str, tuple[bytes, Mapping[str, Any]]]


@dataclass(frozen=True)
class PackWork:
    preparer: Preparer
    metadata_types: Mapping[str, str]
    store: Store
    copied: Mapping[str, CopiedColumn]

    def prepare(self, tasks: list[Spooled]) -> list[NewSample | Rejected]:
        return self.preparer(tasks)

    def complete(self, sample: NewSample | Rejected) -> ReadySample | Rejected:
        if isinstance(sample, Rejected):
            return sample
        utterance, stored = sample.item.utterance, sample.item.utterance.stored
        for name in stored.attached if stored else ():
            # What the index can't hold would otherwise be lost.
            value = (utterance.metadata or {}).get(name)
            if value is not None and indexed_value(value, self.metadata_types.get(name, ""), True) is None:
                sample.values[JSON]["metadata"][name] = value
        source, contents = utterance.source or "", sample.encode(BASE_FORMS)
        row, tar, sizes = self._row(sample), None, {column: len(data) for column, data in contents.items()}
        if sample.adopted:
            row.update(zip(_EXTENT_FIELDS[AUDIO], sample.adopted, strict=True))
            sizes[AUDIO] = sample.adopted.size
        for column, size in sizes.items():
            if size > MAX_MEMBER_BYTES:
                return _too_long(utterance.id, source, column, size)
        if self.preparer.audio.adopts and isinstance(utterance.audio, TarMember):
            tar, row["audio.copied"] = utterance.audio.tar, sample.adopted is None
        members = [(column, data, zlib.crc32(data)) for column, data in contents.items()]
        gaps = sample.why_not, sample.why_no_word_ends
        copied = {column: (data, stored.fields[column]) for column, data in sample.copied.items() if stored}
        return ReadySample(members, row, source, sample.item.run, sample.seconds, tar, *gaps, copied)

    def with_result(self, sample: ReadySample | Rejected, codes: Codes) -> ReadySample | Rejected:
        if isinstance(sample, Rejected):
            return sample
        if len(data := BASE_FORMS[CODES].encode(codes)) > MAX_MEMBER_BYTES:
            return _too_long(sample.row["id"], sample.source, CODES, len(data))
        sample.row[f"{CODES}.length"] = codes.shape[1]
        sample.members.append((CODES, data, zlib.crc32(data)))
        sample.members.sort(key=lambda member: BASE_COLUMNS.index(member[0]))
        return sample

    def builder(self, number: int, scratch: Path) -> "ShardWriter":
        return ShardWriter(self, number, scratch)

    def on_another_machine(self, parcel: Parcel, scratch: Path) -> tuple["PackWork", Iterable[Spooled]]:
        tasks, spans = unpack_parcel(parcel, scratch)
        preparer = replace(self.preparer, audio=replace(self.preparer.audio, scratch=scratch, spans=spans))
        return replace(self, preparer=preparer), tasks

    def _row(self, sample: NewSample) -> dict[str, Any]:
        item, neighbors = sample.item, sample.item.utterance.neighbors
        row: dict[str, Any] = sample.values[JSON] | sample.fields
        del row["metadata"], row["text"]
        metadata = item.utterance.metadata or {}
        for name, kind in self.metadata_types.items():
            row[METADATA_PREFIX + name] = indexed_value(metadata.get(name), kind, item.utterance.stored is not None)
        if item.utterance.stored and item.utterance.stored.is_corrected:
            row[CORRECTED] = True
        row.update(order=item.order, neighbors=list(neighbors.items()) if isinstance(neighbors, Mapping) else None)
        return row


def _too_long(id: str, source: str, column: str, size: int) -> Rejected:
    return Rejected(id, source, "too long", f"its {column} takes {size:,} bytes, and the limit is {MAX_MEMBER_BYTES:,}")


class ShardWriter:
    """A shard that adopts a tar has that as its main file.

    It keeps a tar of its own only for the samples whose audio the loader couldn't decode where it lies.
    """

    def __init__(self, work: PackWork, number: int, scratch: Path) -> None:
        self._work, self._number = work, number
        self._whole = TarWriter(scratch / f"main-{number}")
        self._tokens = TarWriter(scratch / f"tokens-{number}")
        self._index_path = scratch / f"index-{number}"
        self._columns = {name: CopiedColumnWriter(name, one, number, scratch) for name, one in work.copied.items()}
        self._rows: list[dict[str, Any]] = []
        self._last_run: int | None = None
        self._adopted_tar: str | None = None
        self._receipt = Receipt()

    def add(self, sample: ReadySample) -> None:
        key, row, receipt = sample_key(self._number, len(self._rows)), sample.row, self._receipt
        row["key"], row["run_start"] = key, sample.run != self._last_run
        self._last_run, self._adopted_tar = sample.run, sample.adopted_tar
        stays_in_its_tar = row.get("audio.copied") is False
        for column, data, crc32 in sample.members:
            name = f"{key}.{row['audio.format'] if column == AUDIO else _ENDINGS[column]}"
            if not stays_in_its_tar:
                extent = self._whole.add(name, data, crc32)
            if column != AUDIO:
                extent = self._tokens.add(name, data, crc32)
            receipt.symbols.update(BASE_FORMS[column].symbols(data))
            row.update(zip(_EXTENT_FIELDS[column], extent, strict=True))
        for name, writer in self._columns.items():
            writer.add(key, *sample.copied.get(name, (None, {})))
        self._rows.append(row)
        receipt.seconds += sample.seconds
        receipt.copied += bool(row.get("audio.copied"))
        receipt.note_gaps(sample.why_not, sample.why_no_word_ends)

    def finish(self) -> tuple[Receipt, LocalFiles]:
        self._whole.finish()
        self._tokens.finish()
        receipt, name = self._receipt, f"{self._number:06d}"
        files = {role: file for column in self._columns.values() for role, file in column.finish().items()}
        receipt.copied_symbols = {column: one.symbols for column, one in self._columns.items() if one.symbols}
        receipt.samples = len(self._rows)
        if not self._rows:
            return receipt, {}
        schema = index_schema(self._work.metadata_types)
        if any(CORRECTED in row for row in self._rows):
            schema = schema.append(pa.field(CORRECTED, pa.bool_()))
        write_index(self._rows, schema, self._index_path)
        if self._adopted_tar:
            receipt.files = {"main": File(self._adopted_tar, self._work.store.size(self._adopted_tar), None)}
        if not self._adopted_tar or receipt.copied:
            files["copies" if self._adopted_tar else "main"] = self._whole.path, f"shards/{name}.tar"
        files["tokens"] = self._tokens.path, f"tokens/{name}.tar"
        files["index"] = self._index_path, f"index/{name}.parquet"
        return receipt, files

    def close(self) -> None:
        self._whole.close()
        self._tokens.close()
        for column in self._columns.values():
            column.close()
