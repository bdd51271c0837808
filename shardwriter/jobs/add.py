"""`shardwriter.add`: another codec's codes, other phonemes, a feature or alignments, as a column."""

import re
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import msgspec

from shardwriter.audio import pitch
from shardwriter.codecs import Precision
from shardwriter.corpora.textgrids.tiers import AlignmentFolder
from shardwriter.errors import SpeechShardsError, StorageError, UsageError, require_positive
from shardwriter.format.catalog import catalog_values
from shardwriter.format.index import BASE_COLUMNS
from shardwriter.format.manifest import Column, Manifest
from shardwriter.format.members import ALIGNMENT, AUDIO, CODES, FEATURE, PHONEMES
from shardwriter.jobs.assemble import Totals, commit_column, progress_notes
from shardwriter.jobs.columns.codes import CodecChoice, codec_identity
from shardwriter.jobs.columns.column import ColumnInputs, ColumnWork, lacking_shards
from shardwriter.jobs.columns.conventions import Convention, difference
from shardwriter.jobs.columns.languages import require_english_dataset
from shardwriter.jobs.columns.makers import (
    AlignmentMaker,
    CodesMaker,
    FeatureFunction,
    FeatureMaker,
    Maker,
    PhonemesMaker,
)
from shardwriter.jobs.columns.phonemes import ESPEAK, Phonemizer, PhonemizerFunction, made_by_espeak
from shardwriter.jobs.columns.vocabulary import espeak_table, with_table
from shardwriter.jobs.columns.voiced import PITCH
from shardwriter.jobs.execution.runner import Encoder, Workers, make_shards
from shardwriter.jobs.execution.scratch import scratch_folder
from shardwriter.jobs.summary import ColumnSummary, Summary
from shardwriter.jobs.transaction.input_versions import folder_version, function_version, phonemizer_identity
from shardwriter.jobs.transaction.part import WHOLE, Part, PartChoice, parse_part
from shardwriter.jobs.transaction.records import OUTCOME, ColumnPlan, FinishedPart, JobRecord, digest
from shardwriter.jobs.transaction.recovery import open_dataset, recover
from shardwriter.jobs.transaction.workspace import RELEASE, Workspace
from shardwriter.storage.store import StorageOptions, Store, Url
from shardwriter.text.voices import require_voice

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec


@dataclass(frozen=True)
class _Plan:
    name: str
    column: Column
    maker: Maker
    identity: dict[str, str] = field(default_factory=dict)
    encoder: Encoder | None = None

    def job(self, base: str | None) -> JobRecord:
        origin = msgspec.structs.replace(_origin(self.column), codec=None)
        return JobRecord(f"add {self.name}", RELEASE | {"settings": digest(origin)} | self.identity, base)


