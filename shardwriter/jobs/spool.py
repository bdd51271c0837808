"""The job's inputs, held on local disk, and their assignment to runs and shards."""

import hashlib
import os
import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shardwriter.errors import CorpusError
from shardwriter.jobs.metadata import MetadataTypes
from shardwriter.storage.store import is_remote, redact
from shardwriter.utterance import TarMember, Utterance

RUN_LENGTH = 16
# The loader reads a shard's index whole, so tiny samples don't get to fill a large shard.
_MOST_SAMPLES_PER_SHARD = 16_384
# For estimating stored sizes before anything is decoded or fetched.
_BYTES_PER_SECOND = 24_000
_FLAC_TO_WAV = 0.6
_BYTES_PER_SAMPLE = 4096
_BYTES_IF_UNKNOWN = 150_000
_DATABASE = "inputs.sqlite"
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE inputs (
        id TEXT UNIQUE, split TEXT, speaker TEXT, recording TEXT, start REAL, "end" REAL, channel INTEGER,
        position INTEGER, size INTEGER, recording_key TEXT, tar TEXT, stored TEXT
    );
    CREATE INDEX spans ON inputs (recording_key) WHERE recording_key IS NOT NULL;
    CREATE TABLE utterances (pickled BLOB);
    CREATE TABLE stored (id TEXT PRIMARY KEY, checksums TEXT) WITHOUT ROWID;
    CREATE TABLE runs (unit BLOB, shuffle BLOB, weight INTEGER, first INTEGER, members BLOB);
    CREATE TABLE units (unit BLOB PRIMARY KEY, shard INTEGER) WITHOUT ROWID;
