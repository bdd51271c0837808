"""Numbers that the plan needs and the index lacks, such as token counts, worked out once from each sample's JSON."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from shardwriter.errors import DatasetError, StorageError
from shardwriter.format.manifest import Shard
from shardwriter.format.members import JSON
from shardwriter.format.stored import StoredSample, read_members, stored_samples
from stream.fetch.table import Arrays, Table, digest

# From a sample's JSON, or None if that is damaged, to a few whole numbers that fit 32 bits and aren't negative.
Measure = Callable[[dict[str, Any] | None], Sequence[int]]

_SAMPLES_AT_ONCE = 1024


def scan(table: Table, key: str, measure: Measure) -> NDArray[np.uint32]:
    """[samples, numbers]. `key` must name all that `measure` depends on.

    Each shard's numbers are kept on disk, so a node's ranks share the work, and an append costs only its own shards.
    """

    def build() -> Arrays:
        folder = table.cache_root / "scans" / digest(key)
        shards = table.manifest.shards
        found: dict[int, NDArray[np.uint32]] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # First what no other rank is busy with, and then what they were.
            for patience in (0, -1):
                for number in (number for number in range(len(shards)) if number not in found):
                    path = folder / f"{digest(shards[number].files['index'].sha256)}.npy"
                    with suppress(Timeout):
                        found[number] = _cached(table, shards[number], measure, path, patience)
        except OSError as error:
            raise StorageError(
                f"Can't keep token counts in {folder}: {error}. Free its disk, or set cache_dir=."
            ) from error
        return {"values": np.concatenate([found[number] for number in range(len(shards))])}

    return table.derive(f"scan {key}", build)["values"]


def _cached(table: Table, shard: Shard, measure: Measure, path: Path, patience: int) -> NDArray[np.uint32]:
    if (values := _load(path, shard)) is not None:
        return values
    with FileLock(path.with_suffix(".lock"), timeout=patience):
        if (values := _load(path, shard)) is not None:
            return values
        faults: list[DatasetError] = []
        values = np.array([measure(facts) for facts in _facts(table, shard, faults)], np.uint32)
        if faults:
            # Such samples stay in the plan, and meet the loader's own handling of errors when they are read.
            warnings.warn(f"{faults[0]} Samples of that shard with such a fault: {len(faults):,}.", stacklevel=1)
        else:
            np.save(partial := path.with_suffix(".partial.npy"), values)
            partial.replace(path)
        return values


def _load(path: Path, shard: Shard) -> NDArray[np.uint32] | None:
    try:
        values: NDArray[np.uint32] = np.load(path)
    except (FileNotFoundError, ValueError, EOFError):
        return None
    return values if len(values) == shard.samples else None


def _facts(table: Table, shard: Shard, faults: list[DatasetError]) -> Iterator[dict[str, Any] | None]:
    def read(samples: list[StoredSample]) -> list[bytes | None]:
        try:
            return read_members(table.store, samples, JSON)
        except DatasetError as error:
            if len(samples) > 1:
                return read(samples[: len(samples) // 2]) + read(samples[len(samples) // 2 :])
            faults.append(error)
            return [None]

    stored = stored_samples(table.store, shard, [JSON])
    while samples := list(islice(stored, _SAMPLES_AT_ONCE)):
        yield from (msgspec.json.decode(data) if data else None for data in read(samples))
