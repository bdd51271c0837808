"""The limit for stored codes: map the tokens tars, check each CRC, and widen a whole batch in one kernel.

It is given our loader's batches and their places beforehand, and makes no phonemes or masks. So it is no loader.
"""

import ctypes
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import pyarrow.parquet as pq
import torch
from numba.typed import List
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from benchmarks.data import CODEBOOK_SIZE, CODEBOOKS
from benchmarks.peers.batches import Batches

_crc32 = ctypes.CDLL(zlib_ng.__file__).zng_crc32
_crc32.restype, _crc32.argtypes = ctypes.c_uint32, [ctypes.c_uint32, ctypes.c_size_t, ctypes.c_uint32]


class Located(NamedTuple):
    """`members` has a line for each prompt and target: its row, first frame, tar, offset, size, CRC and frames."""

    ids: list[str]
    width: int
    members: NDArray[np.int64]


def locate(dataset: Path, batches: Iterable[Mapping[str, Any]]) -> tuple[list[Path], list[Located]]:
    shards = [shard["files"] for shard in json.loads((dataset / "dataset.json").read_text())["shards"]]
    fields = ["id", "codes.offset", "codes.size", "codes.crc32", "codes.length"]
    places: dict[str, Any] = {}
    for tar, files in enumerate(shards):
        columns = pq.read_table(dataset / files["index"]["path"], columns=fields).to_pydict().values()
        places |= {id: (tar, *place) for id, *place in zip(*columns, strict=True)}
    located = []
    for batch in batches:
        members = []
        for row, (id, prompt) in enumerate(zip(batch["ids"], batch["prompt_ids"], strict=True)):
            members += [(row, 0, *places[prompt])] if prompt else []
            members.append((row, places[prompt][-1] + 1 if prompt else 0, *places[id]))
        located.append(Located(batch["ids"], batch["y"].shape[2], np.array(members)))
    return [dataset / files["tokens"]["path"] for files in shards], located


@numba.njit
def _fill(y: NDArray[np.int64], tars: Any, members: NDArray[np.int64]) -> None:
    for number in range(len(members)):
        row, first, tar, offset, size, crc, frames = members[number]
        member = tars[tar][offset // 2 : (offset + size) // 2]
        if _crc32(0, member.ctypes.data, size) != crc:
            raise ValueError("A member fails its checksum.")
        is_target = number + 1 == len(members) or members[number + 1, 0] != row
        for book in range(CODEBOOKS):
            source, target = member[len(member) - (CODEBOOKS - book) * frames :], y[row, book, first:]
            for frame in range(frames):
                target[frame] = source[frame]
            if is_target:
                target[frames:] = CODEBOOK_SIZE
            else:
                target[frames] = CODEBOOK_SIZE + 1


def code_batches(tars: Iterable[Path], batches: Iterable[Located]) -> Batches:
    mapped = List([np.asarray(np.memmap(path, np.int16, "r")) for path in tars])
    for ids, width, members in batches:
        y = np.empty((len(ids), CODEBOOKS, width), np.int64)
        _fill(y, mapped, members)
        yield {"ids": ids, "y": torch.from_numpy(y)}
