"""From the receipts of a job's shards to its summary, and to the dataset's next manifest."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.common.counts import describe_counts
from shardwriter.errors import CorpusError
from shardwriter.format.catalog import read_catalog
from shardwriter.format.index import WORD_ENDS, added_roles, fact_fields, read_index, read_parquet, sample_seconds
from shardwriter.format.manifest import Column, Manifest, Shard
from shardwriter.format.members import CODES
from shardwriter.jobs.columns.adding import catalog_tables, column_fields
from shardwriter.jobs.columns.kind import Written
from shardwriter.jobs.columns.phonemizing.vocabulary import require_listed
from shardwriter.jobs.columns.registry import kind_of, known_kind
from shardwriter.jobs.execution.scratch import scratch_folder
from shardwriter.jobs.splits.membership import Membership
from shardwriter.jobs.transaction.records import ColumnPlan, Outcome, PackPlan
from shardwriter.jobs.transaction.recovery import clear_up
from shardwriter.jobs.transaction.rejects import Rejects
from shardwriter.jobs.transaction.summary import ColumnSummary, Summary
from shardwriter.jobs.transaction.workspace import Workspace
from shardwriter.storage.store import Store


class Totals:
    """Of the receipts of some shards. `shards` are by number, for those that have files."""

    def __init__(self, workspace: Workspace, numbers: Sequence[int], rejects: Rejects | None = None) -> None:
        self._url, self.samples, self.seconds, self.copied = str(workspace.store), 0, 0.0, 0
        self.shards: dict[int, Shard] = {}
        self.symbols, self.filled = set[str](), set[str]()
        self.copied_symbols = defaultdict[str, set[str]](set)
        self.without, self.without_word_ends = Counter[str](), Counter[str]()
        for number, receipt in zip(numbers, workspace.receipts(numbers), strict=True):
            if receipt.files:
                self.shards[number] = Shard(receipt.samples, receipt.files)
            self.samples += receipt.samples
            self.seconds += receipt.seconds
            self.copied += receipt.copied
            self.symbols.update(receipt.symbols)
            for name, symbols in receipt.copied_symbols.items():
                self.copied_symbols[name] |= symbols
            self.filled.update(receipt.filled)
            self.without.update(receipt.without)
            self.without_word_ends.update(receipt.without_word_ends)
            if rejects:
                rejects.add_lines(receipt.rejected)

    def of_samples(self, rejects: Rejects) -> Summary:
        """Its time is still to be set."""
        return Summary(
            url=self._url,
            samples=self.samples,
            seconds=self.seconds,
            shards=len(self.shards),
            rejected=dict(sorted(rejects.counts.items())),
            rejected_path=rejects.path,
            without_phonemes=dict(self.without),
            without_word_ends=dict(self.without_word_ends),
            notes=[],
            elapsed_seconds=0.0,
        )

    def of_column(self, name: str) -> ColumnSummary:
        return ColumnSummary(self._url, name, self.samples, dict(self.without), dict(self.without_word_ends))


def commit_samples(workspace: Workspace, plan: PackPlan, numbers: Sequence[int], earlier: Manifest | None) -> Summary:
    with scratch_folder() as scratch, closing(Rejects(scratch, earlier, plan.max_rejected)) as rejects:
        rejects.inputs = plan.inputs
        if plan.listing_rejects:
            rejects.add_lines(workspace.store.lines(plan.listing_rejects))
        totals = Totals(workspace, numbers, rejects)
        rejects.check(workspace)
        if not totals.shards and not earlier:
            raise rejects.failure(workspace, "Every input was rejected", "Mend them and run again.")
        if plan.allowed_symbols is not None:
            require_listed(totals.symbols, plan.allowed_symbols)
        lists = {"rejected_files": [*(earlier.rejected_files if earlier else ()), rejects.publish(workspace)]}
        if plan.removed:
            lists["removed_files"] = workspace.publish_removed(earlier, (), plan.removed, scratch)
    counts = dict(sorted((rejects.counts + Counter(earlier.rejected if earlier else {})).items()))
    members = Membership(workspace.target, earlier, list(totals.shards.values()), plan.columns)
    if not plan.keeps_splits:
        members.place_new()
    if earlier and not totals.shards:
        manifest = earlier.changed({}, rejected=counts, **lists)
    else:
        manifest = _with_new_shards(workspace, earlier, plan, totals, members, rejected=counts, **lists)
    summary = replace(
        totals.of_samples(rejects),
        seconds=manifest.seconds - (earlier.seconds if earlier else 0),
        notes=[*members.notes(), *_notes(manifest, plan, totals.copied, members.moved[None])],
        cut=plan.cut,
    )
    workspace.commit(manifest, Outcome(workspace.job, pack=summary))
    return summary


def _with_new_shards(
    workspace: Workspace, earlier: Manifest | None, plan: PackPlan, totals: Totals, members: Membership, **changes: Any
) -> Manifest:
    """It writes their catalog. `changes` are further fields of the manifest."""
    store, stored = workspace.target, earlier.columns if earlier else {}
    counts = Counter({name: column.samples for name, column in stored.items()})
    samples, seconds = (earlier.samples, earlier.seconds) if earlier else (0, 0.0)
    splits, languages = map(Counter[str], (earlier.splits, earlier.languages) if earlier else ({}, {}))
    pieces = read_catalog(store, earlier, "speaker") if earlier and "speaker" in earlier.catalog else ()
    speakers = {name for piece in pieces for name in piece.drop_null().unique().to_pylist()}

    def facts() -> Iterator[pa.Table]:
        nonlocal samples, seconds
        for shard in totals.shards.values():
            index = read_parquet(store, shard.files["index"])
            placed = members.split_names(samples, len(index))
            index = index.set_column(index.column_names.index("split"), "split", placed)
            samples += len(index)
            seconds += pc.sum(sample_seconds(index, plan.columns)).as_py()
            speakers.update(index["speaker"].drop_null().unique().to_pylist())
            splits.update(placed.drop_null().to_pylist())
            languages.update(index["language"].to_pylist())
            fields = {field: index[field] for field in fact_fields(plan.metadata_types)}
            for name, own in plan.copied_fields.items():
                fields |= _copied_fields(store, shard, name, own)
            for name in plan.columns:
                own_index = read_index(store, shard, [name], ["key"]) if name in plan.copied_fields else index
                counts[name] += len(index) - own_index[f"{name}.size"].null_count
            yield pa.table(fields)

    with scratch_folder() as scratch:
        catalog = workspace.publish_catalog(earlier, facts(), scratch, appends=True)
    shards = [*(earlier.shards if earlier else ()), *totals.shards.values()]
    symbols = {name: totals.copied_symbols[name] if name in plan.copied_fields else totals.symbols for name in counts}
    packed = {
        name: _summarised(column, Written(store, shards, name, symbols[name]), counts[name])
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
        return earlier.changed(catalog, **changes)
    return Manifest(settings=plan.settings, catalog=catalog, **changes)


def _copied_fields(store: Store, shard: Shard, name: str, fields: list[str]) -> dict[str, pa.ChunkedArray]:
    if file := shard.files.get(added_roles(name)[1]):
        table = read_parquet(store, file, fields)
        return {field: table[field] for field in fields}
    return {field: pa.nulls(shard.samples, pa.int64() if field == f"{name}.length" else WORD_ENDS) for field in fields}


def _summarised(column: Column, written: Written, samples: int) -> Column:
    """The statistics of a kind that isn't registered stay true only if all of its samples were copied."""
    if kind := known_kind(column):
        return kind.summarise(column, written)
    return column if column.samples == samples else column.replace(statistics=None)


