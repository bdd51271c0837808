"""Writing one shard: its main tar, its tar of tokens and its index."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from shardwriter.format import members
from shardwriter.format.index import METADATA_PREFIX, extent_fields, index_schema, write_index
from shardwriter.format.manifest import CodecInfo, File, Shard, publish_file
from shardwriter.format.members import ALIGNMENT, AUDIO, CODES, JSON, PHONEMES
from shardwriter.format.tar import TarWriter
from shardwriter.jobs.metadata import indexed_value
from shardwriter.jobs.own_files import require_replaceable
from shardwriter.jobs.prepare import Sample
from shardwriter.storage.store import Store
from shardwriter.utterance import TarMember


class ShardWriter:
    """Builds the files in `scratch`, so that the store never holds part of one.

    A shard that `adopts` a tar has that as its main file, and keeps a tar of its own only for the samples whose
    audio the loader couldn't decode where it lies.
    """

    def __init__(
        self, number: int, scratch: Path, codec: CodecInfo | None, metadata_types: Mapping[str, str], adopts: bool
    ) -> None:
        self.number, self._codec, self._metadata_types, self._adopts = number, codec, metadata_types, adopts
        self._whole = TarWriter(scratch / f"main-{number}")
        self._tokens = TarWriter(scratch / f"tokens-{number}")
        self._index_path = scratch / f"index-{number}"
        self._rows: list[dict[str, Any]] = []
        self._last_run: int | None = None
        self._adopted_tar: str | None = None

    def add(self, sample: Sample) -> None:
        key, utterance = members.sample_key(self.number, len(self._rows)), sample.item.utterance
        row = self._row(sample) | {"key": key}
        if self._adopts and isinstance(utterance.audio, TarMember):
            self._adopted_tar, row["audio.copied"] = utterance.audio.tar, sample.adopted is None
        if sample.adopted:
            row.update(zip(extent_fields(AUDIO), sample.adopted, strict=True))
        for column, data in sample_members(sample, self._codec).items():
            name = f"{key}.{members.ENDINGS.get(column, sample.audio_format)}"
            if not sample.adopted:
                extent = self._whole.add(name, data)
            if column != AUDIO:
                extent = self._tokens.add(name, data)
            row.update(zip(extent_fields(column), extent, strict=True))
        self._rows.append(row)

    def publish(self, store: Store) -> Shard:
        self._whole.finish()
        self._tokens.finish()
        write_index(self._rows, index_schema(self._metadata_types), self._index_path)
        name = f"{self.number:06d}"
        files = {}
        for folder in ("shards", "tokens"):
            require_replaceable(store, f"{folder}/{name}.tar", f"{name}-")
        if self._adopted_tar:
            files["main"] = File(self._adopted_tar, store.size(self._adopted_tar), None)
        if not self._adopted_tar or any(row["audio.copied"] for row in self._rows):
            files["copies" if self._adopted_tar else "main"] = publish_file(
                store, self._whole.path, f"shards/{name}.tar"
            )
        files["tokens"] = publish_file(store, self._tokens.path, f"tokens/{name}.tar")
        files["index"] = publish_file(store, self._index_path, f"index/{name}.parquet")
        return Shard(len(self._rows), files)

    def close(self) -> None:
        self._whole.close()
        self._tokens.close()

    def _row(self, sample: Sample) -> dict[str, Any]:
        item, neighbors = sample.item, sample.item.utterance.neighbors
        metadata = item.utterance.metadata or {}
        row = sample.facts() | {
            METADATA_PREFIX + name: indexed_value(metadata.get(name), kind)
            for name, kind in self._metadata_types.items()
        }
        row |= {
            "audio.format": sample.audio_format,
            "run_start": item.run != self._last_run,
            "order": item.order,
            "neighbors": list(neighbors.items()) if isinstance(neighbors, Mapping) else None,
            f"{PHONEMES}.length": sample.phonemes and len(sample.phonemes),
            f"{PHONEMES}.word_ends": sample.word_ends,
            f"{CODES}.length": None if sample.codes is None else sample.codes.shape[1],
        }
        self._last_run = item.run
        return row


def sample_members(sample: Sample, codec: CodecInfo | None) -> dict[str, bytes]:
    contents = {
        JSON: msgspec.json.encode(sample.facts() | {"metadata": sample.item.utterance.metadata or {}}),
        AUDIO: sample.audio,
        PHONEMES: members.encode_phonemes(sample.phonemes or ()),
        CODES: codec and sample.codes is not None and members.encode_codes(sample.codes, codec.codebook_size),
        ALIGNMENT: sample.alignment and members.encode_alignment(sample.alignment),
    }
    return {column: data for column, data in contents.items() if isinstance(data, bytes) and data}


def sample_checksums(sample: Sample, codec: CodecInfo | None) -> dict[str, int]:
    checksums = {column: zlib.crc32(data) for column, data in sample_members(sample, codec).items()}
    return checksums | ({AUDIO: sample.adopted.crc32} if sample.adopted else {})
