"""From the receipts of a job's shards to its summary, and to the dataset's next manifest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from shardwriter.common.counts import describe_counts
from shardwriter.errors import CorpusError
from shardwriter.format.manifest import Manifest, Shard
from shardwriter.jobs.columns.adding import column_fields, write_column_catalog
from shardwriter.jobs.columns.kind import Written
from shardwriter.jobs.columns.phonemizing.vocabulary import require_listed
from shardwriter.jobs.columns.registry import KINDS, kind_of
from shardwriter.jobs.packing.new_shards import with_new_shards
from shardwriter.jobs.splits.membership import Membership
from shardwriter.jobs.transaction.next_manifest import catalog_folder, changed_manifest
from shardwriter.jobs.transaction.records import ColumnPlan, Outcome, PackPlan
from shardwriter.jobs.transaction.recovery import clear_up
from shardwriter.jobs.transaction.rejects import Rejects, rejected_path
from shardwriter.jobs.transaction.summary import ColumnSummary, Summary
from shardwriter.jobs.transaction.workspace import Workspace


class Totals:
    """Of the receipts of some shards. `shards` are by number, for those that have files."""

    def __init__(self, workspace: Workspace, numbers: Sequence[int], rejects: Rejects | None = None) -> None:
        self._url, self.samples, self.seconds, self.copied = str(workspace.store), 0, 0.0, 0
        self.shards: dict[int, Shard] = {}
        self.symbols, self.filled = set[str](), set[str]()
        self.without, self.without_word_ends = Counter[str](), Counter[str]()
        for number, receipt in zip(numbers, workspace.receipts(numbers), strict=True):
            if receipt.files:
                self.shards[number] = Shard(receipt.samples, receipt.files)
            self.samples += receipt.samples
            self.seconds += receipt.seconds
            self.copied += receipt.copied
            self.symbols.update(receipt.symbols)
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


def commit_samples(
    workspace: Workspace, plan: PackPlan, numbers: Sequence[int], earlier: Manifest | None, scratch: Path
) -> Summary:
    with closing(Rejects(scratch / "all-rejects", rejected_path(earlier), plan.max_rejected)) as rejects:
        rejects.inputs = plan.inputs
        if plan.listing_rejects:
            rejects.add_lines(workspace.store.lines(plan.listing_rejects))
        totals = Totals(workspace, numbers, rejects)
        rejects.check(workspace)
        if not totals.shards and not earlier:
            raise rejects.failure(workspace, "Every input was rejected", "Mend them and run again.")
        if plan.allowed_symbols is not None:
            require_listed(totals.symbols, plan.allowed_symbols)
        files = [*(earlier.rejected_files if earlier else ()), rejects.publish(workspace)]
    counts = dict(sorted((rejects.counts + Counter(earlier.rejected if earlier else {})).items()))
    workspace.announce("catalog", [catalog_folder(earlier)])
    store, shards = workspace.target, list(totals.shards.values())
    members = Membership(store, earlier, shards, plan.columns)
    members.place_new()
    manifest = with_new_shards(
        store, earlier, plan, shards, totals.symbols, members, scratch, rejected=counts, rejected_files=files
    )
    summary = replace(
        totals.of_samples(rejects),
        seconds=manifest.seconds - (earlier.seconds if earlier else 0),
        notes=[*members.notes(), *_notes(manifest, plan, totals.copied, members.moved[None])],
    )
    workspace.commit(manifest, Outcome(workspace.job, pack=summary))
    return summary


def _notes(manifest: Manifest, plan: PackPlan, copied: int, kept_out: int) -> Iterator[str]:
    if copied:
        yield f"Copied as FLAC, as the loader can't decode them where they lie: {copied:,}"
    for name in (name for name in plan.columns if name in manifest.columns and name in KINDS):
        if KINDS[name].if_lacking and (lacking := manifest.samples - manifest.columns[name].samples):
            yield f"Samples without {name}: {lacking:,}. {KINDS[name].if_lacking}"
    if manifest.splits and (unsplit := manifest.samples - sum(manifest.splits.values()) - kept_out):
        yield f"In no split: {unsplit:,}. `shardwriter split --rest NAME` gives them one."
    if plan.mixed_fields:
        yield f"Metadata of mixed types, whose odd values filters take as missing: {', '.join(plan.mixed_fields)}"


def commit_column(
    workspace: Workspace,
    plan: ColumnPlan,
    numbers: Sequence[int],
    earlier: Manifest,
    scratch: Path,
    is_last: bool = True,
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
    fields = {
        field: type for field, type in sorted(column_fields(earlier, name, column).items()) if field in totals.filled
    }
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
