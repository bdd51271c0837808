"""`shardwriter.split`: named, reproducible splits. Only the catalog changes."""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwriter.common.units import parse_share
from shardwriter.errors import UsageError, require_integer
from shardwriter.format.catalog import catalog_values, read_catalog
from shardwriter.format.manifest import Manifest
from shardwriter.jobs.execution.scratch import scratch_folder
from shardwriter.jobs.splits.membership import NONE, Labels, Membership, Rows
from shardwriter.jobs.splits.shared_speech import Numbers, connected
from shardwriter.jobs.transaction.records import JobRecord
from shardwriter.jobs.transaction.recovery import open_dataset, recover
from shardwriter.jobs.transaction.workspace import Workspace
from shardwriter.storage.store import Store
from shardwriter.storage.urls import StorageOptions, Url

_ROWS_PER_TABLE = 1 << 18
_ENOUGH_RECORDINGS = 10


class SplitSizes(dict[str, int]):
    """Each split's number of samples. `notes` say what was kept out of the rest, since it would have leaked."""

    notes: list[str]


def split(
    url: Url,
    *,
    speakers: Mapping[str, int | Collection[str]] | None = None,
    last: Mapping[str, int] | None = None,
    fractions: Mapping[str, float | str] | None = None,
    within: str | Collection[str] | None = None,
    rest: str | None = None,
    seed: int = 0,
    storage_options: StorageOptions | None = None,
) -> SplitSizes:
    """Take new splits out of one pool of samples, and give every split's size. docs/growing.md has the rules."""
    store = Store(url, storage_options)
    recover(store)
    _, manifest, base = open_dataset(store)
    rules: list[tuple[str, Any]] = [pair for group in (speakers, last, fractions) for pair in (group or {}).items()]
    new = [name for name, _ in rules]
    if not rules and rest is None:
        raise UsageError("Say what to split off, with --fraction, --speakers or --last.")
    for name in new:
        if not name or name in manifest.splits or new.count(name) > 1 or name == rest:
            raise UsageError(
                f"The split name {name!r} is empty or taken, and a split is never redrawn. Choose another."
            )
    members = Membership(store, manifest)
    unsplit = members.splits.of == NONE
    # Samples that were kept out of all splits can't be drawn, so they are no pool.
    pool_names = _choose_pool(manifest, within, bool(unsplit.any() and (not rules or len(members.free(unsplit)))))
    splitter = _Splitter(store, manifest, members, pool_names, seed)
    for name, chosen in (speakers or {}).items():
        splitter.take(name, splitter.of_speakers(name, chosen))
    for name, count in (last or {}).items():
        splitter.take(name, splitter.last_of_each_speaker(count))
    for name, share in (fractions or {}).items():
        splitter.take(name, splitter.fraction(name, parse_share(f"The fraction for {name}", share)))
    if rest or pool_names == [None]:
        splitter.name_rest(rest or "train")
    sizes = SplitSizes(members.counts())
    sizes.notes = members.notes() + splitter.notes
    starts = range(0, manifest.samples, _ROWS_PER_TABLE)
    tables = (pa.table({"split": members.split_names(start, _ROWS_PER_TABLE)}) for start in starts)
    workspace = Workspace(store, JobRecord("split", {"splits": members.fingerprint()}, base))
    with scratch_folder() as scratch, workspace.claimed():
        workspace.give_way()  # It has no work worth keeping, should it be killed.
        workspace.commit(manifest.changed(workspace.publish_catalog(manifest, tables, scratch), splits=dict(sizes)))
    return sizes


