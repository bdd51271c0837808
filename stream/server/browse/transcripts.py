"""A search index of the transcripts. They lie in the tars, so it is built in the background and kept on disk."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.errors import UsageError
from shardwriter.format.members import JSON, decode_text
from shardwriter.format.samples import Samples
from shardwriter.storage.disk import replacing
from shardwriter.storage.urls import redact
from stream.catalog.table import Table, digest
from stream.plan.arrays import Ints, Mask, slices
from stream.server.browse.folding import fold
from stream.server.refusals import report

# Part of each file's name. Raise it when `fold` changes.
_VERSION = 2
_SAMPLES_A_READ = 4096


class Transcripts:
    """A file for each shard, named by its content, so a restart, an append or an edit reads only what is new.

    Nothing is read before `start`, since a server that only feeds trainers needs none of it. But the files of shards
    that the dataset no longer has are deleted at once: they may hold the words of a speaker who was removed.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._parts: list[pa.Array] = []
        self._thread: threading.Thread | None = None
        self._lock, self._closed = threading.Lock(), threading.Event()
        self.error: str | None = None
        shards = enumerate(table.manifest.shards)
        self._names = [f"{digest(_VERSION, number, shard.files['index'].sha256)}.arrow" for number, shard in shards]
        with suppress(OSError, UsageError):  # Batches of local data need no cache, and a search would tell the fault.
            self._delete_others()

    @property
    def _folder(self) -> Path:
        return self._table.cache_root / "search" / digest(redact(self._table.store.url))

    def _delete_others(self) -> None:
        """Earlier releases kept every dataset's files in the folder above."""
        folder = self._folder
        for path in {*folder.glob("*"), *folder.parent.glob("*.arrow")} - {folder / name for name in self._names}:
            path.unlink(missing_ok=True)

    @property
    def indexed(self) -> int:
        return sum(map(len, self._parts))

    def start(self, wait_seconds: float) -> None:
        """After a failure, this tries again."""
        with self._lock:
            if not (self._thread and self._thread.is_alive()) and self.indexed < len(self._table):
                self._thread = threading.Thread(target=self._build, name="speechshards-search", daemon=True)
                self._thread.start()
        if self._thread:
            self._thread.join(wait_seconds)

    def matching(self, terms: Sequence[str]) -> Mask:
        """Which hold all the terms, of the samples that are indexed so far. Those are the first."""
        return np.concatenate([np.zeros(0, bool), *(_holding(part, terms) for part in list(self._parts))])

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join(2)

    def _build(self) -> None:
        try:
            (folder := self._folder).mkdir(parents=True, exist_ok=True)
            for name, shard in list(zip(self._names, self._table.manifest.shards, strict=True))[len(self._parts) :]:
                kept = _load(folder / name, shard.samples)
                part = self._read(self.indexed + np.arange(shard.samples)) if kept is None else kept
                if self._closed.is_set():
                    return
                if kept is None:
                    part = _keep(part, folder / name)
                self._parts.append(part)
                self.error = None
        except Exception as error:  # noqa: BLE001 - shown on the page
            self.error = report(error, "indexing the transcripts")

    def _read(self, rows: Ints) -> pa.Array:
        samples = Samples(self._table.store, self._table.manifest, [JSON])
        pieces = (samples.members(rows[piece], JSON) for piece in slices(len(rows), _SAMPLES_A_READ))
        return pa.array([fold(decode_text(member) or "") for piece in pieces for member in piece], pa.string())


def _holding(texts: pa.Array, terms: Sequence[str]) -> Mask:
    holding = np.zeros(len(texts), bool)
    rows = np.arange(len(texts) if terms else 0)
    for term in sorted(terms, key=len, reverse=True):  # A long word is rare, and leaves few texts for the others.
        left = texts if len(rows) == len(texts) else texts.take(rows)
        rows = rows[pc.match_substring(left, term).to_numpy(zero_copy_only=False)]
    holding[rows] = True
    return holding


def _load(path: Path, samples: int) -> "pa.Array | None":
    with suppress(OSError, pa.ArrowException), pa.memory_map(str(path)) as file:
        texts = pa.ipc.open_file(file).get_batch(0).column(0)
        texts.validate(full=True)
        return texts if len(texts) == samples else None
    return None


def _keep(texts: pa.Array, path: Path) -> pa.Array:
    """The texts, mapped from their file. Where that can't be written, they stay in memory."""
    batch = pa.record_batch({"text": texts})
    with suppress(OSError), replacing(str(path), durable=False) as new, pa.ipc.new_file(str(new), batch.schema) as file:
        file.write(batch)
    mapped = _load(path, len(texts))
    return texts if mapped is None else mapped