def add(
    url: Url,
    *,
    codec: "Url | Codec | None" = None,
    phonemizer: PhonemizerFunction | str | None = None,
    feature: FeatureFunction | str | None = None,
    alignments: Url | None = None,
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
    if language is not None and phonemizer is None:
        phonemizer = ESPEAK
    if sum(kind is not None for kind in (codec, phonemizer, feature, alignments)) != 1:
        raise UsageError("Say what to add, with exactly one of --codec, --phonemizer, --feature and --alignments.")
    if ((codebooks, precision) != (None, None) and codec is None) or (frame_rate is not None and not callable(feature)):
        raise UsageError("--codebooks and --precision go with --codec, and frame_rate= with your own feature function.")
    store, workers, own_part = Store(url, storage_options), Workers(jobs, device, dask, progress), parse_part(part)
    outcome = recover(store)
    manifest, base = open_dataset(store)
    if codec is not None:
        plan = _plan_codes(manifest, name, codec, codebooks, workers.device_here, precision)
    elif phonemizer is not None:
        plan = _plan_phonemes(store, manifest, name, Phonemizer.choose(phonemizer), language)
    elif feature is not None:
        plan = _plan_feature(name, feature, frame_rate)
    else:
        folder = AlignmentFolder(alignments or "", storage_options)
        folder.expect(catalog_values(store, manifest, "id"))
        plan = _plan_alignments(manifest, name, folder)
        plan.identity["TextGrids"] = folder_version(alignments or "", storage_options, ".textgrid")
    if AUDIO in plan.maker.reads and AUDIO not in manifest.columns:
        raise UsageError(f"{store} has no audio to compute {plan.name} from. Pack it with its audio.")
    if outcome and outcome.column and outcome.is_of(plan.job(base)):
        summary = outcome.column
    else:
        summary = _write(store, manifest, base, plan, workers, own_part)
    if own_part is None:
        store.remove(OUTCOME)
    return summary


def end_packing(store: Store, summary: Summary, workers: Workers) -> Summary:
    """After new samples are committed: give them the columns that were added earlier, and say what was done."""
    notes, (manifest, base) = [], open_dataset(store)
    for name, column in manifest.columns.items() if summary.shards else ():
        if name in (CODES, PHONEMES, AUDIO) or column.samples == manifest.samples:
            continue
        try:
            if column.codec and column.codec.source:
                codebooks, precision = column.codec.codebooks, column.codec.precision or None
                plan = _plan_codes(manifest, name, column.codec.source, codebooks, workers.device_here, precision)
            elif made_by_espeak(column):
                plan = _plan_phonemes(store, manifest, name, Phonemizer.choose(ESPEAK), column.language)
            elif column.feature == PITCH:
                plan = _plan_feature(name, PITCH, None)
            else:
                notes.append(f"Samples without {name}: {manifest.samples - column.samples:,}; see `shardwriter add`")
                continue
            notes.append(str(_write(store, manifest, base, plan, workers, None, is_last=False)))
            manifest, base = open_dataset(store)
        except StorageError:
            raise  # The same command goes on from here.
        except SpeechShardsError as error:
            notes.append(f"The new samples are committed, but lack {name} until `shardwriter add` is run: {error}")
    store.remove(OUTCOME)
    return replace(summary, notes=notes + summary.notes)


def _write(
    store: Store,
    manifest: Manifest,
    base: str | None,
    plan: _Plan,
    workers: Workers,
    part: Part | None,
    is_last: bool = True,
) -> ColumnSummary:
    name, column = plan.name, _checked_column(store, manifest, plan)
    lacking = lacking_shards(store, manifest, name)
    if not lacking:
        raise UsageError(f"{store} already has the column {name}. Give another one its own --name.")
    workspace = Workspace(store, plan.job(base), part or WHOLE)
    numbers, inputs = workspace.part.share(lacking), ColumnInputs(store, manifest, (*plan.maker.reads, name))
    work, recorded = ColumnWork.of(store, manifest, plan.maker, name, column), ColumnPlan(name, column)
    with workspace.claimed(), scratch_folder() as scratch:
        kept = make_shards(workspace, numbers, inputs, work, plan.encoder, workers, scratch, f"Adding {name}")
        workspace.finish_part(FinishedPart(list(numbers), recorded), commits=part is None)
        if part:
            summary = Totals.of(workspace, numbers).of_column(str(store), name)
        else:
            summary = commit_column(workspace, recorded, numbers, manifest, scratch, is_last)
    return replace(summary, notes=progress_notes(workspace, kept, part is not None))


def _checked_column(store: Store, manifest: Manifest, plan: _Plan) -> Column:
    name, column = plan.name, plan.column
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name) or name == "metadata":
        raise UsageError(
            f"{name!r} can't name a column. Use up to 40 lower-case letters, digits, _ and -, with --name."
        )
    if name in BASE_COLUMNS and name != column.kind:
        raise UsageError(f"The name {name} is kept for {name}. Choose another with --name.")
    if (stored := manifest.columns.get(name)) and _origin(stored) != _origin(column):
        raise UsageError(f"{store} already has a column {name}, made another way. Give this one its own --name.")
    return stored or column


def _origin(column: Column) -> Column:
    """What decides a column's content. Where the weights lie doesn't, and espeak's version is checked apart."""
    codec = column.codec and msgspec.structs.replace(column.codec, source=None)
    phonemizer = ESPEAK if made_by_espeak(column) else column.phonemizer
    return msgspec.structs.replace(
        column, samples=0, vocabulary=None, used=None, mean=None, std=None, codec=codec, phonemizer=phonemizer
    )