"""


class Span(NamedTuple):
    start: float | None
    end: float | None
    channel: int | None


@dataclass(frozen=True)
class Item:
    """An utterance with its place in the dataset.

    Attributes:
        number: Its row in the spool.
        size: An estimate of its stored bytes.
        order: Rises through a speaker's utterances in recording order.
        recording_key: Shared by the spans of one audio file; None for a whole file.
    """

    utterance: Utterance
    number: int
    size: int
    recording_key: str | None
    shard: int = 0
    run: int = 0
    order: int = 0


class Spool:
    """SQLite sorts and finds repeated ids on disk, so memory stays flat however many inputs there are.

    `count` and `size` cover the new inputs: not those whose id the dataset already has.
    """

    def __init__(self, scratch: Path) -> None:
        self.count = self.size = 0
        self.needs_encoder = False
        self.given_codebooks: int | None = None
        self.metadata = MetadataTypes()
        self._scratch = scratch
        self._database = sqlite3.connect(scratch / _DATABASE)
        self._database.executescript(_SCHEMA)

    def note_stored(self, samples: Iterable[tuple[str, str]]) -> None:
        """Ids that the dataset already has, each with its members' checksums."""
        self._database.executemany("INSERT INTO stored VALUES (?, ?)", samples)

    def add(self, utterance: Utterance) -> bool:
        """False if exactly this utterance has come before."""
        u, key = self._with_recording(self._with_audio_on_disk(utterance))
        (stored,) = self._database.execute("SELECT checksums FROM stored WHERE id = ?", (u.id,)).fetchone() or (None,)
        size, tar = _estimate_size(u), u.audio.tar if isinstance(u.audio, TarMember) else None
        values = (u.id, u.split, u.speaker, u.recording, u.start, u.end, u.channel, u.position, size, key, tar, stored)
        try:
            self._database.execute("INSERT INTO inputs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)
        except sqlite3.IntegrityError:
            (row,) = self._database.execute("SELECT rowid FROM inputs WHERE id = ?", (u.id,)).fetchone()
            _require_same(self._item(row).utterance, u)
            return False
        self._database.execute("INSERT INTO utterances VALUES (?)", (pickle.dumps((u, size, key)),))
        if stored is None:
            self.count, self.size = self.count + 1, self.size + size
            self.metadata.note(u.metadata or {})
            self.needs_encoder |= u.codes is None
        if u.codes is not None and self.given_codebooks is None:
            self.given_codebooks = len(u.codes)
        return True

    def already_stored(self) -> Iterator[Item]:
        self._database.commit()
        rows = self._database.execute("SELECT rowid FROM inputs WHERE stored IS NOT NULL")
        return (self._item(row) for (row,) in rows)

    def stored_checksums(self, item: Item) -> str:
        return str(self._database.execute("SELECT stored FROM inputs WHERE rowid = ?", (item.number,)).fetchone()[0])

    def arrange(self, shard_size: int, first_shard: int, first_order: int) -> Iterator[Item]:
        """The new inputs in stored order: runs, shuffled, in shards of near-equal size.

        The spans of one file go to one shard, so that they wait on disk only while it is written.
        """
        database = self._database
        database.executemany(
            "INSERT INTO runs VALUES (?, ?, ?, ?, ?)", self._runs(shard_size // _MOST_SAMPLES_PER_SHARD)
        )
        (total,) = database.execute("SELECT sum(weight) FROM runs").fetchone()
        shards = max(round(total / shard_size), 1)

        def assignments() -> Iterator[tuple[bytes, int]]:
            shard, last_share, before = first_shard - 1, -1, 0
            for unit, weight in database.execute("SELECT unit, sum(weight) FROM runs GROUP BY unit ORDER BY unit"):
                share = before * shards // total
                shard += share != last_share
                last_share, before = share, before + weight
                yield unit, shard

        database.executemany("INSERT INTO units VALUES (?, ?)", assignments())
        database.commit()
        runs = database.execute(
            "SELECT shard, first, members FROM runs JOIN units USING (unit) ORDER BY shard, shuffle"
        )
        for run, (shard, first, members) in enumerate(runs):
            for order, row in enumerate(np.frombuffer(members, np.int64).tolist(), first_order + first):
                yield self._item(row, shard, run, order)

    def as_they_lie(self, first_shard: int, first_order: int) -> Iterator[Item]:
        """The new inputs in the order given, with a shard for each tar that they lie in."""
        self._database.commit()
        rows = self._database.execute(
            "SELECT rowid, tar, split, speaker FROM inputs WHERE stored IS NULL ORDER BY rowid"
        )
        shard, run, length, last = first_shard - 1, 0, 0, (None, None, None)
        for order, (row, *group) in enumerate(rows, first_order):
            shard += group[0] != last[0]
            run, length = (run, length + 1) if tuple(group) == last and length < RUN_LENGTH else (run + 1, 1)
            last = tuple(group)
            yield self._item(row, shard, run, order)

    def close(self) -> None:
        self._database.close()

    def _runs(self, least_weight: int) -> Iterator[tuple[bytes, bytes, int, int, bytes]]:
        new, group = "FROM inputs WHERE stored IS NULL", "split, speaker, recording_key"
        rows = self._database.execute(
            f"SELECT id, recording_key, rowid, size {new} ORDER BY {group}, recording, start, position, rowid"
        )
        first = 0
        for (count,) in self._database.execute(f"SELECT count(*) {new} GROUP BY {group} ORDER BY {group}"):
            # Even runs, since a last run of one would have no prompt near it.
            runs = -(-count // RUN_LENGTH)
            for run in range(runs):
                ids, keys, numbers, sizes = zip(
                    *rows.fetchmany(count * (run + 1) // runs - count * run // runs), strict=True
                )
                shuffle = hashlib.sha256(ids[0].encode()).digest()
                unit = hashlib.sha256(keys[0].encode()).digest() if keys[0] else shuffle
                weight = sum(max(size, least_weight) for size in sizes)
                yield unit, shuffle, weight, first, np.array(numbers, np.int64).tobytes()
                first += len(ids)

    def _item(self, row: int, *place: int) -> Item:
        (pickled,) = self._database.execute("SELECT pickled FROM utterances WHERE rowid = ?", (row,)).fetchone()
        utterance, size, key = pickle.loads(pickled)
        return Item(utterance, row, size, key, *place)

    def _with_audio_on_disk(self, utterance: Utterance) -> Utterance:
        if not isinstance(utterance.audio, bytes):
            return utterance
        digest = hashlib.sha256(utterance.audio).hexdigest()
        path = self._scratch / "audio" / digest[:2] / digest
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(utterance.audio)
        return replace(utterance, audio=str(path))

    def _with_recording(self, utterance: Utterance) -> tuple[Utterance, str | None]:
        """Spans of one file must be known to overlap, without a local path going into the dataset."""
        if utterance.audio is None or (utterance.start, utterance.end) == (None, None):
            return utterance, None
        origin = redact(str(utterance.audio)).removeprefix(str(self._scratch))
        digest = hashlib.sha256(os.fsencode(origin)).hexdigest()[:16]
        on_this_disk = isinstance(utterance.audio, str) and os.path.isfile(utterance.audio)
        recording = utterance.recording or (_content_name(str(utterance.audio)) if on_this_disk else digest)
        return replace(utterance, recording=recording), f"{recording} {digest}"


def spans_of(scratch: Path, recording_key: str) -> dict[int, Span]:
    """For any process: the spans of one file, by their rows in the spool."""
    with closing(sqlite3.connect(scratch / _DATABASE)) as database:
        query = 'SELECT rowid, start, "end", channel FROM inputs WHERE recording_key = ?'
        return {row: Span(*span) for row, *span in database.execute(query, (recording_key,))}


@lru_cache(4096)
def _content_name(path: str) -> str:
    """The same after the corpus has moved."""
    start = b""
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(1 << 16)
    return hashlib.sha256(os.fsencode(f"{os.path.basename(path)} {os.path.getsize(path)}") + start).hexdigest()[:16]


def _estimate_size(utterance: Utterance) -> int:
    audio = utterance.audio
    size = _BYTES_PER_SAMPLE + (0 if utterance.codes is None else 2 * int(utterance.codes.size))
    if audio is None:
        return size
    if utterance.end is not None:
        return size + int(min(utterance.end - (utterance.start or 0), 86_400) * _BYTES_PER_SECOND)
    if isinstance(audio, TarMember):
        name, as_it_lies = audio.name, audio.size
    elif isinstance(audio, str) and not is_remote(audio):
        name, as_it_lies = audio, os.path.getsize(audio) if os.path.exists(audio) else 0
    else:
        return size + _BYTES_IF_UNKNOWN  # Asking the store would cost a request for each input, one after another.
    return size + int(as_it_lies * (_FLAC_TO_WAV if name.lower().endswith(".wav") else 1))


def _require_same(first: Utterance, second: Utterance) -> None:
    for field in fields(Utterance):
        one, other = getattr(first, field.name), getattr(second, field.name)
        if field.name != "source" and not (np.array_equal(one, other) if field.name == "codes" else one == other):
            raise CorpusError(
                f"Two utterances have the id {first.id!r} but differ in their {field.name}: "
                f"one at {first.source}, one at {second.source}. Give each its own id."
            )
