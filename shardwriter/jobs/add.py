"""`shardwriter.add`: another codec's codes, other phonemes, a feature or alignments, as a column."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import msgspec

from shardwriter.audio import pitch
from shardwriter.corpora.textgrid import AlignmentFolder
from shardwriter.errors import SpeechShardsError, UsageError, require_positive
from shardwriter.format.catalog import catalog_values
from shardwriter.format.index import BASE_COLUMNS
from shardwriter.format.manifest import Column, Manifest, read_manifest
from shardwriter.format.members import ALIGNMENT, AUDIO, CODES, FEATURE, PHONEMES
from shardwriter.jobs.codes import CodecChoice
from shardwriter.jobs.column import ColumnWriter
from shardwriter.jobs.makers import AlignmentMaker, CodesMaker, FeatureFunction, FeatureMaker, Maker, PhonemesMaker
from shardwriter.jobs.parallel import choose_jobs
from shardwriter.jobs.phonemes import ESPEAK, Phonemizer, PhonemizerFunction, made_by_espeak
from shardwriter.jobs.summary import ColumnSummary
from shardwriter.jobs.voiced import PITCH
from shardwriter.storage.store import StorageOptions, Store, Url
from shardwriter.text.espeak import require_voice

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec


@dataclass(frozen=True)
class _Plan:
    name: str
    column: Column
    maker: Maker
    codec: "Codec | None" = None


def add(
    url: Url,
    *,
    codec: "Url | Codec | None" = None,
    phonemizer: PhonemizerFunction | str | None = None,
    feature: FeatureFunction | str | None = None,
    alignments: Url | None = None,
    name: str | None = None,
    codebooks: int | None = None,
    language: str | None = None,
    frame_rate: float | None = None,
    jobs: int | None = None,
    device: str = "auto",
    storage_options: StorageOptions | None = None,
    progress: bool = False,
) -> ColumnSummary:
    """Add one column, or complete it where shards lack it. docs/growing.md explains the arguments."""
    if language is not None and phonemizer is None:
        phonemizer = ESPEAK
    if sum(kind is not None for kind in (codec, phonemizer, feature, alignments)) != 1:
        raise UsageError("Say what to add, with exactly one of --codec, --phonemizer, --feature and --alignments.")
    if (codebooks is not None and codec is None) or (frame_rate is not None and not callable(feature)):
        raise UsageError("--codebooks goes with --codec, and frame_rate= with a feature function of your own.")
    store, processes = Store(url, storage_options), choose_jobs(jobs)
    manifest = read_manifest(store)
    if codec is not None:
        plan = _plan_codes(manifest, name, codec, codebooks, device)
    elif phonemizer is not None:
        plan = _plan_phonemes(manifest, name, Phonemizer.choose(phonemizer), language)
    elif feature is not None:
        plan = _plan_feature(name, feature, frame_rate)
    else:
        folder = AlignmentFolder(alignments or "", storage_options)
        folder.expect(catalog_values(store, manifest, "id"))
        plan = _plan_alignments(manifest, name, folder)
    if AUDIO in plan.maker.reads and AUDIO not in manifest.columns:
        raise UsageError(f"{store} has no audio to compute {plan.name} from. Pack it with its audio.")
    return _writer(store, manifest, plan).write(plan.maker, plan.codec, processes, progress)[1]


def fill_added_columns(store: Store, manifest: Manifest, jobs: int | None, device: str, progress: bool) -> list[str]:
    """After an append: give the new shards the columns that were added earlier. Says what it did and didn't."""
    notes = []
    for name, column in manifest.columns.items():
        if name in (CODES, PHONEMES, AUDIO) or column.samples == manifest.samples:
            continue
        try:
            if column.codec and column.codec.source:
                plan = _plan_codes(manifest, name, column.codec.source, column.codec.codebooks, device)
            elif made_by_espeak(column):
                plan = _plan_phonemes(manifest, name, Phonemizer.choose(ESPEAK), column.language)
            elif column.feature == PITCH:
                plan = _plan_feature(name, PITCH, None)
            else:
                notes.append(f"Samples without {name}: {manifest.samples - column.samples:,}; see `shardwriter add`")
                continue
            manifest, summary = _writer(store, manifest, plan).write(
                plan.maker, plan.codec, choose_jobs(jobs), progress
            )
            notes.append(str(summary))
        except SpeechShardsError as error:
            notes.append(f"The new samples are committed, but lack {name} until `shardwriter add` is run: {error}")
    return notes


