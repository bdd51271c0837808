"""Which split each sample is in, and which it may enter without a leak. docs/growing.md has the rules."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwriter.format.catalog import catalog_values
from shardwriter.format.index import read_parquet
from shardwriter.format.manifest import Column, Manifest, Shard
from shardwriter.jobs.splits.shared_speech import Numbers, speech_groups
from shardwriter.storage.store import Store

Rows = NDArray[np.intp]

# The number of no split, and of no speaker.
NONE = 0
_MOST_BY_CHANCE = 2
_EVALUATION = re.compile(r"(?<![a-z])(dev|val|test|eval)", re.IGNORECASE)


def training_splits(sizes: Mapping[str, int]) -> set[str]:
    """Those named for it, or else the largest that isn't named for evaluation."""
    others = sorted((name for name in sizes if not _EVALUATION.search(name)), key=sizes.__getitem__)
    return {name for name in sizes if "train" in name.lower()} or set(others[-1:])


class Labels:
    """A field's values as numbers: `of` has one for each sample."""

    def __init__(self, values: Iterable[str | None]) -> None:
        self.numbers: dict[str | None, int] = {None: NONE}
        self.of: Numbers = np.fromiter(map(self.number, values), np.int32)

    def number(self, name: str | None) -> int:
        return self.numbers.setdefault(name, len(self.numbers))

    @property
    def names(self) -> list[str | None]:
        return list(self.numbers)


