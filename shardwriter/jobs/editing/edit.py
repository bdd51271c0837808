"""What an edit is to do, by the rows of the generation that it starts from."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np

from shardwriter.format.manifest import Manifest
from shardwriter.jobs.editing.patches import Patch, first_rows
from shardwriter.jobs.splits.membership import Rows


class SampleEdit(NamedTuple):
    """For the sample at a `place` in its shard: new `facts` for its JSON, and the members of new `vectors`."""

    place: int
    facts: dict[str, Any]
    vectors: dict[str, bytes]


class HeardTexts(NamedTuple):
    """A `column` of transcripts, from which samples take their texts. `language` replaces the assumed one."""

    column: str
    model: str
    language: str | None
    assumed_language: str | None


class ShardEdit(NamedTuple):
    """`removed` are places too. So many are `waiting` for their `texts`, which are read as the shard is written."""

    samples: list[SampleEdit]
    removed: list[int]
    texts: HeardTexts | None = None
    waiting: int = 0


@dataclass
class Edit:
    """`fields` are for the catalog. `facts` and `vectors` are by row, and need shards to be written.

    An edit that gives `texts` has only the counts of those `waiting`, by shard, since all of a corpus's may wait.
    """

    manifest: Manifest
    fields: dict[str, Patch] = field(default_factory=dict)
    facts: defaultdict[int, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    vectors: defaultdict[int, dict[str, bytes]] = field(default_factory=lambda: defaultdict(dict))
    removed: Rows = field(default_factory=lambda: np.zeros(0, np.intp))
    texts: HeardTexts | None = None
    waiting: dict[int, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.fields or self.shards)

    @property
    def changed_facts(self) -> set[str]:
        return {"text", "language"} if self.texts else {name for facts in self.facts.values() for name in facts}

    @cached_property
    def shards(self) -> dict[int, ShardEdit]:
        """Of those that it touches, by their places in the manifest."""
        if self.texts:
            return {number: ShardEdit([], [], self.texts, count) for number, count in self.waiting.items()}
        rows, firsts = np.array(sorted(self.facts.keys() | self.vectors.keys()), np.intp), first_rows(self.manifest)
        shards, starts, removed = {}, np.searchsorted(rows, firsts), np.searchsorted(self.removed, firsts)
        for number in np.flatnonzero(np.diff(starts) + np.diff(removed)).tolist():
            own, first = rows[starts[number] : starts[number + 1]].tolist(), int(firsts[number])
            samples = [SampleEdit(row - first, self.facts.get(row, {}), self.vectors.get(row, {})) for row in own]
            shards[number] = ShardEdit(samples, (self.removed[removed[number] : removed[number + 1]] - first).tolist())
        return shards

    def for_commit(self) -> bytes:
        """All that the commit needs, which leaves out the texts."""
        fields = {name: patch.encode() for name, patch in self.fields.items()}
        return msgspec.msgpack.encode((fields, self.removed.tolist()), order="sorted")

    @classmethod
    def at_commit(cls, manifest: Manifest, data: bytes) -> "Edit":
        fields, removed = msgspec.msgpack.decode(data, type=tuple[dict[str, bytes], list[int]])
        patches = {name: Patch.decode(patch) for name, patch in fields.items()}
        return cls(manifest, patches, removed=np.array(removed, np.intp))

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.for_commit())
        for pair in self.shards.items():
            digest.update(msgspec.msgpack.encode(pair, order="sorted"))
        return digest.hexdigest()
