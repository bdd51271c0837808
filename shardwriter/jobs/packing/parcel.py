"""A shard's inputs on their way to a machine that has no spool."""

import os
import pickle
import socket
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from shardwriter.errors import StorageError
from shardwriter.jobs.packing.items import Spooled
from shardwriter.jobs.packing.spans import write_spans
from shardwriter.jobs.transaction.input_versions import local_version
from shardwriter.utterance import TarMember


class Parcel(NamedTuple):
    """A shard's items for another machine, with the audio that lay in the spool, by its path there.

    `file_sizes` has for each item the size of its audio's file on the job's machine, or 0 if there is none.
    """

    tasks: list[Spooled]
    audio: dict[str, bytes]
    file_sizes: list[int]


def unpack_parcel(parcel: Parcel, scratch: Path) -> list[Spooled]:
    """Leaves in `scratch` as much of a spool as the shard needs."""
    items, tasks = [task.item() for task in parcel.tasks], []
    write_spans(scratch, items)
    for task, item, file_size in zip(parcel.tasks, items, parcel.file_sizes, strict=True):
        u = item.utterance
        if file_size:
            _require_same_file(u.audio.tar if isinstance(u.audio, TarMember) else str(u.audio), file_size)
        if isinstance(u.audio, str) and u.audio in parcel.audio:
            path = scratch / os.path.basename(u.audio)
            if not path.exists():
                path.write_bytes(parcel.audio[u.audio])
            u = replace(u, audio=str(path))
        tasks.append(task._replace(pickled=pickle.dumps((u, item.recording_key))))
    return tasks


def _require_same_file(path: str, size: int) -> None:
    """A machine that lacks the corpus would otherwise reject its share as missing, perhaps within the budget."""
    if local_version(path)[0] != size:
        raise StorageError(
            f"{path} is absent on the worker {socket.gethostname()}, or differs from the job's own. "
            "Mount the corpus at the same path on all workers, and run the same command again."
        )