def _notes(manifest: Manifest, plan: PackPlan, copied: int, kept_out: int) -> Iterator[str]:
    if copied:
        yield f"Copied as FLAC, as the loader can't decode them where they lie: {copied:,}"
    if CODES in manifest.columns and (uncoded := manifest.samples - manifest.columns[CODES].samples):
        yield f"Samples without codes: {uncoded:,}. Pack with the --codec that made the others' codes."
    if manifest.splits and (unsplit := manifest.samples - sum(manifest.splits.values()) - kept_out):
        yield f"In no split: {unsplit:,}. `shardwriter split --rest NAME` gives them one."
    for name, column in plan.columns.items():
        if column.statistics and name in manifest.columns and not manifest.columns[name].statistics:
            yield f"The statistics of {name} are dropped, since its kind isn't registered to make them anew"
    if plan.mixed_fields:
        yield f"Metadata of mixed types, whose odd values filters take as missing: {', '.join(plan.mixed_fields)}"


def commit_column(
    workspace: Workspace, plan: ColumnPlan, numbers: Sequence[int], earlier: Manifest, is_last: bool = True
) -> ColumnSummary:
    """A column that is completed for an append isn't the last of its command's work, and leaves no outcome."""
    store, name, totals = workspace.store, plan.name, Totals(workspace, numbers)
    summary = totals.of_column(name)
    if not totals.samples:
        if name not in earlier.columns:
            raise CorpusError(f"No sample of {store} could be given {name}: {describe_counts(totals.without)}.")
        workspace.require_claim()
        clear_up(store)
        return summary
    shards = [
        Shard(shard.samples, shard.files | totals.shards[number].files) if number in totals.shards else shard
        for number, shard in enumerate(earlier.shards)
    ]
    column = plan.column.replace(samples=plan.column.samples + totals.samples)
    column = kind_of(column).summarise(column, Written(store, shards, name, totals.symbols))
    filled = {field: type for field, type in column_fields(earlier, name, column).items() if field in totals.filled}
    with scratch_folder() as scratch:
        catalog = workspace.publish_catalog(earlier, catalog_tables(store, earlier, shards, name, filled), scratch)
    manifest = earlier.changed(catalog, shards=shards, columns=earlier.columns | {name: column})
    workspace.commit(manifest, Outcome(workspace.job, column=summary) if is_last else None)
    return summary
