"""The mean and deviation of a pitch column's voiced frames."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwriter.format.index import added_roles, read_parquet
from shardwriter.format.manifest import Shard
from shardwriter.format.members import decode_array
from shardwriter.format.stored import read_members, stored_samples
from shardwriter.storage.store import Store

PITCH = "pitch"
VOICED = pa.struct({"frames": pa.int64(), "sum": pa.float64(), "squares": pa.float64()})


class Voiced(NamedTuple):
    frames: int
    sum: float
    squares: float

    @classmethod
    def of(cls, hertz: NDArray[Any]) -> "Voiced":
        voiced = hertz[hertz > 0].astype(np.float64)
        return cls(len(voiced), math.fsum(voiced.tolist()), math.fsum((voiced * voiced).tolist()))

    @classmethod
    def total(cls, parts: Iterable["Voiced"]) -> "Voiced":
        frames, sums, squares = zip(cls(0, 0.0, 0.0), *parts, strict=True)
        return cls(sum(frames), math.fsum(sums), math.fsum(squares))


def voiced_statistics(store: Store, shards: Iterable[Shard], name: str) -> dict[str, float | None]:
    """`mean` and `std`, which are None if no frame is voiced."""
    frames, total, squares = Voiced.total(Voiced.total(_of_each_sample(store, shard, name)) for shard in shards)
    if not frames:
        return {"mean": None, "std": None}
    return {"mean": total / frames, "std": math.sqrt(max(squares / frames - (total / frames) ** 2, 0.0))}


def _of_each_sample(store: Store, shard: Shard, name: str) -> Iterator[Voiced]:
    """The index has the sums, which spares reading the column, unless an earlier release wrote it."""
    if (role := added_roles(name)[1]) not in shard.files:
        return
    index = read_parquet(store, shard.files[role])
    if f"{name}.voiced" in index.column_names:
        yield from (Voiced(**row) for row in index[f"{name}.voiced"].drop_null().to_pylist())
    else:
        members = read_members(store, list(stored_samples(store, shard, [name])), name)
        yield from (Voiced.of(decode_array(member)) for member in members if member)
