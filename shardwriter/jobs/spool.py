"""The job's inputs, held on local disk, and their assignment to runs and shards."""

import hashlib
import os
import pickle
import sqlite3
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from shardwriter.errors import CorpusError
from shardwriter.storage.store import StorageOptions, filesystem, is_remote
from shardwriter.utterance import Utterance

RUN_LENGTH = 16
# Longer strings, and fields beyond this many, stay in the sample's JSON but not in the index.
_MAX_INDEXED_CHARACTERS = 256
_MAX_INDEXED_FIELDS = 128
# For estimating stored sizes before anything is decoded.
_BYTES_PER_SECOND = 24_000
_FLAC_TO_WAV = 0.6
_BYTES_PER_SAMPLE = 4096


@dataclass(frozen=True)
class Item:
    """An utterance with its place in the dataset. `size` estimates its stored bytes."""

    utterance: Utterance
    shard: int
    run: int
    size: int


class Spool:
    """SQLite sorts and finds repeated ids on disk, so memory stays flat however many inputs there are."""

    def __init__(self, scratch: Path, storage_options: StorageOptions | None) -> None:
        self.count = 0
        self.size = 0
        self.needs_encoder = False
        self.given_codebooks: int | None = None
        self._scratch, self._storage_options = scratch, storage_options
        self._kinds: dict[str, set[str]] = {}
        self._database = sqlite3.connect(scratch / "inputs.sqlite")
        self._database.executescript(
            """
            PRAGMA journal_mode = OFF;
            PRAGMA synchronous = OFF;
            CREATE TABLE inputs (
                id TEXT UNIQUE, split TEXT, speaker TEXT, recording TEXT, start REAL, position INTEGER, size INTEGER
            );
            CREATE TABLE utterances (pickled BLOB);
            CREATE TABLE runs (shuffle BLOB, size INTEGER, members BLOB);
            """
        )

    def add(self, utterance: Utterance) -> bool:
        """False if exactly this utterance has come before."""
        utterance = self._with_audio_on_disk(utterance)
        size = self._estimate_size(utterance)
        order = (utterance.split, utterance.speaker, utterance.recording, utterance.start, utterance.position)
        try:
            self._database.execute("INSERT INTO inputs VALUES (?, ?, ?, ?, ?, ?, ?)", (utterance.id, *order, size))
        except sqlite3.IntegrityError:
            (row,) = self._database.execute("SELECT rowid FROM inputs WHERE id = ?", (utterance.id,)).fetchone()
            _require_same(self._utterance(row), utterance)
            return False
        self._database.execute("INSERT INTO utterances VALUES (?)", (pickle.dumps(utterance),))
        self.count += 1
        self.size += size
        self._note_kinds(utterance.metadata or {})
        if utterance.codes is None:
            self.needs_encoder = True
        elif self.given_codebooks is None:
            self.given_codebooks = len(utterance.codes)
        return True

    def metadata_types(self) -> dict[str, str]:
        """The metadata fields that can be indexed: short scalars, of one type throughout."""
        types = {name: kinds - {"int"} if "float" in kinds else kinds for name, kinds in self._kinds.items()}
        return {name: min(kinds) for name, kinds in types.items() if len(kinds) == 1 and "other" not in kinds}

    def arrange(self, shard_size: int) -> Iterator[Item]:
        """All inputs in stored order: runs, shuffled, and dealt to shards of near-equal size."""
        self._database.executemany("INSERT INTO runs VALUES (?, ?, ?)", self._runs())
        shards = max(round(self.size / shard_size), 1)
        shard, last_share, before = -1, -1, 0
        runs = self._database.execute("SELECT size, members FROM runs ORDER BY shuffle")
        for run, (run_size, members) in enumerate(runs):
            share = before * shards // self.size
            shard += share != last_share
            last_share, before = share, before + run_size
            for row, size in np.frombuffer(members, np.int64).reshape(-1, 2).tolist():
                yield Item(self._utterance(row), shard, run, size)

    def close(self) -> None:
        self._database.close()

    def _runs(self) -> Iterator[tuple[bytes, int, bytes]]:
        rows = self._database.execute(
            "SELECT id, rowid, size FROM inputs ORDER BY split, speaker, recording, start, position, rowid"
        )
        groups = "SELECT count(*) FROM inputs GROUP BY split, speaker ORDER BY split, speaker"
        for (count,) in self._database.execute(groups):
            # Even runs, since a last run of one would have no prompt near it.
            runs = -(-count // RUN_LENGTH)
            for run in range(runs):
                members = rows.fetchmany(count * (run + 1) // runs - count * run // runs)
                numbers = np.array([member[1:] for member in members], np.int64)
                yield (
                    hashlib.sha256(members[0][0].encode()).digest(),
                    int(numbers[:, 1].sum()),
                    numbers.tobytes(),
                )

    def _utterance(self, row: int) -> Utterance:
        (pickled,) = self._database.execute("SELECT pickled FROM utterances WHERE rowid = ?", (row,)).fetchone()
        utterance: Utterance = pickle.loads(pickled)
        return utterance

    def _with_audio_on_disk(self, utterance: Utterance) -> Utterance:
        if not isinstance(utterance.audio, bytes):
            return utterance
        digest = hashlib.sha256(utterance.audio).hexdigest()
        path = self._scratch / "audio" / digest[:2] / digest
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(utterance.audio)
        is_span = (utterance.start, utterance.end) != (None, None)
        return replace(utterance, audio=str(path), recording=utterance.recording or (digest[:16] if is_span else None))

    def _estimate_size(self, utterance: Utterance) -> int:
        audio = utterance.audio
        size = _BYTES_PER_SAMPLE + (0 if utterance.codes is None else 2 * int(utterance.codes.size))
        if not isinstance(audio, str):
            return size
        if utterance.end is not None:
            return size + int(min(utterance.end - (utterance.start or 0), 86_400) * _BYTES_PER_SECOND)
        try:
            on_disk = (
                filesystem(audio, self._storage_options).size(audio) if is_remote(audio) else os.path.getsize(audio)
            )
        except Exception:  # noqa: BLE001 - The fault is met again, and reported, when the audio is read.
            return size
        return size + int((on_disk or 0) * (_FLAC_TO_WAV if audio.lower().endswith(".wav") else 1))

    def _note_kinds(self, metadata: Mapping[str, Any]) -> None:
        for name, value in metadata.items():
            if value is not None and (name in self._kinds or len(self._kinds) < _MAX_INDEXED_FIELDS):
                self._kinds.setdefault(name, set()).add(_kind(value))


def _kind(value: Any) -> str:
    too_long = isinstance(value, str) and len(value) > _MAX_INDEXED_CHARACTERS
    too_large = isinstance(value, int) and abs(value) > 2**53
    return "other" if too_long or too_large or isinstance(value, list | dict) else type(value).__name__


def _require_same(first: Utterance, second: Utterance) -> None:
    for field in fields(Utterance):
        one, other = getattr(first, field.name), getattr(second, field.name)
        if field.name != "source" and not (np.array_equal(one, other) if field.name == "codes" else one == other):
            raise CorpusError(
                f"Two utterances have the id {first.id!r} but differ in their {field.name}: "
                f"one at {first.source}, one at {second.source}. Give each its own id."
            )
