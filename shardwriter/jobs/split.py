"""`shardwriter.split`: named, reproducible splits. Only the catalog changes."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwriter.errors import UsageError, require_integer
from shardwriter.format.catalog import catalog_values, read_catalog, write_catalog
from shardwriter.format.manifest import Manifest
from shardwriter.jobs.generations import catalog_folder, changed_manifest, next_generation
from shardwriter.jobs.records import Job
from shardwriter.jobs.scratch import scratch_folder
from shardwriter.jobs.settle import open_dataset, recover
from shardwriter.jobs.workspace import Workspace
from shardwriter.storage.store import StorageOptions, Store, Url
from shardwriter.units import parse_share

Rows = NDArray[np.intp]

_ROWS_PER_TABLE = 1 << 18


def split(
    url: Url,
    *,
    speakers: Mapping[str, int | Collection[str]] | None = None,
    last: Mapping[str, int] | None = None,
    fractions: Mapping[str, float | str] | None = None,
    within: str | None = None,
    rest: str | None = None,
    seed: int = 0,
    storage_options: StorageOptions | None = None,
) -> dict[str, int]:
    """Take new splits out of one pool of samples, and give every split's size. docs/growing.md has the rules."""
    store = Store(url, storage_options)
    recover(store)
    manifest, base = open_dataset(store)
    rules: list[tuple[str, Any]] = [pair for group in (speakers, last, fractions) for pair in (group or {}).items()]
    new = [name for name, _ in rules]
    if not rules and rest is None:
        raise UsageError("Say what to split off, with --fraction, --speakers or --last.")
    for name in new:
        if not name or name in manifest.splits or new.count(name) > 1 or name == rest:
            raise UsageError(
                f"The split name {name!r} is empty or taken, and a split is never redrawn. Choose another."
            )
    splitter = _Splitter(store, manifest, within, seed)
    for name, chosen in (speakers or {}).items():
        splitter.take(name, splitter.of_speakers(name, chosen))
    for name, count in (last or {}).items():
        splitter.take(name, splitter.last_of_each_speaker(count))
    for name, share in (fractions or {}).items():
        splitter.take(name, splitter.fraction(name, parse_share(f"The fraction for {name}", share)))
    rest = rest or splitter.pool_name or "train"
    if rest != splitter.pool_name and rest in manifest.splits and (leaked := splitter.held_out_in_pool(rest)):
        warnings.warn(
            f"{len(leaked):,} speakers who were only in other splits, such as {leaked[0]!r}, are now in {rest} too. "
            "To keep them unseen, train with exclude_speakers=.",
            stacklevel=1,
        )
    splitter.take(rest, splitter.pool, may_empty_pool=True)
    counts = splitter.counts()
    workspace = Workspace(store, Job("split", {"splits": splitter.fingerprint()}, base))
    with scratch_folder() as scratch, workspace.claimed():
        workspace.give_way()  # It has no work worth keeping, should it be killed.
        workspace.announce("catalog", [catalog_folder(manifest)])
        catalog = write_catalog(store, splitter.tables(), scratch, next_generation(manifest))
        workspace.commit(changed_manifest(manifest, catalog, splits=counts))
    return counts


