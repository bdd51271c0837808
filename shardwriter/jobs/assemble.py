"""From the receipts of a job's shards to its summary, and to the dataset's next manifest."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from shardwriter.common.counts import describe_counts
from shardwriter.errors import CorpusError
from shardwriter.format.manifest import File, Manifest, Shard
from shardwriter.format.members import CODES, PHONEMES
from shardwriter.jobs.columns.column import column_facts, write_column_catalog
from shardwriter.jobs.columns.vocabulary import require_listed, with_symbols
from shardwriter.jobs.columns.voiced import PITCH, voiced_statistics
from shardwriter.jobs.splits.membership import Membership
from shardwriter.jobs.summary import ColumnSummary, Summary
from shardwriter.jobs.transaction.next_manifest import NewShards, catalog_folder, changed_manifest, with_new_shards
from shardwriter.jobs.transaction.records import ColumnPlan, Outcome, PackPlan, Receipt
from shardwriter.jobs.transaction.recovery import clear_up
from shardwriter.jobs.transaction.rejects import Rejects, rejected_path
from shardwriter.jobs.transaction.workspace import Workspace


@dataclass
class Totals:
    """`files` are by shard, for those that have any."""

    files: dict[int, Shard] = field(default_factory=dict)
    samples: int = 0
    seconds: float = 0.0
    copied: int = 0
    symbols: set[str] = field(default_factory=set)
    filled: set[str] = field(default_factory=set)
    without: Counter[str] = field(default_factory=Counter)
    without_word_ends: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, workspace: Workspace, numbers: Sequence[int], rejects: Rejects | None = None) -> "Totals":
        totals = cls()
        for number, receipt in zip(numbers, workspace.receipts(numbers), strict=True):
            totals._add(number, receipt)
            if rejects:
                rejects.add_lines(receipt.rejected)
        return totals

    def _add(self, number: int, receipt: Receipt) -> None:
        if receipt.files:
            self.files[number] = Shard(receipt.samples, receipt.files)
        self.samples += receipt.samples
        self.seconds += receipt.seconds
        self.copied += receipt.copied
        self.symbols.update(receipt.symbols)
        self.filled.update(receipt.filled)
        self.without.update(receipt.without)
        self.without_word_ends.update(receipt.without_word_ends)

    def of_samples(self, url: str, rejects: Rejects, rejected_path: str) -> Summary:
        """Its time is still to be set."""
        return Summary(
            url=url,
            samples=self.samples,
            seconds=self.seconds,
            shards=len(self.files),
            rejected=dict(sorted(rejects.counts.items())),
            rejected_path=rejected_path,
            without_phonemes=dict(self.without),
            without_word_ends=dict(self.without_word_ends),
            notes=[],
            elapsed_seconds=0.0,
        )

    def of_column(self, url: str, name: str) -> ColumnSummary:
        return ColumnSummary(url, name, self.samples, dict(self.without), dict(self.without_word_ends))


def commit_samples(
    workspace: Workspace, plan: PackPlan, numbers: Sequence[int], earlier: Manifest | None, scratch: Path
) -> Summary:
    path = rejected_path(earlier)
    with closing(Rejects(scratch / "all-rejects", path, plan.max_rejected)) as rejects:
        rejects.inputs = plan.inputs
        if plan.listing_rejects:
            rejects.add_lines(_lines(workspace.store.chunks(plan.listing_rejects)))
        totals = Totals.of(workspace, numbers, rejects)
        rejects.check(workspace)
        if not totals.files and not earlier:
            raise rejects.failure(workspace, "Every input was rejected", "Mend them and run again.")
        if plan.has_vocab:
            require_listed(totals.symbols, plan.phonemes.vocabulary or ())
        rejected_file: File = rejects.publish(workspace)
    new = NewShards(
        list(totals.files.values()),
        plan.settings,
        plan.codec,
        plan.phonemes,
        totals.symbols,
        plan.metadata_types,
        rejects.counts,
        rejected_file,
    )
    workspace.announce("catalog", [catalog_folder(earlier)])
    members = Membership(workspace.target, earlier, new.shards, plan.codec)
    members.place_new()
    manifest = with_new_shards(workspace.target, new, earlier, members, scratch)
    summary = replace(
        totals.of_samples(str(workspace.store), rejects, path),
        seconds=manifest.seconds - (earlier.seconds if earlier else 0),
        notes=members.notes() + _notes(manifest, totals.copied, plan.mixed_fields, members.moved[None]),
    )
    workspace.commit(manifest, Outcome(workspace.job, pack=summary))
    return summary


def _lines(chunks: Iterable[bytes]) -> Iterable[bytes]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines


def _notes(manifest: Manifest, copied: int, mixed_fields: list[str], kept_out: int) -> list[str]:
    notes = []
    if copied:
        notes.append(f"Copied as FLAC, as the loader can't decode them where they lie: {copied:,}")
    if CODES in manifest.columns and (uncoded := manifest.samples - manifest.columns[CODES].samples):
        notes.append(f"Samples without codes: {uncoded:,}. Pack with the --codec that made the others' codes.")
    if manifest.splits and (unsplit := manifest.samples - sum(manifest.splits.values()) - kept_out):
        notes.append(f"In no split: {unsplit:,}. `shardwriter split --rest NAME` gives them one.")
    if mixed_fields:
        notes.append(f"Metadata of mixed types, whose odd values filters take as missing: {', '.join(mixed_fields)}")
    return notes


def commit_column(
    workspace: Workspace,
    plan: ColumnPlan,
    numbers: Sequence[int],
    earlier: Manifest,
    scratch: Path,
    is_last: bool = True,
) -> ColumnSummary:
    """A column that is completed for an append isn't the last of its command's work, and leaves no outcome."""
    store, name, totals = workspace.store, plan.name, Totals.of(workspace, numbers)
    summary = totals.of_column(str(store), name)
    if not totals.samples:
        if name not in earlier.columns:
            raise CorpusError(f"No sample of {store} could be given {name}: {describe_counts(totals.without)}.")
        workspace.require_claim()
        clear_up(store)
        return summary
    shards = [
        Shard(shard.samples, shard.files | totals.files[number].files) if number in totals.files else shard
        for number, shard in enumerate(earlier.shards)
    ]
    column = msgspec.structs.replace(plan.column, samples=plan.column.samples + totals.samples)
    if column.kind == PHONEMES:
        column = with_symbols(column, totals.symbols)
    if column.feature == PITCH:
        column = msgspec.structs.replace(column, **voiced_statistics(store, shards, name))
    facts = column_facts(earlier, name, column)
    fields = {field: facts[field] for field in sorted({f"{name}.length", *totals.filled})}
    workspace.announce("catalog", [catalog_folder(earlier)])
    catalog = write_column_catalog(store, earlier, shards, name, fields, scratch)
    manifest = changed_manifest(earlier, catalog, shards=shards, columns=earlier.columns | {name: column})
    workspace.commit(manifest, Outcome(workspace.job, column=summary) if is_last else None)
    return summary


def progress_notes(workspace: Workspace, kept_shards: int, is_part: bool) -> list[str]:
    notes = [f"Shards kept from an earlier run: {kept_shards:,}"] if kept_shards else []
    if is_part:
        notes.append(
            f"Part {workspace.part} is finished. When all parts are, run `shardwriter commit {workspace.store}`."
        )
    return notes
