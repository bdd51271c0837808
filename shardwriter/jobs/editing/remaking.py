"""What follows from a corrected sample: which of its other columns are made again, and which are dropped."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from shardwriter.errors import UsageError
from shardwriter.format.forms import FORMS
from shardwriter.format.index import BASE_COLUMNS, added_roles, as_read
from shardwriter.format.manifest import Column, Shard
from shardwriter.format.members import (
    ALIGNMENT,
    AUDIO,
    CODES,
    FEATURE,
    JSON,
    PHONEMES,
    TEXT_MODEL,
    TRANSCRIPT,
    VECTOR,
    decode_alignment,
)
from shardwriter.format.stored import StoredSample, read_members
from shardwriter.jobs.columns.adding import column_fields
from shardwriter.jobs.columns.kind import ColumnKind, Draft, Plan
from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer
from shardwriter.jobs.columns.registry import kind_of
from shardwriter.jobs.columns.transcripts import Comparing, Transcripts
from shardwriter.jobs.transaction.recovery import OpenDataset

_NEED_NO_TEXT = (JSON, AUDIO, CODES, FEATURE, VECTOR)
_APOSTROPHES = "'’"


class Member(NamedTuple):
    """A sample's new member, with its fields for the index. With no `data`, it loses the column, for a reason."""

    data: bytes | None
    fields: Mapping[str, Any] = {}
    why_not: str | None = None


@dataclass
class Revision:
    """All that changes for the sample at a `place` in its shard. `facts` are its new ones."""

    place: int
    facts: dict[str, Any] = field(default_factory=dict)
    members: dict[str, Member] = field(default_factory=dict)


class Follower(NamedTuple):
    """A column that may follow from a sample's JSON. Its `kind` makes it again, or there is a reason `why_not`.

    `reads` are the columns that it is made from, if they are known.
    """

    name: str
    column: Column
    reads: Sequence[str] | None
    kind: ColumnKind | None = None
    fields: Mapping[str, pa.DataType] = {}
    why_not: str | None = None


def followers(dataset: OpenDataset, changed: Iterable[str]) -> Iterator[Follower]:
    """Each comes after those that it may read. `changed` are the names of the facts that some sample changes."""
    columns, changed = dataset.manifest.columns, set(changed)
    for name in sorted(columns, key=lambda name: (columns[name].kind != ALIGNMENT, columns[name].kind != PHONEMES)):
        column = columns[name]
        if column.kind in _NEED_NO_TEXT or not changed:
            continue
        if column.kind == ALIGNMENT:
            yield Follower(name, column, (), why_not="it is of other words")
        elif column.kind not in (PHONEMES, TRANSCRIPT) or changed & {"text", "language"}:
            yield _follower(dataset, name, column)


def _follower(dataset: OpenDataset, name: str, column: Column) -> Follower:
    Phonemizer.of_column(column)  # One that isn't installed is an error, and no reason to drop phonemes.
    try:
        plan = kind_of(column).again(dataset, name, "cpu")
    except UsageError as error:
        return Follower(name, column, column.needs, why_not=str(error).rstrip("."))
    if plan is None:
        return Follower(name, column, column.needs, why_not=f"it came from {column.phonemizer or 'the corpus'}")
    if isinstance(plan.kind, Transcripts):
        plan = Plan(name, Comparing(plan.kind, [name]))
    if plan.encoder:
        return Follower(name, column, (*plan.kind.needs, *plan.kind.uses), why_not="its model has to run again")
    fields = column_fields(dataset.manifest, name, column)
    return Follower(name, column, (*plan.kind.needs, *plan.kind.uses), plan.kind, fields)


