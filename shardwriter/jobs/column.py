"""Writing a column for the shards that lack it. No earlier file is changed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import pyarrow as pa

from shardwriter.counts import describe_counts
from shardwriter.errors import CorpusError, UsageError
from shardwriter.format import members
from shardwriter.format.catalog import Catalog, catalog_values, write_catalog
from shardwriter.format.index import WORD_ENDS, added_roles, extent_fields, read_index, read_parquet, write_index
from shardwriter.format.manifest import Column, Manifest, Shard, publish_file
from shardwriter.format.members import ALIGNMENT, PHONEMES
from shardwriter.format.stored import StoredSample, read_members, stored_samples
from shardwriter.format.tar import TarWriter
from shardwriter.jobs.commit import commit_change, next_generation, with_symbols
from shardwriter.jobs.makers import Made, Maker
from shardwriter.jobs.parallel import run_chunks
from shardwriter.jobs.progress import show_progress
from shardwriter.jobs.scratch import scratch_folder
from shardwriter.jobs.summary import ColumnSummary
from shardwriter.jobs.voiced import PITCH, VOICED, Voiced, voiced_statistics
from shardwriter.storage.store import Store

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec


@dataclass(frozen=True)
class _Task:
    sample: StoredSample
    shard: int

    @property
    def size(self) -> int:
        return sum(place.size for place in self.sample.places.values())


@dataclass(frozen=True)
class _Work:
    store: Store
    maker: Maker
    name: str

    def __call__(self, tasks: list[_Task]) -> list[Made]:
        samples = [task.sample for task in tasks]
        found = {column: read_members(self.store, samples, column) for column in self.maker.reads}
        return [
            Made(kept, is_new=False) if kept else self.maker(sample.facts, {c: found[c][n] for c in found})
            for n, (sample, kept) in enumerate(zip(samples, read_members(self.store, samples, self.name), strict=True))
        ]


class ColumnWriter:
    def __init__(self, store: Store, manifest: Manifest, name: str, column: Column) -> None:
        self._store, self._manifest, self._name, self._column = store, manifest, name, column
        self._without: Counter[str] = Counter()
        self._without_word_ends: Counter[str] = Counter()
        self._symbols: set[str] = set()
        self._added = 0
        phoneme_columns = [n for n, c in (manifest.columns | {name: column}).items() if c.kind == PHONEMES]
        self._facts = {f"{name}.length": pa.int64()} | {f"{other}.word_ends": WORD_ENDS for other in phoneme_columns}
        if column.feature == PITCH:
            self._facts[f"{name}.voiced"] = VOICED
        self._filled = {f"{name}.length"}

    def lacking_shards(self) -> list[int]:
        name, shards = self._name, self._manifest.shards
        if name not in self._manifest.columns:
            return list(range(len(shards)))
        gaps = [read_index(self._store, shard, [name], ["key"])[f"{name}.size"].null_count for shard in shards]
        # An aligner may yet give what it missed. Any other gap would only come again.
        return [
            n
            for n, count in enumerate(gaps)
            if count == shards[n].samples or (count and self._column.kind == ALIGNMENT)
        ]

    def write(self, maker: Maker, codec: "Codec | None", jobs: int, progress: bool) -> tuple[Manifest, ColumnSummary]:
        store, manifest, name = self._store, self._manifest, self._name
        lacking, shards = self.lacking_shards(), list(manifest.shards)
        if not lacking:
            raise UsageError(f"{store} already has the column {name}. Give another one its own --name.")
        tasks = (_Task(sample, n) for n in lacking for sample in stored_samples(store, shards[n], (*maker.reads, name)))
        with (
            scratch_folder() as scratch,
            closing(run_chunks(_Work(store, maker, name), tasks, codec, jobs)) as chunks,
            show_progress(f"Adding {name}", sum(shards[n].samples for n in lacking), progress) as advance,
        ):
            for number, own in groupby(chunks, key=lambda chunk: chunk[0]):
                shards[number] = self._write_shard(shards[number], (results for _, results in own), scratch, advance)
            if not self._added and name not in manifest.columns:
                raise CorpusError(f"No sample of {store} could be given {name}: {describe_counts(self._without)}.")
            column = msgspec.structs.replace(self._column, samples=self._column.samples + self._added)
            column = with_symbols(column, self._symbols) if column.kind == PHONEMES else column
            if column.feature == PITCH:
                column = msgspec.structs.replace(column, **voiced_statistics(store, shards, name))
            catalog = self._write_catalog(shards, scratch)
            manifest = commit_change(store, manifest, catalog, shards=shards, columns=manifest.columns | {name: column})
        return manifest, ColumnSummary(
            str(store), name, self._added, dict(self._without), dict(self._without_word_ends)
        )

    def _write_shard(self, shard: Shard, chunks: Iterator[list[Made]], scratch: Path, advance: Any) -> Shard:
        keys = iter(read_parquet(self._store, shard.files["index"], ["key"])["key"].to_pylist())
        rows, before = [], self._added
        with closing(TarWriter(scratch / "tar")) as tar:
            for results in chunks:
                rows += [self._add(tar, next(keys), made) for made in results]
                advance(len(results))
            tar.finish()
        if self._added == before:
            return shard  # A later job may yet give it the column.
        write_index(
            rows, pa.schema(self._facts | dict.fromkeys(extent_fields(self._name), pa.int64())), scratch / "index"
        )
        stem = f"columns/{self._name}/{Path(shard.files['index'].path).stem}"
        if added_roles(self._name)[0] in shard.files:
            stem += f"-{next_generation(self._manifest):06d}"
        files = (
            publish_file(self._store, tar.path, f"{stem}.tar"),
            publish_file(self._store, scratch / "index", f"{stem}.parquet"),
        )
        return Shard(shard.samples, shard.files | dict(zip(added_roles(self._name), files, strict=True)))

    def _add(self, tar: TarWriter, key: str, made: Made) -> dict[str, Any]:
        name, codec = self._name, self._column.codec
        if made.codes is not None and codec:
            made.data, made.length = members.encode_codes(made.codes, codec.codebook_size), made.codes.shape[1]
        if made.data is None:
            self._without[made.why_not or ""] += 1
            return {}
        self._added += made.is_new
        self._symbols.update(made.symbols)
        if not all(made.word_ends.values()):
            self._without_word_ends["words don't match the text"] += 1
        row: dict[str, Any] = {f"{other}.word_ends": ends for other, ends in made.word_ends.items() if ends}
        self._filled.update(row)
        if self._column.feature == PITCH:
            row[f"{name}.voiced"] = Voiced.of(members.decode_array(made.data))
        extent = tar.add(f"{key}.{name}.{members.SUFFIXES[self._column.kind]}", made.data)
        return row | {f"{name}.length": made.length} | dict(zip(extent_fields(name), extent, strict=True))

    def _write_catalog(self, shards: Sequence[Shard], scratch: Path) -> Catalog:
        """The fields that this job gave values, anew for all samples: the new value, or else the old."""
        store, manifest, fields = self._store, self._manifest, sorted(self._filled)
        old = {field: catalog_values(store, manifest, field) for field in fields}

        def tables() -> Iterator[pa.Table]:
            for shard, before in zip(shards, manifest.shards, strict=True):
                values = {field: list(islice(old[field], shard.samples)) for field in fields}
                if shard is not before:
                    new = read_parquet(store, shard.files[added_roles(self._name)[1]], fields).to_pydict()
                    values = {f: [a or b for a, b in zip(new[f], values[f], strict=True)] for f in fields}
                yield pa.table(values, pa.schema({field: self._facts[field] for field in fields}))

        return write_catalog(store, tables(), scratch, next_generation(manifest))
