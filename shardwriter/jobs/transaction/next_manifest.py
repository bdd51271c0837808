"""The manifest that makes written files part of a dataset."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.format.catalog import Catalog, read_catalog, write_catalog
from shardwriter.format.index import BASE_COLUMNS, fact_fields, read_parquet
from shardwriter.format.manifest import (
    CodecInfo,
    Column,
    File,
    Manifest,
    PackSettings,
    Shard,
)
from shardwriter.format.members import CODES, JSON, PHONEMES
from shardwriter.jobs.columns.vocabulary import with_symbols
from shardwriter.jobs.splits.membership import Membership
from shardwriter.storage.store import Store


@dataclass(frozen=True)
class NewShards:
    shards: Sequence[Shard]
    settings: PackSettings
    codec: CodecInfo | None
    phonemes: Column
    symbols: set[str]
    metadata_types: Mapping[str, str]
    rejected: Mapping[str, int]
    rejected_file: File


@dataclass
class _Totals:
    seconds: float = 0.0
    speakers: set[str] = field(default_factory=set)
    splits: Counter[str] = field(default_factory=Counter)
    languages: Counter[str] = field(default_factory=Counter)
    members: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, store: Store, manifest: Manifest) -> "_Totals":
        pieces = read_catalog(store, manifest, "speaker") if "speaker" in manifest.catalog else ()
        speakers = {name for piece in pieces for name in piece.drop_null().unique().to_pylist()}
        members = Counter({name: column.samples for name, column in manifest.columns.items()})
        return cls(manifest.seconds, speakers, Counter(manifest.splits), Counter(manifest.languages), members)

    def add(self, index: pa.Table, codec: CodecInfo | None) -> None:
        seconds = pc.divide(index["num_samples"].cast(pa.float64()), index["sample_rate"])
        if codec:
            seconds = pc.coalesce(seconds, pc.divide(index[f"{CODES}.length"], float(codec.frame_rate)))
        self.seconds += pc.sum(seconds).as_py()
        self.speakers.update(index["speaker"].drop_null().unique().to_pylist())
        self.splits.update(index["split"].drop_null().to_pylist())
        self.languages.update(index["language"].to_pylist())
        for column in BASE_COLUMNS:
            self.members[column] += len(index) - index[f"{column}.size"].null_count


def with_new_shards(
    store: Store, new: NewShards, earlier: Manifest | None, members: Membership, scratch: Path
) -> Manifest:
    if earlier and not new.shards:
        rejected = dict(sorted((Counter(new.rejected) + Counter(earlier.rejected)).items()))
        return changed_manifest(
            earlier, {}, rejected=rejected, rejected_files=[*earlier.rejected_files, new.rejected_file]
        )
    totals = _Totals.of(store, earlier) if earlier else _Totals()

    def facts() -> Iterator[pa.Table]:
        first = earlier.samples if earlier else 0
        for shard in new.shards:
            index = read_parquet(store, shard.files["index"])
            index = index.set_column(index.column_names.index("split"), "split", members.split_names(first, len(index)))
            first += len(index)
            totals.add(index, new.codec)
            yield index.select(list(fact_fields(new.metadata_types)))

    catalog = write_catalog(store, facts(), scratch, next_generation(earlier), earlier)
    fresh = {name: Column(kind=name, samples=0) for name in BASE_COLUMNS} | {
        CODES: Column(kind=CODES, samples=0, codec=new.codec),
    }
    columns = {
        name: msgspec.structs.replace(column, samples=totals.members[name])
        for name, column in (fresh | (earlier.columns if earlier else {}) | {PHONEMES: new.phonemes}).items()
        if totals.members[name]
    }
    if PHONEMES in columns:
        columns[PHONEMES] = with_symbols(columns[PHONEMES], new.symbols)
    facts_now: dict[str, Any] = {
        "samples": totals.members[JSON],
        "seconds": totals.seconds,
        "speakers": len(totals.speakers),
        "splits": dict(sorted(totals.splits.items())),
        "languages": dict(sorted(totals.languages.items())),
        "rejected": dict(sorted((Counter(new.rejected) + Counter(earlier.rejected if earlier else {})).items())),
        "columns": columns,
        "rejected_files": [*(earlier.rejected_files if earlier else ()), new.rejected_file],
        "shards": [*(earlier.shards if earlier else ()), *new.shards],
    }
    if earlier:
        return changed_manifest(earlier, catalog, **facts_now)
    return Manifest(settings=new.settings, catalog=catalog, **facts_now)


def next_generation(earlier: Manifest | None) -> int:
    return earlier.generation + 1 if earlier else 0


def catalog_folder(earlier: Manifest | None) -> str:
    return f"catalog/{next_generation(earlier):06d}/"


def changed_manifest(earlier: Manifest, fields: Catalog, **changes: Any) -> Manifest:
    """The dataset's next generation, with these catalog fields. Files that it no longer needs stay for running jobs."""
    replaced = [file for name in fields for file in earlier.catalog.get(name, ()) if file not in fields[name]]
    for before, now in zip(earlier.shards, changes.get("shards", ()), strict=False):
        replaced += [file for role, file in before.files.items() if now.files[role] != file]
    return msgspec.structs.replace(
        earlier,
        generation=next_generation(earlier),
        catalog=earlier.catalog | fields,
        superseded=earlier.superseded + replaced,
        **changes,
    )