class _Splitter:
    def __init__(self, store: Store, manifest: Manifest, within: str | None, seed: int) -> None:
        self._store, self._manifest, self._seed = store, manifest, seed
        self._splits, self._names = self._numbered("split")
        self.pool_name = _choose_pool(manifest, within)
        self.pool: Rows = np.flatnonzero(self._splits == self._names[self.pool_name])
        self._pool_size = len(self.pool)

    def take(self, name: str, rows: Rows, may_empty_pool: bool = False) -> None:
        if not may_empty_pool and not 0 < len(rows) < len(self.pool):
            raise UsageError(
                f"The split {name} would get {len(rows):,} of the {len(self.pool):,} samples that are left. "
                "Change its size, so that both it and the rest have some."
            )
        self._splits[rows] = self._names.setdefault(name, len(self._names))
        self.pool = np.setdiff1d(self.pool, rows, assume_unique=True)

    def of_speakers(self, name: str, chosen: int | Collection[str]) -> Rows:
        speakers, numbers = self._speakers()
        in_pool = set(np.unique(speakers[self.pool]).tolist())
        present = [speaker for speaker, number in numbers.items() if speaker is not None and number in in_pool]
        if isinstance(chosen, Collection):
            names = [chosen] if isinstance(chosen, str) else list(map(str, chosen))
            if unknown := sorted(set(names) - set(present)):
                raise UsageError(
                    f"No sample to split is by the speaker {unknown[0]!r}. Check it with `shardwriter list`."
                )
        else:
            require_integer(f"The number of speakers for {name}", chosen, 1)
            names = sorted(present, key=lambda speaker: self._lot(name, speaker))[:chosen]
        return self.pool[np.isin(speakers[self.pool], [numbers[speaker] for speaker in names])]

    def last_of_each_speaker(self, count: int) -> Rows:
        """A speaker keeps at least one utterance in the pool."""
        require_integer("The number of last utterances", count, 1)
        speakers = self._speakers()[0]
        order = np.concatenate([piece.to_numpy() for piece in read_catalog(self._store, self._manifest, "order")])
        rows = self.pool[speakers[self.pool] > 0]
        rows = rows[np.lexsort((order[rows], speakers[rows]))]
        first, end = (np.searchsorted(speakers[rows], speakers[rows], side) for side in ("left", "right"))
        return rows[np.arange(len(rows)) >= np.maximum(end - count, first + 1)]

    def fraction(self, name: str, share: float) -> Rows:
        ids = catalog_values(self._store, self._manifest, "id")
        lots = np.fromiter((self._lot(name, id) for id in ids), np.uint64, self._manifest.samples)
        count = max(round(share * self._pool_size), share > 0)
        return self.pool[np.argsort(lots[self.pool], kind="stable")[:count]]

    def held_out_in_pool(self, split: str) -> list[str]:
        """The pool's speakers who have samples in some split, but none in this one."""
        speakers, numbers = self._numbered("speaker")
        elsewhere = np.intersect1d(speakers[self.pool], np.delete(speakers, self.pool))
        held_out = set(np.setdiff1d(elsewhere, speakers[self._splits == self._names[split]]).tolist())
        return [name for name, number in numbers.items() if name is not None and number in held_out]

    def counts(self) -> dict[str, int]:
        sizes = Counter(dict(enumerate(np.bincount(self._splits).tolist())))
        return dict(sorted((name, sizes[n]) for name, n in self._names.items() if name is not None and sizes[n]))

    def fingerprint(self) -> str:
        return hashlib.sha256(ascii(self._names).encode() + self._splits.tobytes()).hexdigest()

    def tables(self) -> Iterable[pa.Table]:
        names = pa.array(list(self._names), pa.string())
        for start in range(0, len(self._splits), _ROWS_PER_TABLE):
            yield pa.table({"split": names.take(self._splits[start : start + _ROWS_PER_TABLE])})

    def _lot(self, split: str, name: str) -> int:
        """It depends on the name and not on the row, so packing in another way gives the same splits."""
        return int.from_bytes(hashlib.blake2b(f"{self._seed}/{split}/{name}".encode(), digest_size=8).digest())

    def _speakers(self) -> tuple[NDArray[np.int32], dict[str | None, int]]:
        if "speaker" not in self._manifest.catalog:
            raise UsageError(f"{self._store} names no speakers. Split it by --fraction.")
        return self._numbered("speaker")

    def _numbered(self, field: str) -> tuple[NDArray[np.int32], dict[str | None, int]]:
        numbers: dict[str | None, int] = {None: 0}
        values = catalog_values(self._store, self._manifest, field)
        return np.fromiter((numbers.setdefault(value, len(numbers)) for value in values), np.int32), numbers


def _choose_pool(manifest: Manifest, within: str | None) -> str | None:
    """None stands for the samples that are in no split."""
    known = manifest.splits
    if within is None and sum(known.values()) < manifest.samples:
        return None
    if within is None and (len(known) == 1 or "train" in known):
        return "train" if "train" in known else next(iter(known))
    if within not in known:
        raise UsageError(f"Say with --within which split to take samples from: {', '.join(known) or 'there is none'}.")
    return within
