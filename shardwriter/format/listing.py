"""A dataset described for people and scripts, without reading any audio."""

import zlib
from collections.abc import Iterator
from typing import Any

import msgspec

from shardwriter.errors import DatasetError
from shardwriter.format.index import extent_fields, read_parquet
from shardwriter.format.manifest import Manifest
from shardwriter.format.members import CODES, JSON, PHONEMES, decode_phonemes
from shardwriter.storage.store import Range, Store

_ROWS_PER_READ = 2048


def check_member(data: bytes | memoryview, size: int, crc32: int, place: str, column: str, id: str) -> None:
    if len(data) != size or zlib.crc32(data) != crc32:
        fault = "is cut short" if len(data) != size else "fails its checksum"
        raise DatasetError(f"{place}: the {column} member of sample {id!r} {fault}. Restore that file.")


def describe_dataset(manifest: Manifest) -> dict[str, Any]:
    codes, phonemes = manifest.columns.get(CODES), manifest.columns.get(PHONEMES)
    return {
        "version": manifest.version,
        "samples": manifest.samples,
        "seconds": manifest.seconds,
        "hours": manifest.seconds / 3600,
        "speakers": manifest.speakers,
        "shards": len(manifest.shards),
        "bytes": sum(file.size for file in manifest.files()),
        "splits": manifest.splits,
        "languages": manifest.languages,
        "columns": {name: column.samples for name, column in manifest.columns.items()},
        "codec": msgspec.to_builtins(codes.codec) if codes else None,
        "phonemizer": phonemes.phonemizer if phonemes else None,
        "vocabulary": phonemes.vocabulary if phonemes else None,
        "rejected": manifest.rejected,
    }


def list_samples(store: Store, manifest: Manifest) -> Iterator[dict[str, Any]]:
    """One record for each sample, in stored order."""
    for shard in manifest.shards:
        path = shard.files["tokens"].path
        for batch in read_parquet(store, shard.files["index"]).to_batches(_ROWS_PER_READ):
            rows = batch.to_pylist()
            for row, members in zip(rows, _read_members(store, path, rows), strict=True):
                yield {
                    "id": row["id"],
                    "key": row["key"],
                    "shard": shard.files["main"].path,
                    "split": row["split"],
                    "speaker": row["speaker"],
                    "language": row["language"],
                    "text": msgspec.json.decode(members[JSON])["text"],
                    "phonemes": decode_phonemes(members[PHONEMES]) if PHONEMES in members else None,
                    "num_samples": row["num_samples"],
                    "sample_rate": row["sample_rate"],
                    "frames": row[f"{CODES}.length"],
                }


def _read_members(store: Store, path: str, rows: list[dict[str, Any]]) -> Iterator[dict[str, bytes]]:
    extents = [
        {
            column: [row[field] for field in extent_fields(column)]
            for column in (JSON, PHONEMES)
            if row[f"{column}.size"] is not None
        }
        for row in rows
    ]
    start = extents[0][JSON][0]
    end = max(offset + size for offset, size, _ in extents[-1].values())
    try:
        (data,) = store.read_ranges([Range(path, start, end - start)])
    except FileNotFoundError:
        raise DatasetError(f"{store.describe(path)} is missing. Restore it, or pack again.") from None
    for row, wanted in zip(rows, extents, strict=True):
        members = {}
        for column, (offset, size, crc32) in wanted.items():
            members[column] = data[offset - start : offset - start + size]
            check_member(members[column], size, crc32, store.describe(path), column, row["id"])
        yield members
