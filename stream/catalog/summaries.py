"""Facts that the catalog lacks, from one pass over the indexes or over a column's members."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import msgspec
import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from shardwriter.errors import DatasetError, StorageError
from shardwriter.format.index import added_roles, read_index
from shardwriter.format.manifest import Shard
from shardwriter.format.members import ALIGNMENT, AUDIO, JSON
from shardwriter.format.samples import Samples
from shardwriter.format.stored import StoredSample, read_members, stored_samples
from stream.catalog.table import UNREAD, Arrays, Table, digest
from stream.plan.arrays import Ints, Mask

# From a shard's members in stored order, with None for one that is absent or damaged.
Summarise = Callable[[Iterator[bytes | None]], Arrays]
# From a sample's JSON, or None if that is damaged, to a few whole numbers that fit 32 bits and aren't negative.
Measure = Callable[[dict[str, Any] | None], Sequence[int]]

_SAMPLES_A_READ = 1024
_NAMED_SAMPLES = 10


def has_member(table: Table, rows: Ints, column: str) -> Mask:
    if table.manifest.columns[column].kind != ALIGNMENT:
        return table.counts("num_samples" if column == AUDIO else f"{column}.length", rows) > 0
    # The catalog says nothing of alignments that came with the corpus.
    sizes = (read_index(table.store, shard, [column], ["key"])[f"{column}.size"] for shard in table.manifest.shards)
    return table.joined(f"has {column}", (size.is_valid().to_numpy() for size in sizes))[rows]


def scan(table: Table, key: str, measure: Measure) -> NDArray[np.uint32]:
    """[samples, numbers], such as token counts, from each sample's JSON. `key` is as in `summaries`."""

    def summarise(members: Iterator[bytes | None]) -> Arrays:
        return {"values": np.array([measure(msgspec.json.decode(one) if one else None) for one in members], np.uint32)}

    return summaries(table, JSON, key, summarise)["values"]


def summaries(table: Table, column: str, key: str, summarise: Summarise) -> Arrays:
    """Each shard's arrays, joined. `key` must name all that `summarise` depends on.

    They are kept on disk shard by shard, so a node's ranks share the work, and an append costs only its own shards.
    """

    def build() -> Arrays:
        folder, shards = table.cache_root / "summaries" / digest(column, key), table.manifest.shards
        found: dict[int, Arrays] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # First the shards that no other rank is busy with.
            for patience in (0, -1):
                for number in sorted(set(range(len(shards))) - found.keys()):
                    # An index holds its members' checksums.
                    index = shards[number].files.get(added_roles(column)[1], shards[number].files["index"])
                    path = folder / f"{digest(index.sha256)}.npz"
                    with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=patience):
                        found[number] = _kept(path) or _summarised(table, shards[number], column, summarise, path)
        except OSError as error:
            raise StorageError(f"Can't write to {folder}: {error}. Free its disk, or set cache_dir=.") from error
        firsts = np.cumsum([0, *(shard.samples for shard in shards)])
        unread = [own.pop(UNREAD) + firsts[number] for number, own in found.items() if UNREAD in own]
        arrays = {name: np.concatenate([found[number][name] for number in range(len(shards))]) for name in found[0]}
        return arrays | {UNREAD: np.concatenate(unread)} if unread else arrays

    return table.derive(f"summaries of {column} {key}", build)


def require_read(table: Table, summary: Arrays, rows: Ints) -> None:
    """For lengths. With a stand-in, a node that has read the sound sample, or a later run, would plan otherwise."""
    if UNREAD in summary and (unread := np.intersect1d(summary[UNREAD], rows)).size:
        ids = Samples(table.store, table.manifest, []).ids(unread[:_NAMED_SAMPLES])
        raise DatasetError(
            f"The plan needs the length of each sample of {table.store}, but {len(unread):,} are damaged. Restore the "
            f"files that `shardwriter verify` names, or leave the samples out, as with exclude_ids={ids!r}."
        )


def _kept(path: Path) -> Arrays | None:
    with suppress(FileNotFoundError, ValueError, EOFError, BadZipFile), path.open("rb") as file:
        return dict(np.load(file))
    return None


def _summarised(table: Table, shard: Shard, column: str, summarise: Summarise, path: Path) -> Arrays:
    faults: dict[int, DatasetError] = {}

    def read(first: int, some: list[StoredSample]) -> list[bytes | None]:
        try:
            return read_members(table.store, some, column)
        except DatasetError as error:
            if half := len(some) // 2:
                return read(first, some[:half]) + read(first + half, some[half:])
            faults[first] = error
            return [None]

    samples = stored_samples(table.store, shard, [column])
    pieces = iter(lambda: list(islice(samples, _SAMPLES_A_READ)), [])
    arrays = summarise(member for n, some in enumerate(pieces) for member in read(n * _SAMPLES_A_READ, some))
    if faults:
        warnings.warn(f"{faults[min(faults)]} Members of that shard with such a fault: {len(faults):,}.", stacklevel=1)
        return arrays | {UNREAD: np.array(list(faults))}
    # A file that is cut short isn't a zip, so it is made again. Before numpy 2.2, savez has no allow_pickle.
    named: dict[str, Any] = arrays
    np.savez(path, **named)
    return arrays