class _Splitter:
    """It draws whole groups of shared speech, and none that reaches outside the pool."""

    def __init__(
        self, store: Store, manifest: Manifest, members: Membership, pool_names: list[str | None], seed: int
    ) -> None:
        self._store, self._manifest, self._members, self._seed = store, manifest, members, seed
        self._groups, self._is_unsplit = members.groups, pool_names == [None]
        self._in_pool = np.isin(members.splits.of, [members.splits.numbers[name] for name in pool_names])
        self._pool_size, self.notes = int(self._in_pool.sum()), list[str]()

    def take(self, name: str, rows: Rows) -> None:
        left = int(self._in_pool.sum())
        if not 0 < len(rows) < left:
            tied = np.bincount(self._groups)[self._groups[self._in_pool]].max() > 1
            raise UsageError(
                f"The split {name} would get {len(rows):,} of the {left:,} samples that are left"
                f"{', as samples that share speech stay together' if tied else ''}. "
                "Change its size, so that both it and the rest have some."
            )
        self._members.splits.of[rows] = self._members.splits.number(name)
        self._in_pool[rows] = False

    def name_rest(self, name: str) -> None:
        members, rows = self._members, np.flatnonzero(self._in_pool)
        if self._is_unsplit:
            members.place(rows, members.splits.number(name))
        else:
            members.splits.of[rows] = members.splits.number(name)

    def of_speakers(self, name: str, chosen: int | Collection[str]) -> Rows:
        speakers, numbers = self._speakers(), self._members.speakers.numbers
        # People who share speech, by talking over each other or under two names, are held out together.
        outside = ~self._in_pool & (self._members.splits.of != NONE)
        counted, groups = (speakers != NONE) & (self._in_pool | outside), len(numbers) + self._groups
        circles = connected(len(numbers) + len(speakers), speakers[counted], groups[counted])
        reach_outside = set(np.unique(circles[groups[outside]]).tolist())
        in_pool = set(np.unique(speakers[self._in_pool]).tolist())
        present = {speaker: int(circles[n]) for speaker, n in numbers.items() if speaker is not None and n in in_pool}
        free = {speaker: circle for speaker, circle in present.items() if circle not in reach_outside}
        if isinstance(chosen, Collection):
            names = [chosen] if isinstance(chosen, str) else list(map(str, chosen))
            if unknown := sorted(set(names) - set(present)):
                raise UsageError(
                    f"No sample to split is by the speaker {unknown[0]!r}. Check it with `shardwriter list`."
                )
            heard = sorted(set(names) - set(free))
        else:
            require_integer(f"The number of speakers for {name}", chosen, 1)
            names = sorted(free, key=lambda speaker: self._lot(name, speaker))[:chosen]
            heard = sorted(set(present) - set(free)) if len(names) < chosen else []
        if heard:
            raise self._heard_elsewhere(heard[0], outside & (circles[groups] == present[heard[0]]))
        return np.flatnonzero(self._in_pool & np.isin(circles[groups], [free[speaker] for speaker in names]))

    def _heard_elsewhere(self, speaker: str, rows: NDArray[np.bool_]) -> UsageError:
        splits = self._members.splits
        places = " and ".join(str(splits.names[n]) for n in np.unique(splits.of[rows]).tolist())
        first = "give the new samples a split with --rest NAME, and then " if self._is_unsplit else ""
        return UsageError(
            f"The speaker {speaker!r} can't be held out, having speech in {places} as well. "
            f"To take it from there too, {first}give --within once for each of the speaker's splits."
        )

    def last_of_each_speaker(self, count: int) -> Rows:
        """A speaker keeps at least one utterance in the pool."""
        require_integer("The number of last utterances", count, 1)
        speakers, free = self._speakers(), self._members.free(self._in_pool)
        order = np.concatenate([piece.to_numpy() for piece in read_catalog(self._store, self._manifest, "order")])
        rows = free[speakers[free] != NONE]
        rows = rows[np.lexsort((order[rows], speakers[rows]))]
        utterances = speakers[rows].astype(np.int64) << 32 | self._groups[rows]
        rows = rows[np.sort(np.unique(utterances, return_index=True)[1])]
        first, end = (np.searchsorted(speakers[rows], speakers[rows], side) for side in ("left", "right"))
        is_last = np.arange(len(rows)) >= np.maximum(end - count, first + 1)
        taken = np.setdiff1d(self._groups[rows[is_last]], self._groups[rows[first]])
        return free[np.isin(self._groups[free], taken)]

    def fraction(self, name: str, share: float) -> Rows:
        ids = catalog_values(self._store, self._manifest, "id")
        free, count = self._members.free(self._in_pool), max(round(share * self._pool_size), share > 0)
        groups, lots = self._with_whole_recordings(name, free, count), np.zeros(self._manifest.samples, np.uint64)
        # A sum that wraps around gives a group of any size the chance of a single sample.
        np.add.at(lots, groups, np.fromiter((self._lot(name, id) for id in ids), np.uint64, len(lots)))
        drawn = free[np.argsort(lots[groups[free]], kind="stable")[:count]]
        return free[np.isin(groups[free], groups[drawn])]

    def _with_whole_recordings(self, name: str, free: Rows, count: int) -> Numbers:
        """The groups, joined by recording where no speaker is known: that is then all that can be held out."""
        store, manifest, groups = self._store, self._manifest, self._groups
        if not {"recording", "start"} <= manifest.catalog.keys():
            return groups
        recordings = Labels(catalog_values(store, manifest, "recording")).of
        is_span = np.fromiter((start is not None for start in catalog_values(store, manifest, "start")), bool)
        rows = free[(is_span & (recordings != NONE) & (self._members.speakers.of == NONE))[free]]
        _, firsts, own = np.unique(recordings[rows], return_index=True, return_inverse=True)
        if len(firsts) < _ENOUGH_RECORDINGS and len(rows) > count * len(firsts):
            self.notes.append(f"{name} shares recordings with the rest, as there are too few to draw whole ones")
            return groups
        return connected(len(groups), groups[rows], groups[rows[firsts[own]]])[groups]

    def _lot(self, split: str, name: str) -> int:
        """It depends on the name and not on the row, so packing in another way gives the same splits."""
        return int.from_bytes(hashlib.blake2b(f"{self._seed}/{split}/{name}".encode(), digest_size=8).digest())

    def _speakers(self) -> Numbers:
        if "speaker" not in self._manifest.catalog:
            raise UsageError(f"{self._store} names no speakers. Split it by --fraction.")
        return self._members.speakers.of


def _choose_pool(manifest: Manifest, within: str | Collection[str] | None, has_unsplit: bool) -> list[str | None]:
    """None stands for the samples that are in no split."""
    known, names = manifest.splits, [within] if isinstance(within, str) else list(within or ())
    if not names and has_unsplit:
        return [None]
    if not names and (len(known) == 1 or "train" in known):
        return ["train" if "train" in known else next(iter(known))]
    if not names or not set(names) <= set(known):
        raise UsageError(f"Say with --within which split to take samples from: {', '.join(known) or 'there is none'}.")
    return [*names]
