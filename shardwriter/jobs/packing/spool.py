"""The job's inputs, held on local disk, and given back shard by shard."""

import hashlib
import os
import pickle
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shardwriter.format.index import BASE_COLUMNS
from shardwriter.jobs.packing.items import Parcel, Placed, Spooled
from shardwriter.jobs.packing.metadata import MetadataTypes
from shardwriter.jobs.packing.placement import estimate_size, runs_as_they_lie, shuffled_runs
from shardwriter.jobs.packing.spans import DATABASE, with_recording
from shardwriter.jobs.packing.speakers import SharedNames, Use, new_names
from shardwriter.jobs.packing.validate import require_same
from shardwriter.jobs.transaction.input_versions import RemoteVersions, audio_name, described, local_version
from shardwriter.storage.scopes import scope_of, scoped
from shardwriter.storage.urls import StorageOptions, is_remote
from shardwriter.utterance import TarMember, Utterance

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE inputs (
        id TEXT UNIQUE, split TEXT, speaker TEXT, recording TEXT, start REAL, "end" REAL, channel INTEGER,
        position INTEGER, "order" INTEGER, size INTEGER, recording_key TEXT, tar TEXT, corpus BLOB, stored TEXT,
        lot TEXT
    );
    CREATE INDEX spans ON inputs (recording_key) WHERE recording_key IS NOT NULL;
    CREATE TABLE utterances (pickled BLOB, size INTEGER, version BLOB, url TEXT, file_size INTEGER);
    CREATE TABLE stored (id TEXT PRIMARY KEY, speaker TEXT, checksums TEXT, cut_from TEXT) WITHOUT ROWID;
    CREATE INDEX pieces ON stored (cut_from) WHERE cut_from IS NOT NULL;
    CREATE TABLE placed (shard INTEGER, first INTEGER, members BLOB);
    CREATE INDEX shards ON placed (shard);
"""
_USES = """
    SELECT speaker, NULL, min(id), NULL, 0 AS first FROM stored WHERE speaker IS NOT NULL GROUP BY speaker
    UNION ALL
    SELECT inputs.speaker, corpus, min(id), min(stored.speaker), min(inputs.rowid)
    FROM inputs LEFT JOIN stored USING (id) WHERE inputs.speaker IS NOT NULL GROUP BY inputs.speaker, corpus
    ORDER BY 1, first
