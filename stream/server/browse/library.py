"""The run's datasets, as the page sees them. Each part is read when it is first asked for."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, lru_cache
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.format.members import AUDIO, CODES, JSON, PHONEMES, decode_phonemes
from shardwriter.format.samples import Samples
from shardwriter.format.where import to_mask
from shardwriter.storage.urls import redact_text
from stream.catalog.table import Table
from stream.plan.arrays import Floats, Ints, Mask
from stream.run.run import Run
from stream.server.browse.overview import first_rejects, overview
from stream.server.browse.transcripts import Transcripts

Field = Literal["any", "text", "speaker", "id"]

# Long enough for a small dataset's index to be whole at the first search.
_INDEX_WAIT_SECONDS = 0.3
_THREADS = 3
_KEPT_SEARCHES = 4


class Browsed:
    def __init__(self, table: Table) -> None:
        self.table, self.name = table, str(table.store).rpartition("/")[2]
        self.samples = Samples(table.store, table.manifest, {JSON, AUDIO, table.phonemes_column, table.codes_column})
        self.transcripts = Transcripts(table)
        self._names = cache(self._read_names)
        self._holding = lru_cache(_KEPT_SEARCHES)(self._find)  # So that turning a page searches nothing.
        self.overview = cache(lambda: overview(table, self._seconds, self._names("speaker")))
        self.rejects = cache(lambda: first_rejects(table))

    def search(
        self, words: str, field: Field, speaker: str | None, seconds: tuple[float, float], page: slice
    ) -> dict[str, Any]:
        """Samples that hold `words` in the field, are by `speaker`, and last from seconds[0] to below seconds[1]."""
        found = (self._seconds >= seconds[0]) & (self._seconds < seconds[1])
        if speaker is not None:
            found &= to_mask(pc.equal(self._names("speaker"), speaker))
        searched = len(found)
        if words and field in ("any", "text"):
            self.transcripts.start(_INDEX_WAIT_SECONDS)
            searched = self.transcripts.indexed
        if words:
            found &= self._holding(words, field, searched)
        return {
            "total": int(np.count_nonzero(found)),
            "samples": self._summaries(np.flatnonzero(found)[page]),
            "indexed": searched / len(found),
            "index_error": self.transcripts.error if searched < len(found) else None,
        }

    def _summaries(self, rows: Ints) -> list[dict[str, Any]]:
        facts = [msgspec.json.decode(data or b"{}") for data in self.samples.members(rows, JSON)]
        return [
            {"row": row, "seconds": length} | {name: fact.get(name) for name in ("id", "speaker", "text")}
            for row, length, fact in zip(rows.tolist(), self.table.seconds(rows).tolist(), facts, strict=True)
        ]

    def details(self, row: int) -> dict[str, Any]:
        table, rows = self.table, np.array([row])
        members = self.samples.get(row, [JSON, table.phonemes_column]).members
        details: dict[str, Any] = msgspec.json.decode(members.get(JSON, b"{}"))
        if recording := details.get("recording"):
            details["recording"] = redact_text(recording)  # It can be the URL that the audio came from.
        return details | {
            "row": row,
            "seconds": float(table.seconds(rows)[0]),
            "frames": int(table.frames(rows)[0]),
            PHONEMES: decode_phonemes(members.get(table.phonemes_column, b"")),
            f"has_{AUDIO}": bool(table.counts("num_samples", rows)[0]),
            f"has_{CODES}": bool(table.frames(rows)[0]),
            "split": self._names("split")[row].as_py() or None,  # The catalog has the last word on it.
        }

    def _find(self, words: str, field: Field, indexed: int) -> Mask:
        holding = np.zeros(len(self.table), bool)
        if field in ("any", "text"):
            holding[:indexed] = self.transcripts.matching(words)[:indexed]
        for name in ("speaker", "id"):
            if field in ("any", name):
                holding |= to_mask(pc.match_substring(self._names(name), words, ignore_case=True))
        return holding

    @cached_property
    def _seconds(self) -> Floats:
        return np.concatenate([self.table.seconds(rows) for rows in self.table.row_pieces()])

    def _read_names(self, field: str) -> pa.ChunkedArray:
        table = self.table
        return pa.chunked_array(list(table.pieces(field)) if table.has(field) else [pa.nulls(len(table), pa.string())])


class Library:
    """A dataset that several sources share counts once. `threads` are few, so browsing takes little from streams."""

    def __init__(self, run: Run) -> None:
        tables = list(dict.fromkeys(run.tables))
        self.datasets = [Browsed(table) for table in tables]
        self.dataset_of_source = [tables.index(table) for table in run.tables]
        self.threads = ThreadPoolExecutor(_THREADS, "speechshards-browse")

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        for dataset in self.datasets:
            dataset.transcripts.close()