def _plan_codes(
    manifest: Manifest,
    name: str | None,
    choice: "Url | Codec",
    codebooks: int | None,
    device: str,
    precision: Precision | None,
) -> _Plan:
    chooser = CodecChoice(choice, codebooks, device, precision=precision)
    codec, info = chooser.settle()
    if codec is None or info is None:
        raise UsageError("--codec must be mimi, encodec_24khz or a checkpoint's path.")
    column = Column(kind=CODES, samples=0, codec=info)
    name = name or _default_name(manifest, column, info.name)
    return _Plan(name, column, CodesMaker(codec.sample_rate), codec_identity(info), Encoder(codec, chooser.by_name))


def _plan_phonemes(
    store: Store, manifest: Manifest, name: str | None, phonemizer: Phonemizer, language: str | None
) -> _Plan:
    if phonemizer.function is None:
        raise UsageError("--phonemizer must be espeak, or a function, from Python.")
    if phonemizer.is_espeak and language is not None:
        require_voice(language)
    column = Column(kind=PHONEMES, samples=0, phonemizer=phonemizer.name, language=language)
    name = name or _default_name(manifest, column, f"{PHONEMES}_{language}" if language else PHONEMES)
    alignments = tuple(other for other, stored in manifest.columns.items() if stored.kind == ALIGNMENT)
    phonemizer, assumed = replace(phonemizer, language=language), None
    languages = [language] if language else list(manifest.languages)
    if phonemizer.is_espeak and language is None and manifest.settings.assumes_english:
        assumed = manifest.settings.language
        require_english_dataset(store, manifest)
    if (stored := manifest.columns.get(name)) and _origin(stored) == _origin(column):
        made = Convention(phonemizer.name, "that are still to be made", Counter(languages), has_markup=True)
        if why := difference(old := Convention.of_column(store, manifest, name), made, phonemizer, is_stored=True):
            raise UsageError(f"The phonemes {old}, and those {made}. {why}. Give the new ones their own --name.")
    column = with_table(column, espeak_table(languages) if phonemizer.is_espeak else ())
    return _Plan(name, column, PhonemesMaker(name, phonemizer, alignments, assumed), phonemizer_identity(phonemizer))


def _plan_feature(name: str | None, feature: FeatureFunction | str, frame_rate: float | None) -> _Plan:
    if callable(feature):
        require_positive("frame_rate, the feature's frames a second,", frame_rate)
        label = getattr(feature, "__name__", type(feature).__name__)
        column = Column(kind=FEATURE, samples=0, feature=f"function {label}", frame_rate=float(frame_rate or 0))
        return _Plan(name or label, column, FeatureMaker(feature), {"function": digest(function_version(feature))})
    if feature != PITCH:
        raise UsageError(f"There is no feature {feature!r}. Use pitch, or a function, from Python.")
    pitch.require_librosa()
    column = Column(kind=FEATURE, samples=0, feature=PITCH, frame_rate=pitch.FRAME_RATE)
    return _Plan(name or PITCH, column, FeatureMaker(pitch.pitch))


def _plan_alignments(manifest: Manifest, name: str | None, folder: AlignmentFolder) -> _Plan:
    if manifest.settings.audio.trim_silence:
        warnings.warn("The audio was trimmed, so only TextGrids made from `shardwriter export` fit it.", stacklevel=1)
    # Phonemes of another origin get word ends only where they have as many words as the alignment.
    phonemes = {
        other: replace(
            Phonemizer.choose(ESPEAK if made_by_espeak(column) else None),
            language=column.language,
        )
        for other, column in manifest.columns.items()
        if column.kind == PHONEMES
    }
    identity = {
        key: value for one in phonemes.values() if one.is_espeak for key, value in phonemizer_identity(one).items()
    }
    return _Plan(name or ALIGNMENT, Column(kind=ALIGNMENT, samples=0), AlignmentMaker(folder, phonemes), identity)


def _default_name(manifest: Manifest, column: Column, otherwise: str) -> str:
    """The kind's own name, which recipes read by default, unless another column has it."""
    first = manifest.columns.get(column.kind)
    return (
        column.kind
        if first is None or _origin(first) == _origin(column)
        else re.sub(r"[^a-z0-9_-]", "_", otherwise.lower())
    )
