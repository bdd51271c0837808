"""The second step of `add --transcribe`, which writes what was heard into the samples that have no text."""

from shardwriter.common.counts import describe_counts
from shardwriter.format.index import METADATA_PREFIX
from shardwriter.format.manifest import Column, Manifest
from shardwriter.format.members import PHONEMES, TRANSCRIPT
from shardwriter.jobs.columns.codec_choice import AUTO
from shardwriter.jobs.columns.phonemizing.vocabulary import built_in_table, with_table
from shardwriter.jobs.editing.edit import Edit, HeardTexts
from shardwriter.jobs.editing.running import run_edit
from shardwriter.jobs.editing.texts import waiting_places
from shardwriter.jobs.execution.runner import Workers
from shardwriter.jobs.packing.phoneme_survey import phonemizer_for
from shardwriter.jobs.transaction.part import Part
from shardwriter.jobs.transaction.records import EditPlan, for_each
from shardwriter.jobs.transaction.recovery import OpenDataset
from shardwriter.jobs.transaction.summary import EditSummary

GIVING_TEXTS = "add texts"


def give_texts(dataset: OpenDataset, name: str, workers: Workers, part: Part | None = None) -> list[str]:
    """Gives lines for the summary, and none if no sample waits for its text from the column of that name."""
    store, manifest, _ = dataset
    if name not in manifest.of_kind(TRANSCRIPT):
        return []
    counts = for_each(store, lambda shard: len(waiting_places(store, shard, name)), manifest.shards)
    if not (waiting := {number: count for number, count in enumerate(counts) if count}):
        return []
    settings, columns = manifest.columns[name].settings or {}, _first_phonemes(manifest)
    texts = HeardTexts(name, settings["model"], settings["language"], manifest.settings.assumed_language)
    plan = EditPlan(EditSummary(str(store), False, changed={"text": sum(waiting.values())}), columns)
    summary = run_edit(GIVING_TEXTS, dataset, Edit(manifest, texts=texts, waiting=waiting), plan, workers, part)
    return summary.notes if part else _lines(summary, texts.model, PHONEMES in manifest.columns | columns)


def _first_phonemes(manifest: Manifest) -> dict[str, Column]:
    """The column that `pack` would have made, had there been any text."""
    if PHONEMES in manifest.columns or not (name := phonemizer_for(AUTO, manifest.settings.language, manifest).name):
        return {}
    column = Column(kind=PHONEMES, samples=0, phonemizer=name)
    return {PHONEMES: with_table(column, built_in_table(column, manifest.languages))}


def _lines(summary: EditSummary, model: str, has_phonemes: bool) -> list[str]:
    count, dropped = summary.changed["text"], dict(summary.dropped)
    lacking = dropped.pop(PHONEMES, {})
    if has_phonemes and (unmade := count - summary.made_again.get(PHONEMES, 0) - sum(lacking.values())):
        lacking = lacking | {"no phonemizer": unmade}
    return [
        f"Given their text by {model}: {count:,}",
        *([f"Of those, without phonemes: {describe_counts(lacking)}"] if lacking else []),
        *(f"Of those, without {name}: {describe_counts(reasons)}" for name, reasons in dropped.items()),
        *summary.notes,
    ]


def findings(manifest: Manifest, name: str) -> list[str]:
    """Of the whole column, for the summary."""
    if (column := manifest.of_kind(TRANSCRIPT).get(name)) is None:
        return []
    field = (column.settings or {})["field"]
    lines = [f"With nothing usable heard, in all: {describe_counts(column.statistics)}"] if column.statistics else []
    if METADATA_PREFIX + field in manifest.catalog:
        lines.append(f"The texts' error rates are in the field {field}")
    return lines
