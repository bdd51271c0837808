"""A search index of the transcripts. They lie in the tars, so it is built in the background and kept on disk."""

import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.format.members import JSON, decode_text
from shardwriter.format.samples import Samples
from shardwriter.storage.disk import replacing
from stream.catalog.table import Table, digest
from stream.plan.arrays import Ints, Mask, slices
from stream.server.refusals import report

# Part of each file's name. Raise it when `fold` changes.
_VERSION = 1
_SAMPLES_A_READ = 4096


def fold(texts: pa.Array) -> pa.Array:
    """Without case, accents, Arabic's vowel marks and tatweel, or runs of spaces."""
    bare = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKD"), r"[\p{Mn}\x{0640}]", "")
    return pc.replace_substring_regex(pc.utf8_lower(bare), r"\s\s+|[\t\n]", " ")


class Transcripts:
    """A file for each shard, named by its content, so a restart or an append reads only what is new.

    Nothing is read before `start`, since a server that only feeds trainers needs none of it.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._parts: list[pa.Array] = []
        self._thread: threading.Thread | None = None
        self._lock, self._closed = threading.Lock(), threading.Event()
        self.error: str | None = None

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

    def matching(self, words: str) -> Mask:
        """For the samples that are indexed so far, which are the first."""
        wanted, parts = fold(pa.array([words]))[0].as_py(), pa.chunked_array(list(self._parts), pa.string())
        return np.asarray(pc.match_substring(parts, wanted).to_numpy() & bool(wanted), bool)

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join(2)

    def _build(self) -> None:
        try:
            folder = self._table.cache_root / "search"
            folder.mkdir(exist_ok=True)
            for number, shard in list(enumerate(self._table.manifest.shards))[len(self._parts) :]:
                if self._closed.is_set():
                    return
                path = folder / f"{digest(_VERSION, number, shard.files['index'].sha256)}.arrow"
                part = _load(path, shard.samples)
                if part is None:
                    part = _keep(fold(self._read(self.indexed + np.arange(shard.samples))), path)
                self._parts.append(part)
                self.error = None
        except Exception as error:  # noqa: BLE001 - shown on the page
            self.error = report(error, "indexing the transcripts")

    def _read(self, rows: Ints) -> pa.Array:
        samples = Samples(self._table.store, self._table.manifest, [JSON])
        pieces = (samples.members(rows[piece], JSON) for piece in slices(len(rows), _SAMPLES_A_READ))
        return pa.array([decode_text(member) or "" for piece in pieces for member in piece], pa.string())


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
