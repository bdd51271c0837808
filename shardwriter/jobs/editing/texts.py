"""The edit that follows `add --transcribe`: samples with no text take the one that the model heard."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from shardwriter.format.forms import FORMS
from shardwriter.format.index import added_roles, read_parquet
from shardwriter.format.manifest import Shard
from shardwriter.format.members import TEXT_MODEL, TRANSCRIPT
from shardwriter.format.stored import read_members, stored_samples
from shardwriter.jobs.columns.transcripts import WAITS
from shardwriter.jobs.editing.edit import HeardTexts, SampleEdit
from shardwriter.jobs.splits.membership import Rows
from shardwriter.listening.transcript import Transcript
from shardwriter.storage.store import Store
from shardwriter.text.language import main_foreign_language

UNDETERMINED = "und"
_SAMPLED_TEXTS = 200


def waiting_places(store: Store, shard: Shard, column: str) -> Rows:
    if (file := shard.files.get(added_roles(column)[1])) is None:
        return np.zeros(0, np.intp)
    (waits,) = read_parquet(store, file, [f"{column}.{WAITS}"]).columns
    return np.flatnonzero(waits.fill_null(False).to_numpy())


def sample_edits(store: Store, shard: Shard, texts: HeardTexts) -> Iterator[SampleEdit]:
    """A language that was named stays. English that was assumed gives way to the job's, or else to the model's."""
    places, stored = waiting_places(store, shard, texts.column), list(stored_samples(store, shard, [texts.column]))
    samples = [stored[place] for place in places]
    members = read_members(store, samples, texts.column)
    heard = [Transcript(**FORMS[TRANSCRIPT].decode(member or b"")) for member in members]
    are_assumed = [sample.facts["language"] == texts.assumed_language for sample in samples]
    # Where nobody tells the language, a text can show that it isn't English, but not safely what it is.
    untold = [one.text or "" for one in compress(heard, are_assumed) if not (texts.language or one.language)]
    otherwise = UNDETERMINED if untold and main_foreign_language(untold[:_SAMPLED_TEXTS]) else None
    for place, one, is_assumed in zip(places.tolist(), heard, are_assumed, strict=True):
        facts: dict[str, object] = {"text": one.text, "metadata": {TEXT_MODEL: texts.model}}
        language = texts.language or (None if one.language == "en" else one.language or otherwise)
        if is_assumed and language:
            facts["language"] = language
        yield SampleEdit(place, facts, {})