class Membership:
    """Of a dataset's samples, then those of `new` shards with `columns`. `moved` counts what wasn't put as asked."""

    def __init__(
        self, store: Store, manifest: Manifest | None, new: Sequence[Shard] = (), columns: Mapping[str, Column] = {}
    ) -> None:
        self._store, self._manifest, self._new = store, manifest, new
        self._columns = columns or (manifest.columns if manifest else {})
        self._old = manifest.shards if manifest else []
        self.splits = self._labels("split")
        self._first_splits = self.splits.of[: manifest.samples if manifest else 0].copy()
        self.moved: Counter[str | None] = Counter()
        self._repeating: list[str] = []

    @cached_property
    def speakers(self) -> Labels:
        return self._labels("speaker")

    @cached_property
    def groups(self) -> Numbers:
        """The same number for samples that share speech."""
        return speech_groups(self._store, [*self._old, *self._new], self._columns)

    @cached_property
    def _are_drawn(self) -> NDArray[np.bool_]:
        packed = np.fromiter(
            (self.splits.numbers.get(name, -1) for name in self._indexed(self._old, "split")), np.int32
        )
        return np.not_equal(packed, self._first_splits)

    @cached_property
    def drawn(self) -> set[int]:
        """The splits that `split` made, as opposed to a corpus's own, which stay as they were published."""
        return set(np.unique(self._first_splits[self._are_drawn]).tolist())

    def training(self) -> set[int]:
        return {self.splits.numbers[name] for name in training_splits(self.counts())}

    def held_out(self) -> dict[int, set[int]]:
        """The splits of each speaker that the dataset had in some split, but in none for training."""
        splits, training = self._first_splits, self.training()
        speakers, trains = self.speakers.of[: len(splits)], np.isin(splits, list(training))
        unseen = (splits != NONE) & (speakers != NONE) & ~np.isin(speakers, speakers[trains])
        if not trains.any():
            # Only an evaluation set was packed so far. The corpus that follows says who is held out.
            unseen &= np.isin(splits, list(self.drawn))
        for split in self.drawn - training if unseen.any() else ():
            drawn = (splits == split) & self._are_drawn
            # A draw of samples, most of whose speakers are in training too, may take somebody's only ones.
            if 2 * len(np.unique(speakers[drawn & unseen])) <= len(np.unique(speakers[drawn])):
                unseen &= (splits != split) | (np.bincount(speakers)[speakers] > _MOST_BY_CHANCE)
        return _sets(speakers[unseen], splits[unseen])

    def free(self, pool: NDArray[np.bool_]) -> Rows:
        """The pool's samples that a new split may take: none whose speech or held-out speaker lies outside it."""
        unsplit = pool & (self.splits.of == NONE)
        pinned = unsplit & np.isin(self.speakers.of, list(self.held_out())) if unsplit.any() else unsplit
        outside = ~pool & (self.splits.of != NONE)
        return np.flatnonzero(pool & ~np.isin(self.groups, self.groups[outside | pinned]))

    def place(self, rows: Rows, wanted: int) -> None:
        """Put samples that are in no split into `wanted`, but for those whose speech or speaker is elsewhere."""
        groups, splits, speakers = self.groups, self.splits.of, self.speakers.of
        splits[rows] = wanted  # So that it counts among the splits for training.
        training, held_out = self.training(), self.held_out()
        splits[rows] = NONE
        settled = np.isin(groups, groups[rows]) & (splits != NONE)
        ties = _sets(groups[settled], splits[settled])
        of_held_out = rows[np.isin(speakers[rows], list(held_out))]
        for group, unseen in _sets(groups[of_held_out], speakers[of_held_out]).items():
            ties[group].update(*(held_out[speaker] for speaker in unseen if wanted not in held_out[speaker]))
        splits[rows] = wanted
        tied = rows[np.isin(groups[rows], list(ties))]
        splits[tied] = [self._allowed(ties[group], wanted, training) for group in groups[tied].tolist()]
        names = self.splits.names
        self.moved.update(names[split] for split in splits[tied].tolist() if split != wanted)

    def _allowed(self, ties: set[int], wanted: int, training: set[int]) -> int:
        if ties <= {wanted} or ties | {wanted} <= training:
            return wanted
        if ties <= training:
            return NONE if wanted == NONE else min(ties)
        return min(ties) if len(ties) == 1 and ties <= self.drawn else NONE

    def place_new(self) -> None:
        """Put the new samples into their corpus's splits. Where those leak, evaluation's come first."""
        splits, first = self.splits.of, len(self._first_splits)
        if not self._new or (splits == splits[0]).all():
            return
        stated, training, names = splits[first:].copy(), self.training(), self.splits.names
        splits[first:] = NONE

        def precedence(split: int) -> tuple[bool, bool, bool, str]:
            name = names[split] or ""
            return split == NONE, split in training, "test" not in name.lower(), name

        for split in sorted(np.unique(stated).tolist(), key=precedence):
            rows, moved = first + np.flatnonzero(stated == split), self.moved.copy()
            self.place(rows, split)
            if not first and not (splits == split).any():
                # All of it repeats other splits, as in a corpus that offers its samples in several forms.
                splits[rows], self.moved = split, moved
                self._repeating += filter(None, [names[split]])

    def counts(self) -> dict[str, int]:
        sizes = np.bincount(self.splits.of, minlength=len(self.splits.numbers)).tolist()
        return dict(sorted((name, size) for name, size in zip(self.splits.names, sizes, strict=True) if name and size))

    def notes(self) -> list[str]:
        why = "as their speaker is held out or their speech is in another split"
        notes = [f"Put into {name or 'no split'}, {why}: {count:,}" for name, count in self.moved.items()]
        return notes + [f"All of the split {name} repeats speech of other splits" for name in self._repeating]

    def fingerprint(self) -> str:
        return hashlib.sha256(ascii(self.splits.numbers).encode() + self.splits.of.tobytes()).hexdigest()

    def split_names(self, start: int, count: int) -> pa.Array:
        return pa.array(self.splits.names, pa.string()).take(self.splits.of[start : start + count])

    def _labels(self, field: str) -> Labels:
        old = catalog_values(self._store, self._manifest, field) if self._manifest else ()
        return Labels(chain(old, self._indexed(self._new, field)))

    def _indexed(self, shards: Sequence[Shard], field: str) -> Iterator[str | None]:
        for shard in shards:
            yield from read_parquet(self._store, shard.files["index"], [field])[field].to_pylist()


def _sets(keys: Numbers, values: Numbers) -> defaultdict[int, set[int]]:
    found: defaultdict[int, set[int]] = defaultdict(set)
    for pair in np.unique(keys.astype(np.int64) << 32 | values).tolist():
        found[pair >> 32].add(pair & 0xFFFF_FFFF)
    return found
