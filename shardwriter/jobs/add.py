"""`shardwriter.add`: another codec's codes, other phonemes, a feature, alignments or a user's own kind, as a column."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardwriter.codecs import Precision
from shardwriter.errors import SpeechShardsError, StorageError, UsageError
from shardwriter.format.forms import way_to_get
from shardwriter.format.index import METADATA_PREFIX, require_sound
from shardwriter.format.manifest import Column
from shardwriter.format.members import AUDIO, CODES, PHONEMES, PITCH, TRANSCRIPT, VECTOR
from shardwriter.jobs.assemble import Totals, commit_column
from shardwriter.jobs.columns.adding import ColumnInputs, ColumnWork, lacking_shards
from shardwriter.jobs.columns.alignment import plan_alignments
from shardwriter.jobs.columns.codec_choice import CodecChoice, CodecOption
from shardwriter.jobs.columns.codes import plan_codes
from shardwriter.jobs.columns.feature import FeatureFunction, plan_feature, plan_pitch
from shardwriter.jobs.columns.forced_alignment import plan_forced_alignments
from shardwriter.jobs.columns.kind import ColumnKind, Plan
from shardwriter.jobs.columns.phonemes import plan_phonemes
from shardwriter.jobs.columns.phonemizing.phonemizer import PhonemizerFunction
from shardwriter.jobs.columns.registry import KINDS, kind_of, require_column_name
from shardwriter.jobs.columns.scores import plan_score
from shardwriter.jobs.columns.transcripts import plan_transcripts
from shardwriter.jobs.editing.transcribing import findings, give_texts
from shardwriter.jobs.execution.building import Assignment
from shardwriter.jobs.execution.runner import Workers, make_shards
from shardwriter.jobs.execution.scratch import scratch_folder
from shardwriter.jobs.transaction.part import Part, PartChoice, parse_part
from shardwriter.jobs.transaction.records import OUTCOME, ColumnPlan, FinishedPart, JobRecord, digest
from shardwriter.jobs.transaction.recovery import OpenDataset, open_dataset, recover
from shardwriter.jobs.transaction.summary import ColumnSummary, Summary
from shardwriter.jobs.transaction.workspace import RELEASE, Workspace
from shardwriter.storage.store import Store
from shardwriter.storage.urls import StorageOptions, Url
from shardwriter.text.styles import ESPEAK

# `pack` has said why a new sample lacks one of these.
_MADE_BY_PACK = (AUDIO, CODES, PHONEMES)


def add(
    url: Url,
    *,
    codec: CodecOption = None,
    phonemizer: PhonemizerFunction | str | None = None,
    feature: FeatureFunction | str | None = None,
    alignments: Url | None = None,
    align: str | Path | None = None,
    score: str | None = None,
    transcribe: str | Path | None = None,
    column: ColumnKind | None = None,
    name: str | None = None,
    codebooks: int | None = None,
    precision: Precision | None = None,
    language: str | None = None,
    frame_rate: float | None = None,
    jobs: int | None = None,
    device: str = "auto",
    part: PartChoice | None = None,
    dask: Any = None,
    storage_options: StorageOptions | None = None,
    progress: bool = False,
) -> ColumnSummary:
    """Add one column, or complete it where shards lack it. docs/growing.md explains the arguments."""
    if language is not None and phonemizer is None and transcribe is None:
        phonemizer = ESPEAK
    kinds = codec, phonemizer, feature, alignments, align, score, transcribe, column
    if sum(kind is not None for kind in kinds) != 1:
        raise UsageError(
            "Say what to add, with exactly one of --codec, --phonemizer, --feature, --alignments, --align, --score "
            "and --transcribe."
        )
    if ((codebooks, precision) != (None, None) and codec is None) or (frame_rate is not None and not callable(feature)):
        raise UsageError("--codebooks and --precision go with --codec, and frame_rate= with your own feature function.")
    store, workers, own_part = Store(url, storage_options), Workers(jobs, device, dask, progress), parse_part(part)
    outcome = recover(store)
    dataset = open_dataset(store)
    if codec is not None:
        plan = plan_codes(dataset, name, CodecChoice(codec, codebooks, workers.device_here, precision=precision))
    elif phonemizer is not None:
        plan = plan_phonemes(dataset, name, phonemizer, language)
    elif alignments is not None:
        plan = plan_alignments(dataset, name, alignments, storage_options)
    elif align is not None:
        plan = plan_forced_alignments(dataset, name, align)
    elif score is not None:
        plan = plan_score(dataset, name, score, workers.device_here)
    elif transcribe is not None:
        plan = plan_transcripts(dataset, name, transcribe, language)
    elif callable(feature):
        plan = plan_feature(name, feature, frame_rate)
    elif feature == PITCH:
        plan = plan_pitch(name)
    elif column is None:
        raise UsageError(f"There is no feature {feature!r}. Use pitch, or a function, from Python.")
    elif type(column) not in KINDS.values():
        raise UsageError(f"column= takes an instance of a class that shardwriter.register_kind was given: {column!r}.")
    else:
        plan = Plan(name or column.form.kind, column)
    if outcome and outcome.column and outcome.is_of(_job(dataset, plan)):
        summary = outcome.column
    else:
        summary = _resume_or_write(dataset, plan, workers, own_part)
    return summary if own_part else end_column(store, summary, workers)


def end_column(store: Store, summary: ColumnSummary, workers: Workers) -> ColumnSummary:
    """After a column is committed. If it is one of transcripts, the samples that have no text now get theirs."""
    summary = _with_texts(store, summary, workers)
    store.remove(OUTCOME)
    return summary


def _with_texts(store: Store, summary: ColumnSummary, workers: Workers) -> ColumnSummary:
    dataset = open_dataset(store)
    lines = give_texts(dataset, summary.column, workers) + findings(dataset.manifest, summary.column)
    return replace(summary, notes=summary.notes + lines)


def _resume_or_write(dataset: OpenDataset, plan: Plan, workers: Workers, part: Part | None) -> ColumnSummary:
    """A job that was stopped between the two steps of transcribing has left texts to give. Those come first."""
    _checked_column(dataset, plan)
    if lines := give_texts(dataset, plan.name, workers, part):
        dataset = open_dataset(dataset.store)
        if part or not lacking_shards(dataset.store, dataset.manifest, plan):
            return ColumnSummary(str(dataset.store), plan.name, 0, {}, {}, lines)
    summary = _write(dataset, plan, workers, part)
    return replace(summary, notes=lines + summary.notes)


def end_packing(store: Store, summary: Summary, workers: Workers) -> Summary:
    """After new samples are committed: give them the columns that were added earlier, and say what was done."""
    notes, dataset = list[str](), open_dataset(store)
    # Transcripts come first, since other columns are made from the texts.
    for name in dataset.manifest.of_kind(TRANSCRIPT) | dataset.manifest.columns if summary.shards else ():
        try:
            if name not in _MADE_BY_PACK and (lines := _complete(dataset, name, workers)):
                notes, dataset = notes + lines, open_dataset(store)
        except StorageError:
            raise  # The same command goes on from here.
        except SpeechShardsError as error:
            notes.append(f"The new samples are committed, but lack {name} until `shardwriter add` is run: {error}")
    store.remove(OUTCOME)
    return replace(summary, notes=notes + summary.notes)


def _complete(dataset: OpenDataset, name: str, workers: Workers) -> list[str]:
    """Gives lines for the summary. Only an append completes a column, and a copy has the gaps of its source."""
    (store, manifest, _), column = dataset, dataset.manifest.columns[name]
    if manifest.generations and (lines := give_texts(dataset, name, workers)):  # A stopped run has left them.
        return lines + _complete(open_dataset(store), name, workers)
    if not (lacking := manifest.samples - column.samples):
        return []
    if column.kind == VECTOR:
        return [f"Samples without {name}: {lacking:,}; see `shardwriter update`"]
    plan = kind_of(column).again(dataset, name, workers.device_here) if manifest.generations else None
    if not (plan and lacking_shards(store, manifest, plan)):
        return [f"Samples without {name}: {lacking:,}; see `shardwriter add`"]
    return [str(_with_texts(store, _write(dataset, plan, workers, None, is_last=False), workers))]


def _job(dataset: OpenDataset, plan: Plan) -> JobRecord:
    settings = digest(plan.kind.origin(plan.kind.column()).replace(codec=None))  # Its identity has the codec.
    return JobRecord(f"add {plan.name}", RELEASE | {"settings": settings} | plan.kind.identity(), dataset.base)


def _write(
    dataset: OpenDataset, plan: Plan, workers: Workers, part: Part | None, is_last: bool = True
) -> ColumnSummary:
    (store, manifest, _), name = dataset, plan.name
    recorded = ColumnPlan(name, _checked_column(dataset, plan))
    if not (lacking := lacking_shards(store, manifest, plan)):
        raise UsageError(f"{store} already has the column {name}. Give another one its own --name.")
    workspace, work = Workspace(store, _job(dataset, plan), part), ColumnWork(store, manifest, plan)
    try:
        require_sound(pa.schema(work.fields).empty_table())
    except ValueError as error:
        raise UsageError(f"{name} can't be indexed: {error}. Metadata is bool_, int64, float64 or string.") from None
    numbers, inputs = workspace.part.share(lacking), ColumnInputs(store, manifest, (*work.reads, name))
    with workspace.claimed(), scratch_folder() as scratch:
        notes = make_shards(
            Assignment(workspace, numbers, inputs, work, plan.encoder), workers, scratch, f"Adding {name}"
        )
        workspace.finish_part(FinishedPart(list(numbers), recorded))
        if part:
            return replace(Totals(workspace, numbers).of_column(name), notes=notes)
        return replace(commit_column(workspace, recorded, numbers, manifest, is_last), notes=notes)


def _checked_column(dataset: OpenDataset, plan: Plan) -> Column:
    (store, manifest, _), (name, kind, _), column = dataset, plan, plan.kind.column()
    if lacking := next((need for need in kind.needs if need not in manifest.columns), None):
        way = way_to_get(lacking, lacking, store)
        raise UsageError(f"{store} has no {lacking} to compute {name} from. Get it with {way}.")
    require_column_name(name, column.kind, "Choose another with --name")
    if (stored := manifest.columns.get(name)) and not kind.continues(stored, column):
        raise UsageError(f"{store} already has a column {name}, made another way. Give this one its own --name.")
    if not stored and (
        taken := [one for one in kind.fields_of(column) if one.startswith(METADATA_PREFIX) and one in manifest.catalog]
    ):
        raise UsageError(f"{store} already has {taken[0]}, which {name} would replace. Rename that field of the kind.")
    return stored or column
