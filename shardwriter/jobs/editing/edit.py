"""What `update` or `remove` is to do, by the rows of the generation that it starts from."""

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


class ShardEdit(NamedTuple):
    """`removed` are places too."""

    samples: list[SampleEdit]
    removed: list[int]


@dataclass
class Edit:
    """`fields` are for the catalog. `facts` and `vectors` are by row, and need shards to be written."""

    manifest: Manifest
    fields: dict[str, Patch] = field(default_factory=dict)
    facts: defaultdict[int, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    vectors: defaultdict[int, dict[str, bytes]] = field(default_factory=lambda: defaultdict(dict))
    removed: Rows = field(default_factory=lambda: np.zeros(0, np.intp))

    def __bool__(self) -> bool:
        return bool(self.fields or self.shards)

    @cached_property
    def shards(self) -> dict[int, ShardEdit]:
        """Of those that it touches, by their places in the manifest."""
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
