"""Making one shard of new samples: its main tar, its tar of tokens and its index."""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from shardwriter.common.limits import MAX_MEMBER_BYTES
from shardwriter.format import members
from shardwriter.format.index import BASE_COLUMNS, METADATA_PREFIX, extent_fields, index_schema, write_index
from shardwriter.format.manifest import CodecInfo, File
from shardwriter.format.members import ALIGNMENT, AUDIO, CODES, JSON, PHONEMES
from shardwriter.format.tar import TarWriter
from shardwriter.jobs.packing.metadata import indexed_value
from shardwriter.jobs.packing.prepare import Preparer, Sample
from shardwriter.jobs.packing.spool import Parcel, Spooled
from shardwriter.jobs.packing.unpack import unpack_parcel
from shardwriter.jobs.transaction.records import Receipt
from shardwriter.jobs.transaction.rejects import as_line
from shardwriter.jobs.transaction.workspace import LocalFiles
from shardwriter.storage.store import Store
from shardwriter.utterance import Rejected, TarMember

_EXTENT_FIELDS = {column: extent_fields(column) for column in BASE_COLUMNS}


class ReadySample(NamedTuple):
    """A sample with all done that doesn't depend on its place. `members` has each one's column, bytes and CRC-32."""

    members: list[tuple[str, bytes, int]]
    row: dict[str, Any]
    run: int
    seconds: float
    adopted_tar: str | None
    why_no_phonemes: str | None
    why_no_word_ends: str | None


@dataclass(frozen=True)
class PackWork:
    preparer: Preparer
    metadata_types: Mapping[str, str]
    store: Store

    def prepare(self, tasks: list[Spooled]) -> list[Sample | Rejected]:
        return self.preparer(tasks)

    def complete(self, sample: Sample | Rejected) -> ReadySample | Rejected:
        if isinstance(sample, Rejected):
            return sample
        utterance, contents = sample.item.utterance, sample_members(sample, self.preparer.codec)
        sizes = {column: len(data) for column, data in contents.items()} | (
            {AUDIO: sample.adopted.size} if sample.adopted else {}
        )
        for column, size in sizes.items():
            if size > MAX_MEMBER_BYTES:
                detail = f"its {column} takes {size:,} bytes, and the limit is {MAX_MEMBER_BYTES:,}"
                return Rejected(utterance.id, utterance.source or "", "too long", detail)
        row, tar = self._row(sample), None
        if self.preparer.audio.adopts and isinstance(utterance.audio, TarMember):
            tar, row["audio.copied"] = utterance.audio.tar, sample.adopted is None
        if sample.adopted:
            row.update(zip(_EXTENT_FIELDS[AUDIO], sample.adopted, strict=True))
        return ReadySample(
            [(column, data, zlib.crc32(data)) for column, data in contents.items()],
            row,
            sample.item.run,
            sample.seconds,
            tar,
            sample.why_no_phonemes,
            sample.why_no_word_ends,
        )

    def builder(self, number: int, scratch: Path) -> "ShardWriter":
        return ShardWriter(number, scratch, self.metadata_types, self.store)

    def on_another_machine(self, parcel: Parcel, scratch: Path) -> tuple["PackWork", Iterable[Spooled]]:
        preparer = replace(self.preparer, audio=replace(self.preparer.audio, scratch=scratch))
        return replace(self, preparer=preparer), unpack_parcel(parcel, scratch)

    def _row(self, sample: Sample) -> dict[str, Any]:
        item, neighbors = sample.item, sample.item.utterance.neighbors
        metadata = item.utterance.metadata or {}
        row = sample.facts() | {
            METADATA_PREFIX + name: indexed_value(metadata.get(name), kind)
            for name, kind in self.metadata_types.items()
        }
        del row["text"]
        return row | {
            "audio.format": sample.audio_format,
            "order": item.order,
            "origin": sample.origin,
            "neighbors": list(neighbors.items()) if isinstance(neighbors, Mapping) else None,
            f"{PHONEMES}.length": sample.phonemes and len(sample.phonemes),
            f"{PHONEMES}.word_ends": sample.word_ends,
            f"{CODES}.length": None if sample.codes is None else sample.codes.shape[1],
        }