"""


class Stated(NamedTuple):
    """How many new samples a corpus gives a speaker in a split."""

    corpus: str
    speaker: str
    split: str
    samples: int


class Spool:
    """SQLite sorts and finds repeated ids on disk, so memory stays flat however many inputs there are.

    With `adopts`, a tar's path goes into the dataset, and so counts towards the `fingerprint`.
    `named` are the URLs that the user gave the options for.
    `left_by_repeats` are the attached metadata and added columns of the copied samples that the dataset has.
    """

    def __init__(
        self, scratch: Path, adopts: bool, options: StorageOptions | None, named: Iterable[str], name: str = DATABASE
    ) -> None:
        self.needs_encoder = False
        self.given_codebooks: int | None = None
        self.metadata = MetadataTypes()
        self.left_by_repeats: set[str] = set()
        self._scratch, self._adopts, self._options = scratch, adopts, options
        self._named, self._held = {str(scratch), *named}, scratch / "audio"
        self._hash = hashlib.sha256()
        self._counts: dict[int, int] = {}
        self._has_stored = False
        self._database = sqlite3.connect(scratch / name)
        self._database.executescript(_SCHEMA)
        self._remote_versions = RemoteVersions(self._database)

    def note_stored(self, samples: Iterable[tuple[str, str | None, str, str | None]]) -> None:
        """Ids that the dataset has, each with its speaker, its members' checksums and the id that it was cut from."""
        self._database.executemany("INSERT INTO stored VALUES (?, ?, ?, ?)", samples)
        self._has_stored = True

    def note_rejected(self, id: str, reason: str) -> None:
        self._hash.update(ascii((id, reason)).encode())

    @property
    def fingerprint(self) -> str:
        """Of all inputs so far, in their order. Equal fingerprints give equal plans, on any machine."""
        return self._hash.hexdigest()

    @property
    def storage_options(self) -> StorageOptions:
        """For reading the audio of all inputs so far."""
        return scoped(self._options, sorted(self._named))

    def add(self, utterance: Utterance, on_new: Callable[[Utterance], None]) -> bool:
        """False if exactly this utterance has come before. `on_new` is told of it unless the dataset has its id."""
        u, key = with_recording(self._with_audio_on_disk(utterance), self._scratch)
        query = "SELECT checksums FROM stored WHERE id = ?"
        (stored,) = (self._has_stored and self._database.execute(query, (u.id,)).fetchone()) or (None,)
        tar = u.audio.tar if isinstance(u.audio, TarMember) else None
        path = tar or (u.audio if isinstance(u.audio, str) else None)
        url = path if path and is_remote(path) else None
        # The caller named the corpus, but not what its files name. Without one, the caller's own code names the audio.
        if url and is_remote(named := u.corpus or url):
            self._named.add(scope_of(named))
        on_disk = local_version(path) if path and not url else (0, 0)
        size = estimate_size(u, on_disk[0])
        self._hash.update(described(u, size, on_disk[0], key, ascii(u.audio) if self._adopts else None))
        place = u.recording, u.start if key else u.offset, u.end, u.channel, u.position, u.order
        lot = " ".join(sorted(u.stored.shard_columns)) if u.stored else ""
        values = (u.id, u.split, u.speaker, *place, size, key, tar, os.fsencode(u.corpus or ""), stored, lot)
        try:
            self._database.execute(f"INSERT INTO inputs VALUES ({', '.join('?' * len(values))})", values)
        except sqlite3.IntegrityError:
            (row,) = self._database.execute("SELECT rowid FROM inputs WHERE id = ?", (u.id,)).fetchone()
            require_same(self._spooled(row).item().utterance, u)
            return False
        # Bytes lie in the spool under their own hash.
        is_held = self._holds(u.audio)
        version = os.path.basename(path or "") if is_held else (audio_name(u.audio), on_disk)
        stamp = hashlib.blake2b(ascii((version, u.source)).encode(), digest_size=8).digest()
        kept = pickle.dumps((u, key)), size, stamp, url, 0 if is_held else on_disk[0]
        self._database.execute("INSERT INTO utterances VALUES (?, ?, ?, ?, ?)", kept)
        if stored is None:
            self.metadata.note(u.metadata or {}, u.stored is not None)
            on_new(u)
            self.needs_encoder |= u.codes is None and not u.has_stored_codes
        elif u.stored:
            self.left_by_repeats.update(u.stored.attached, u.stored.members.keys() - BASE_COLUMNS)
        if u.codes is not None and self.given_codebooks is None:
            self.given_codebooks = len(u.codes)
        return True

    def is_stored(self, id: str) -> bool:
        return bool(self._has_stored and self._database.execute("SELECT 1 FROM stored WHERE id = ?", (id,)).fetchone())

    def is_stored_in_pieces(self, id: str) -> bool:
        query = "SELECT 1 FROM stored WHERE cut_from = ?"
        return bool(self._has_stored and self._database.execute(query, (id,)).fetchone())

    def has(self, id: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM inputs WHERE id = ?", (id,)).fetchone())

    def uses(self) -> Iterator[Use]:
        """Of the speakers' names, sorted by name."""
        rows = self._database.execute(_USES)
        return (Use(name, os.fsdecode(at) if at is not None else None, *rest) for name, at, *rest, _ in rows)

    def take_out(self, use: Use) -> Iterator[Utterance]:
        """Drops a speaker's inputs, and gives them."""
        query, own = "SELECT rowid FROM inputs WHERE speaker = ? AND corpus = ?", os.fsencode(use.corpus or "")
        for (row,) in self._database.execute(query, (use.name, own)).fetchall():
            self._database.execute("DELETE FROM inputs WHERE rowid = ?", (row,))
            yield self._spooled(row).item().utterance

    def tell_speakers_apart(self, choice: SharedNames | None, datasets: Collection[str]) -> None:
        """Gives a speaker another name where the same one means somebody else. `datasets` are among the corpora."""
        database = self._database
        query = "SELECT speaker FROM stored UNION SELECT speaker FROM inputs"
        taken = {name for (name,) in database.execute(query)} if choice == "apart" else set()
        uses = (use._replace(is_packed=use.corpus in datasets) for use in self.uses())
        renamed = {(use.name, os.fsencode(use.corpus or "")): name for use, name in new_names(uses, choice, taken)}
        if not renamed:
            return
        self._hash.update(ascii(list(renamed.values())).encode())
        for row, *use in database.execute("SELECT rowid, speaker, corpus FROM inputs"):
            if name := renamed.get((use[0], use[1])):
                utterance, key = pickle.loads(self._spooled(row).pickled)
                pickled = pickle.dumps((replace(utterance, speaker=name), key))
                database.execute("UPDATE utterances SET pickled = ? WHERE rowid = ?", (pickled, row))
                database.execute("UPDATE inputs SET speaker = ? WHERE rowid = ?", (name, row))

    def stated_splits(self) -> list[Stated]:
        rows = self._database.execute(
            "SELECT corpus, speaker, split, count(*) FROM inputs "
            "WHERE stored IS NULL AND speaker IS NOT NULL AND split IS NOT NULL GROUP BY corpus, speaker, split"
        )
        return [Stated(os.fsdecode(corpus), *rest) for corpus, *rest in rows]

    def already_stored(self) -> Iterator[Spooled]:
        self._database.commit()
        rows = self._database.execute("SELECT rowid FROM inputs WHERE stored IS NOT NULL")
        return (self._spooled(row) for (row,) in rows)

    def stored_checksums(self, item: Placed) -> str:
        return str(self._of_row("stored", item.number, "inputs")[0])

    def arrange(self, shard_size: int, first_shard: int, first_order: int) -> list[int]:
        """Gives the new inputs' shards: shuffled ones of near-equal size, or one for each adopted tar."""
        if self._adopts:
            runs = runs_as_they_lie(self._database, first_shard, first_order)
        else:
            runs = shuffled_runs(self._database, shard_size, first_shard, first_order)
        self._database.executemany("INSERT INTO placed VALUES (?, ?, ?)", runs)
        self._database.commit()
        query = "SELECT shard, sum(length(members)) / 8 FROM placed GROUP BY shard ORDER BY shard"
        self._counts = dict(self._database.execute(query))
        return list(self._counts)

    def one_in_each_shard(self) -> list[int]:
        """In place of `arrange`, for work on whole recordings. A shard's number is its input's."""
        rows = [row for (row,) in self._database.execute("SELECT rowid FROM inputs ORDER BY rowid")]
        self._database.executemany("INSERT INTO placed VALUES (?, 0, ?)", ((r, np.int64(r).tobytes()) for r in rows))
        return rows

    def count(self, shard: int) -> int:
        return self._counts[shard]

    def tasks(self, shard: int) -> Iterator[Spooled]:
        return (self._spooled(row, shard, run, order) for row, run, order in self._rows(shard))

    def tasks_named(self, shard: int, ids: Iterable[str]) -> Iterator[Spooled]:
        query = "SELECT rowid FROM inputs WHERE id = ?"
        return (self._spooled(row, shard) for id in ids for (row,) in self._database.execute(query, (id,)).fetchall())

    def stamp(self, shard: int) -> str:
        """Changes with the path, size, time or tag of any of the shard's audio files."""
        inputs = [self._of_row("version, url", row) for row, _, _ in self._rows(shard)]
        remote = self._remote_versions.of({url for _, url in inputs if url}, self.storage_options)
        return hashlib.sha256(b"".join(version + remote.get(url, b"") for version, url in inputs)).hexdigest()

    def parcel(self, shard: int) -> Parcel:
        tasks = list(self.tasks(shard))
        audio = (task.item().utterance.audio for task in tasks) if self._held.exists() else ()
        paths = {str(path) for path in audio if self._holds(path)}
        sizes = [self._of_row("file_size", task.number)[0] for task in tasks]
        return Parcel(tasks, {path: Path(path).read_bytes() for path in paths}, sizes)

    def close(self) -> None:
        self._database.close()

    def _rows(self, shard: int) -> Iterator[tuple[int, int, int]]:
        """Each one's row, run and order."""
        query = "SELECT rowid, first, members FROM placed WHERE shard = ? ORDER BY rowid"
        for run, first, members in self._database.execute(query, (shard,)).fetchall():
            for order, row in enumerate(np.frombuffer(members, np.int64).tolist(), first):
                yield row, run, order

    def _of_row(self, fields: str, row: int, table: str = "utterances") -> Any:
        return self._database.execute(f"SELECT {fields} FROM {table} WHERE rowid = ?", (row,)).fetchone()

    def _spooled(self, row: int, *place: int) -> Spooled:
        pickled, size = self._of_row("pickled, size", row)
        return Spooled(pickled, size, row, *place)

    def _holds(self, audio: object) -> bool:
        return isinstance(audio, str) and audio.startswith(f"{self._held}/")

    def _with_audio_on_disk(self, utterance: Utterance) -> Utterance:
        if not isinstance(utterance.audio, bytes):
            return utterance
        digest = hashlib.sha256(utterance.audio).hexdigest()
        path = self._held / digest[:2] / digest
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(utterance.audio)
        return replace(utterance, audio=str(path))