def _writer(store: Store, manifest: Manifest, plan: _Plan) -> ColumnWriter:
    name, column = plan.name, plan.column
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name) or name == "metadata":
        raise UsageError(
            f"{name!r} can't name a column. Use up to 40 lower-case letters, digits, _ and -, with --name."
        )
    if name in BASE_COLUMNS and name != column.kind:
        raise UsageError(f"The name {name} is kept for {name}. Choose another with --name.")
    if (stored := manifest.columns.get(name)) and _origin(stored) != _origin(column):
        raise UsageError(f"{store} already has a column {name}, made another way. Give this one its own --name.")
    return ColumnWriter(store, manifest, name, stored or column)


def _origin(column: Column) -> Column:
    """What decides a column's content. Where the weights lie doesn't, and nor does espeak's version."""
    codec = column.codec and msgspec.structs.replace(column.codec, source=None)
    phonemizer = ESPEAK if made_by_espeak(column) else column.phonemizer
    return msgspec.structs.replace(
        column, samples=0, vocabulary=None, mean=None, std=None, codec=codec, phonemizer=phonemizer
    )


def _plan_codes(
    manifest: Manifest, name: str | None, choice: "Url | Codec", codebooks: int | None, device: str
) -> _Plan:
    codec, info = CodecChoice(choice, codebooks, device).settle()
    if codec is None or info is None:
        raise UsageError("--codec must be mimi, encodec_24khz or a checkpoint's path.")
    column = Column(kind=CODES, samples=0, codec=info)
    return _Plan(name or _default_name(manifest, column, info.name), column, CodesMaker(codec.sample_rate), codec)


def _plan_phonemes(manifest: Manifest, name: str | None, phonemizer: Phonemizer, language: str | None) -> _Plan:
    if phonemizer.function is None:
        raise UsageError("--phonemizer must be espeak, or a function, from Python.")
    if phonemizer.is_espeak and language is not None:
        require_voice(language)
    column = Column(kind=PHONEMES, samples=0, phonemizer=phonemizer.name, language=language)
    name = name or _default_name(manifest, column, f"{PHONEMES}_{language}" if language else PHONEMES)
    alignments = tuple(other for other, stored in manifest.columns.items() if stored.kind == ALIGNMENT)
    return _Plan(name, column, PhonemesMaker(name, replace(phonemizer, language=language), alignments))


def _plan_feature(name: str | None, feature: FeatureFunction | str, frame_rate: float | None) -> _Plan:
    if callable(feature):
        require_positive("frame_rate, the feature's frames a second,", frame_rate)
        label = getattr(feature, "__name__", type(feature).__name__)
        column = Column(kind=FEATURE, samples=0, feature=f"function {label}", frame_rate=float(frame_rate or 0))
        return _Plan(name or label, column, FeatureMaker(feature))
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
    return _Plan(name or ALIGNMENT, Column(kind=ALIGNMENT, samples=0), AlignmentMaker(folder, phonemes))


def _default_name(manifest: Manifest, column: Column, otherwise: str) -> str:
    """The kind's own name, which recipes read by default, unless another column has it."""
    first = manifest.columns.get(column.kind)
    return (
        column.kind
        if first is None or _origin(first) == _origin(column)
        else re.sub(r"[^a-z0-9_-]", "_", otherwise.lower())
    )