class ShardWriter:
    """A shard that adopts a tar has that as its main file.

    It keeps a tar of its own only for the samples whose audio the loader couldn't decode where it lies.
    """

    def __init__(self, number: int, scratch: Path, metadata_types: Mapping[str, str], store: Store) -> None:
        self._number, self._metadata_types, self._store = number, metadata_types, store
        self._whole = TarWriter(scratch / f"main-{number}")
        self._tokens = TarWriter(scratch / f"tokens-{number}")
        self._index_path = scratch / f"index-{number}"
        self._rows: list[dict[str, Any]] = []
        self._last_run: int | None = None
        self._adopted_tar: str | None = None
        self._symbols: set[str] = set()
        self._receipt = Receipt(without=Counter(), without_word_ends=Counter())

    def add(self, results: list[ReadySample | Rejected]) -> list[str]:
        for result in results:
            if isinstance(result, ReadySample):
                self._add(result)
        rejected = [as_line(result) for result in results if isinstance(result, Rejected)]
        self._receipt.rejected += rejected
        return rejected

    def _add(self, sample: ReadySample) -> None:
        key, row, receipt = members.sample_key(self._number, len(self._rows)), sample.row, self._receipt
        row["key"], row["run_start"] = key, sample.run != self._last_run
        self._last_run, self._adopted_tar = sample.run, sample.adopted_tar
        stays_in_its_tar = row.get("audio.copied") is False
        for column, data, crc32 in sample.members:
            name = f"{key}.{members.ENDINGS.get(column, row['audio.format'])}"
            if not stays_in_its_tar:
                extent = self._whole.add(name, data, crc32)
            if column != AUDIO:
                extent = self._tokens.add(name, data, crc32)
            if column == PHONEMES:
                self._symbols.update(members.decode_phonemes(data))
            row.update(zip(_EXTENT_FIELDS[column], extent, strict=True))
        self._rows.append(row)
        receipt.seconds += sample.seconds
        receipt.copied += bool(row.get("audio.copied"))
        if sample.why_no_phonemes:
            receipt.without[sample.why_no_phonemes] += 1
        if sample.why_no_word_ends:
            receipt.without_word_ends[sample.why_no_word_ends] += 1

    def finish(self) -> tuple[Receipt, LocalFiles]:
        self._whole.finish()
        self._tokens.finish()
        receipt, name, files = self._receipt, f"{self._number:06d}", {}
        receipt.samples, receipt.symbols = len(self._rows), sorted(self._symbols)
        if not self._rows:
            return receipt, {}
        write_index(self._rows, index_schema(self._metadata_types), self._index_path)
        if self._adopted_tar:
            receipt.files = {"main": File(self._adopted_tar, self._store.size(self._adopted_tar), None)}
        if not self._adopted_tar or receipt.copied:
            files["copies" if self._adopted_tar else "main"] = self._whole.path, f"shards/{name}.tar"
        files["tokens"] = self._tokens.path, f"tokens/{name}.tar"
        files["index"] = self._index_path, f"index/{name}.parquet"
        return receipt, files

    def close(self) -> None:
        self._whole.close()
        self._tokens.close()


def sample_json(sample: Sample) -> bytes:
    return msgspec.json.encode(sample.facts() | {"metadata": sample.item.utterance.metadata or {}})


def sample_members(sample: Sample, codec: CodecInfo | None) -> dict[str, bytes]:
    contents = {
        JSON: sample_json(sample),
        AUDIO: sample.audio,
        PHONEMES: members.encode_phonemes(sample.phonemes or ()),
        CODES: codec and sample.codes is not None and members.encode_codes(sample.codes, codec.codebook_size),
        ALIGNMENT: sample.alignment and members.encode_alignment(sample.alignment),
    }
    return {column: data for column, data in contents.items() if isinstance(data, bytes) and data}


def sample_checksums(sample: Sample, codec: CodecInfo | None) -> dict[str, int]:
    checksums = {column: zlib.crc32(data) for column, data in sample_members(sample, codec).items()}
    return checksums | ({AUDIO: sample.adopted.crc32} if sample.adopted else {})
