"""The spans that inputs take from one audio file. Any process reads them from the spool's table `inputs`."""

import hashlib
import os
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from shardwriter.audio.ingest import Cut
from shardwriter.jobs.transaction.input_versions import audio_name
from shardwriter.utterance import Utterance

DATABASE = "inputs.sqlite"

# The spans of one file, by their rows in the spool.
Spans = dict[int, Cut]


def with_recording(utterance: Utterance, scratch: Path) -> tuple[Utterance, str | None]:
    """Spans of one file must be known to overlap, without a local path going into the dataset."""
    if utterance.audio is None or (utterance.start, utterance.end) == (None, None):
        return utterance, None
    origin = audio_name(utterance.audio).removeprefix(str(scratch))
    digest = hashlib.sha256(os.fsencode(origin)).hexdigest()[:16]
    on_this_disk = isinstance(utterance.audio, str) and os.path.isfile(utterance.audio)
    recording = utterance.recording or (_content_name(str(utterance.audio)) if on_this_disk else digest)
    return replace(utterance, recording=recording), f"{recording} {digest}"


def spans_of(scratch: Path, recording_key: str) -> Spans:
    with closing(sqlite3.connect(scratch / DATABASE)) as database:
        query = 'SELECT rowid, start, "end", channel FROM inputs WHERE recording_key = ?'
        return {row: Cut(*span) for row, *span in database.execute(query, (recording_key,))}


@lru_cache(4096)
def _content_name(path: str) -> str:
    """The same after the corpus has moved."""
    start = b""
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(1 << 16)
    return hashlib.sha256(os.fsencode(f"{os.path.basename(path)} {os.path.getsize(path)}") + start).hexdigest()[:16]
