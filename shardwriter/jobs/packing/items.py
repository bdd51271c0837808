"""Inputs on their way from the spool to the process that prepares them, on this machine or another."""

import os
import pickle
import socket
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from shardwriter.audio.ingest import Cut
from shardwriter.errors import StorageError
from shardwriter.jobs.packing.spans import Spans
from shardwriter.jobs.transaction.input_versions import local_version
from shardwriter.utterance import TarMember, Utterance


@dataclass(frozen=True)
class Placed:
    """An utterance with its place in the dataset.

    Attributes:
        number: Its row in the spool.
        order: Rises through a speaker's utterances in recording order.
        recording_key: Shared by the spans of one audio file; None for a whole file.
    """

    utterance: Utterance
    number: int
    recording_key: str | None
    run: int
    order: int


class Spooled(NamedTuple):
    """An item on its way to the process that unpickles it. `size` is an estimate of its stored bytes."""

    pickled: bytes
    size: int
    number: int
    shard: int = 0
    run: int = 0
    order: int = 0

    def item(self) -> Placed:
        utterance, key = pickle.loads(self.pickled)
        return Placed(utterance, self.number, key, self.run, self.order)


class Parcel(NamedTuple):
    """A shard's items for another machine, with the audio that lay in the spool, by its path there.

    `file_sizes` has for each item the size of its audio's file on the job's machine, or 0 if there is none.
    """

    tasks: list[Spooled]
    audio: dict[str, bytes]
    file_sizes: list[int]


def unpack_parcel(parcel: Parcel, scratch: Path) -> tuple[list[Spooled], dict[str, Spans]]:
    """Leaves its audio in `scratch`. Gives its tasks, and their spans by recording key."""
    tasks, spans = [], dict[str, Spans]()
    for task, file_size in zip(parcel.tasks, parcel.file_sizes, strict=True):
        u, key = pickle.loads(task.pickled)
        if key is not None:
            spans.setdefault(key, {})[task.number] = Cut(u.start, u.end, u.channel)
        if file_size:
            _require_same_file(u.audio.tar if isinstance(u.audio, TarMember) else str(u.audio), file_size)
        if isinstance(u.audio, str) and u.audio in parcel.audio:
            path = scratch / os.path.basename(u.audio)
            if not path.exists():
                path.write_bytes(parcel.audio[u.audio])
            u = replace(u, audio=str(path))
        tasks.append(task._replace(pickled=pickle.dumps((u, key))))
    return tasks, spans


def _require_same_file(path: str, size: int) -> None:
    """A machine that lacks the corpus would otherwise reject its share as missing, perhaps within the budget."""
    if local_version(path)[0] != size:
        raise StorageError(
            f"{path} is absent on the worker {socket.gethostname()}, or differs from the job's own. "
            "Mount the corpus at the same path on all workers, and run the same command again."
        )
