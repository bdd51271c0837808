"""The assignment of a spool's new inputs to runs, and of those to shards. It reads the spool's table `inputs`."""

import hashlib
import sqlite3
from collections.abc import Iterator
from itertools import groupby, islice

import numpy as np

from shardwriter.format.members import CODES
from shardwriter.storage.urls import is_remote
from shardwriter.utterance import TarMember, Utterance

RUN_LENGTH = 16
# The loader reads a shard's index whole, so tiny samples don't get to fill a large shard.
_MOST_SAMPLES_PER_SHARD = 16_384
# For estimating stored sizes before anything is decoded or fetched.
_BYTES_PER_SECOND = 24_000
_FLAC_TO_WAV = 0.6
_BYTES_PER_SAMPLE = 4096
_BYTES_IF_UNKNOWN = 150_000
_HASH_BYTES = 32

# Its shard, the order of its first item, and its rows in the spool as int64.
PlacedRun = tuple[int, int, bytes]


def shuffled_runs(
    database: sqlite3.Connection, shard_size: int, first_shard: int, first_order: int
) -> Iterator[PlacedRun]:
    """The spans of one file go to one shard, so that they wait on disk only while it is written.

    Copies from shards with different columns are in different lots, which share no shard: `add` fills whole shards.
    """
    database.execute("CREATE TABLE runs (unit BLOB, shuffle BLOB, weight INTEGER, first INTEGER, members BLOB)")
    database.execute("CREATE TABLE units (unit BLOB PRIMARY KEY, shard INTEGER) WITHOUT ROWID")
    database.executemany(
        "INSERT INTO runs VALUES (?, ?, ?, ?, ?)", _weighed_runs(database, shard_size // _MOST_SAMPLES_PER_SHARD)
    )
    (total,) = database.execute("SELECT sum(weight) FROM runs").fetchone()
    shards = max(round((total or 0) / shard_size), 1)

    def assignments() -> Iterator[tuple[bytes, int]]:
        shard, last_share, before = first_shard - 1, None, 0
        for unit, weight in database.execute("SELECT unit, sum(weight) FROM runs GROUP BY unit ORDER BY unit"):
            share = before * shards // total, unit[:_HASH_BYTES]
            shard += share != last_share
            last_share, before = share, before + weight
            yield unit, shard

    database.executemany("INSERT INTO units VALUES (?, ?)", assignments())
    query = "SELECT shard, first + ?, members FROM runs JOIN units USING (unit) ORDER BY shard, shuffle"
    return database.execute(query, (first_order,))


def runs_as_they_lie(database: sqlite3.Connection, first_shard: int, first_order: int) -> Iterator[PlacedRun]:
    """A run ends where the split or the speaker changes, or the order jumps."""
    rank = 'row_number() OVER (ORDER BY "order", rowid) - 1'
    rows = database.execute(
        f"SELECT rowid, {rank}, tar, split, speaker FROM inputs WHERE stored IS NULL ORDER BY rowid"
    )
    keyed = ((row, order, tar, (order - place, *labels)) for place, (row, order, tar, *labels) in enumerate(rows))
    for shard, (_, in_tar) in enumerate(groupby(keyed, key=lambda row: row[2]), first_shard):
        for _, alike in groupby(in_tar, key=lambda row: row[3]):
            while run := list(islice(alike, RUN_LENGTH)):
                yield shard, first_order + run[0][1], np.array([row[0] for row in run], np.int64).tobytes()


def _weighed_runs(database: sqlite3.Connection, least_weight: int) -> Iterator[tuple[bytes, bytes, int, int, bytes]]:
    new, group = "FROM inputs WHERE stored IS NULL", "split, speaker, recording_key, lot"
    rows = database.execute(
        f'SELECT id, recording_key, rowid, size {new} ORDER BY {group}, recording, start, position, "order", rowid'
    )
    first = 0
    for count, lot in database.execute(f"SELECT count(*), lot {new} GROUP BY {group} ORDER BY {group}"):
        # Even runs, since a last run of one would have no prompt near it.
        runs, lot_name = -(-count // RUN_LENGTH), hashlib.sha256(lot.encode()).digest()
        for run in range(runs):
            ids, keys, numbers, sizes = zip(
                *rows.fetchmany(count * (run + 1) // runs - count * run // runs), strict=True
            )
            shuffle = hashlib.sha256(ids[0].encode()).digest()
            unit = lot_name + (hashlib.sha256(keys[0].encode()).digest() if keys[0] else shuffle)
            weight = sum(max(size, least_weight) for size in sizes)
            yield unit, shuffle, weight, first, np.array(numbers, np.int64).tobytes()
            first += len(ids)


def estimate_size(utterance: Utterance, size_on_disk: int) -> int:
    audio = utterance.audio
    size = _BYTES_PER_SAMPLE + (0 if utterance.codes is None else 2 * int(utterance.codes.size))
    if utterance.stored and CODES in utterance.stored.members:
        size += utterance.stored.members[CODES].size
    if audio is None:
        return size
    if utterance.end is not None:
        return size + int(min(utterance.end - (utterance.start or 0), 86_400) * _BYTES_PER_SECOND)
    if isinstance(audio, TarMember):
        name, as_it_lies = audio.name, audio.size
    elif isinstance(audio, str) and not is_remote(audio):
        name, as_it_lies = audio, size_on_disk
    else:
        return size + _BYTES_IF_UNKNOWN  # Asking the store would cost a request for each input, one after another.
    return size + int(as_it_lies * (_FLAC_TO_WAV if name.lower().endswith(".wav") else 1))