class Remaker:
    """It brings the forms of what it reads along, so other processes need no registry."""

    def __init__(self, dataset: OpenDataset, changed: Iterable[str]) -> None:
        self.followers = list(followers(dataset, changed))
        columns, settings = dataset.manifest.columns, dataset.manifest.settings
        self.columns = list(columns)
        self._forms = {name: FORMS[column.kind] for name, column in columns.items() if column.kind in FORMS}
        self._store, self._assumed_language = dataset.store, settings.assumed_language

    def identity(self) -> dict[str, str]:
        return {key: value for one in self.followers if one.kind for key, value in one.kind.identity().items()}

    def revise(self, shard: Shard, samples: Sequence[StoredSample], revisions: Sequence[Revision]) -> None:
        """Gives each revision the members that follow from its facts."""
        corrected = []
        for sample, revision, json in zip(samples, revisions, read_members(self._store, samples, JSON), strict=True):
            old = FORMS[JSON].decode(json or b"")
            metadata = old.get("metadata", {}) | (own := revision.facts.get("metadata", {}))
            if "text" in revision.facts and TEXT_MODEL not in own and isinstance(metadata.get(TEXT_MODEL), str):
                del metadata[TEXT_MODEL]  # A corrected text is a given one.
                revision.facts = revision.facts | {"metadata": own | {TEXT_MODEL: None}}
            revision.members[JSON] = Member(FORMS[JSON].encode(old | revision.facts | {"metadata": metadata}))
            corrected.append(_Corrected(sample, revision, old["text"]))
        for follower in self.followers:
            stale = [one for one in corrected if self._is_stale(follower, one)]
            if follower.kind and (_holds(shard, follower.name) or any(one.is_owed(follower) for one in stale)):
                self._make(follower, follower.kind, stale)
                continue
            for one in stale:
                if follower.name in one.sample.places:
                    one.revision.members[follower.name] = Member(None, why_not=follower.why_not)

    def _is_stale(self, follower: Follower, one: "_Corrected") -> bool:
        column, facts = follower.column, one.revision.facts
        if column.kind == ALIGNMENT:
            return "text" in facts and follower.name in one.sample.places and not self._still_fits(follower.name, one)
        if column.kind == PHONEMES:
            follows_text = bool(column.phonemizer or one.old_text)
            follows_language = bool(column.phonemizer) and not column.language
            return ("text" in facts and follows_text) or ("language" in facts and follows_language)
        if column.kind == TRANSCRIPT:
            return "text" in facts or "language" in facts
        return follower.reads is None or any(name in one.revision.members for name in follower.reads)

    def _still_fits(self, name: str, one: "_Corrected") -> bool:
        """An alignment does if only capitals or punctuation changed, or if the text now has the aligner's words."""
        if (words := _words(one.revision.facts["text"])) == _words(one.old_text or ""):
            return True
        aligned = decode_alignment(read_members(self._store, [one.sample], name)[0] or b"").words
        return words == _words(" ".join(word.label for word in aligned))

    def _make(self, follower: Follower, kind: ColumnKind, stale: list["_Corrected"]) -> None:
        name, drafts = follower.name, [self._draft(one) for one in stale]
        for column in (column for column in follower.reads or () if column in self._forms):
            stored = read_members(self._store, [one.sample for one in stale], column)
            for draft, one, member in zip(drafts, stale, stored, strict=True):
                if data := one.revision.members.get(column, Member(member)).data:
                    draft.values[column] = self._forms[column].decode(data)
        for draft in drafts:
            draft.why_not = next((f"no {need}" for need in kind.needs if need not in draft.values), None)
        waiting = [draft for draft in drafts if not draft.why_not]
        for draft, made in zip(waiting, kind.make_batch(waiting) if waiting else (), strict=True):
            draft.take(name, made)
        for draft, one in zip(drafts, stale, strict=True):
            if data := draft.encode({name: kind.form}).get(name):
                one.revision.members[name] = Member(data, as_read(draft.fields, pa.schema(follower.fields)))
            elif name in one.sample.places or one.is_owed(follower):
                one.revision.members[name] = Member(None, why_not=draft.why_not or "no reason given")

    def _draft(self, one: "_Corrected") -> Draft:
        facts = one.sample.facts | one.revision.facts
        return Draft(
            facts=facts,
            values={},
            assumes_language=facts["language"] == self._assumed_language and "language" not in one.revision.facts,
            seconds=facts["num_samples"] / facts["sample_rate"] if facts["num_samples"] else math.inf,
        )


class _Corrected(NamedTuple):
    sample: StoredSample
    revision: Revision
    old_text: str | None

    def is_owed(self, follower: Follower) -> bool:
        """A model's text is to get phonemes in every column, and the summary says why if it doesn't."""
        return follower.column.kind == PHONEMES and bool(self.revision.facts.get("metadata", {}).get(TEXT_MODEL))


def _holds(shard: Shard, name: str) -> bool:
    return name in BASE_COLUMNS or added_roles(name)[0] in shard.files


def _words(text: str) -> list[str]:
    plain = ("'" if one in _APOSTROPHES else " " if unicodedata.category(one)[0] == "P" else one for one in text)
    return "".join(plain).casefold().split()
