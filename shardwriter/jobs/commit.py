"""Finishing a dataset from its shards, and removing one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.format.catalog import write_catalog
from shardwriter.format.index import fact_fields, read_parquet
from shardwriter.format.manifest import MANIFEST, CodecInfo, Column, Manifest, Shard, write_manifest
from shardwriter.format.members import AUDIO, CODES, JSON, PHONEMES
from shardwriter.jobs.rejects import Rejects
from shardwriter.storage.store import Store


@dataclass
class _Totals:
    seconds: float = 0.0
    speakers: set[str] = field(default_factory=set)
    splits: Counter[str] = field(default_factory=Counter)
    languages: Counter[str] = field(default_factory=Counter)
    members: Counter[str] = field(default_factory=Counter)

    def add(self, index: pa.Table, codec: CodecInfo | None) -> None:
        seconds = pc.divide(index["num_samples"].cast(pa.float64()), index["sample_rate"])
        if codec:
            seconds = pc.coalesce(seconds, pc.divide(index[f"{CODES}.length"], float(codec.frame_rate)))
        self.seconds += pc.sum(seconds).as_py()
        self.speakers.update(index["speaker"].drop_null().unique().to_pylist())
        self.splits.update(index["split"].drop_null().to_pylist())
        self.languages.update(index["language"].to_pylist())
        for column in (JSON, AUDIO, PHONEMES, CODES):
            self.members[column] += len(index) - index[f"{column}.size"].null_count


def commit(
    store: Store,
    shards: Sequence[Shard],
    *,
    codec: CodecInfo | None,
    phonemizer: str | None,
    symbols: set[str],
    metadata_types: Mapping[str, str],
    rejects: Rejects,
    scratch: Path,
) -> Manifest:
    totals = _Totals()

    def facts() -> Iterator[pa.Table]:
        for shard in shards:
            index = read_parquet(store, shard.files["index"])
            totals.add(index, codec)
            yield index.select(list(fact_fields(metadata_types)))

    catalog = write_catalog(store, facts(), scratch)
    columns = {
        name: Column(
            kind=name,
            tar="main" if name == AUDIO else "tokens",
            index="index",
            samples=samples,
            codec=codec if name == CODES else None,
            phonemizer=phonemizer if name == PHONEMES else None,
            vocabulary=sorted(symbols) if name == PHONEMES else None,
        )
        for name, samples in totals.members.items()
        if samples
    }
    manifest = Manifest(
        samples=totals.members[JSON],
        seconds=totals.seconds,
        speakers=len(totals.speakers),
        splits=dict(sorted(totals.splits.items())),
        languages=dict(sorted(totals.languages.items())),
        rejected=dict(sorted(rejects.counts.items())),
        columns=columns,
        catalog=catalog,
        rejected_file=rejects.publish(),
        shards=list(shards),
    )
    write_manifest(store, manifest)
    return manifest


def remove_dataset(store: Store, manifest: Manifest) -> None:
    """Only the files that the manifest names. It goes first, so that no half of a dataset looks whole."""
    store.remove(MANIFEST)
    for file in manifest.files():
        store.remove(file.path)
