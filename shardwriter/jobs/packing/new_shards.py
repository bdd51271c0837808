"""The manifest and the catalog that make new shards part of a dataset."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.format.catalog import read_catalog, write_catalog
from shardwriter.format.index import fact_fields, read_parquet, sample_seconds
from shardwriter.format.manifest import Manifest, Shard
from shardwriter.jobs.columns.kind import Written
from shardwriter.jobs.columns.registry import KINDS
from shardwriter.jobs.splits.membership import Membership
from shardwriter.jobs.transaction.next_manifest import changed_manifest, next_generation
from shardwriter.jobs.transaction.records import PackPlan
from shardwriter.storage.store import Store


def with_new_shards(
    store: Store,
    earlier: Manifest | None,
    plan: PackPlan,
    new: Sequence[Shard],
    symbols: set[str],
    members: Membership,
    scratch: Path,
    **changes: Any,
) -> Manifest:
    """`symbols` are those of the `new` shards, and `changes` are further fields of the manifest."""
    if earlier and not new:
        return changed_manifest(earlier, {}, **changes)
    stored = earlier.columns if earlier else {}
    counts = Counter({name: column.samples for name, column in stored.items()})
    samples, seconds = (earlier.samples, earlier.seconds) if earlier else (0, 0.0)
    splits, languages = map(Counter[str], (earlier.splits, earlier.languages) if earlier else ({}, {}))
    pieces = read_catalog(store, earlier, "speaker") if earlier and "speaker" in earlier.catalog else ()
    speakers = {name for piece in pieces for name in piece.drop_null().unique().to_pylist()}

    def facts() -> Iterator[pa.Table]:
        nonlocal samples, seconds
        for shard in new:
            index = read_parquet(store, shard.files["index"])
            index = index.set_column(
                index.column_names.index("split"), "split", members.split_names(samples, len(index))
            )
            samples += len(index)
            seconds += pc.sum(sample_seconds(index, plan.columns)).as_py()
            speakers.update(index["speaker"].drop_null().unique().to_pylist())
            splits.update(index["split"].drop_null().to_pylist())
            languages.update(index["language"].to_pylist())
            counts.update({name: len(index) - index[f"{name}.size"].null_count for name in plan.columns})
            yield index.select(list(fact_fields(plan.metadata_types)))

    catalog = write_catalog(store, facts(), scratch, next_generation(earlier), earlier)
    shards = [*(earlier.shards if earlier else ()), *new]
    packed = {
        name: KINDS[name].summarise(column, Written(store, shards, name, symbols)) if name in KINDS else column
        for name, column in plan.columns.items()
    }
    columns = packed | stored | packed  # Those that were added later come last.
    changes |= {
        "samples": samples,
        "seconds": seconds,
        "speakers": len(speakers),
        "splits": dict(sorted(splits.items())),
        "languages": dict(sorted(languages.items())),
        "columns": {name: column.replace(samples=counts[name]) for name, column in columns.items() if counts[name]},
        "shards": shards,
    }
    if earlier:
        return changed_manifest(earlier, catalog, **changes)
    return Manifest(settings=plan.settings, catalog=catalog, **changes)
