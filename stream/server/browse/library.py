"""The run's datasets, as the page sees them. Each part is read when it is first asked for."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.format.members import AUDIO, JSON
from shardwriter.format.samples import Samples
from stream.catalog.table import Table
from stream.plan.arrays import Floats, Ints, Mask
from stream.run.run import Run
from stream.server.browse.overview import first_rejects, overview
from stream.server.browse.sounds import Sounds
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
        self._holding = lru_cache(_KEPT_SEARCHES)(self._find)  # So that turning a page searches nothing.

    @cached_property
    def overview(self) -> dict[str, Any]:
        return overview(self.table, self._seconds, self._speakers)

    @cached_property
    def rejects(self) -> dict[str, list[dict[str, str]]]:
        return first_rejects(self.table)

    def search(self, words: str, field: Field, speaker: str | None, seconds: tuple[float, float]) -> tuple[Ints, float]:
        """The rows that hold `words` in the field, are by `speaker`, and last from seconds[0] to under seconds[1].

        With them comes the share of the dataset that could be searched.
        """
        found = (self._seconds >= seconds[0]) & (self._seconds < seconds[1])
        if speaker is not None:
            found &= _mask(pc.equal(self._speakers, speaker))
        searched = len(found)
        if words and field in ("any", "text"):
            self.transcripts.start(_INDEX_WAIT_SECONDS)
            searched = self.transcripts.indexed
        if words:
            found &= self._holding(words, field, searched)
        return np.flatnonzero(found), searched / len(found)

    def split_of(self, row: int) -> str | None:
        return self._splits[row].as_py() or None

    def _find(self, words: str, field: Field, indexed: int) -> Mask:
        holding = np.zeros(len(self.table), bool)
        if field in ("any", "text"):
            holding[:indexed] = self.transcripts.matching(words)[:indexed]
        if field in ("any", "speaker"):
            holding |= _mask(pc.match_substring(self._speakers, words, ignore_case=True))
        if field in ("any", "id"):
            holding |= _mask(pc.match_substring(self._ids, words, ignore_case=True))
        return holding

    @cached_property
    def _seconds(self) -> Floats:
        return np.concatenate([self.table.seconds(rows) for rows in self.table.row_pieces()])

    @cached_property
    def _ids(self) -> pa.ChunkedArray:
        return self._names("id")

    @cached_property
    def _speakers(self) -> pa.ChunkedArray:
        return self._names("speaker")

    @cached_property
    def _splits(self) -> pa.ChunkedArray:
        return self._names("split")

    def _names(self, field: str) -> pa.ChunkedArray:
        table = self.table
        return pa.chunked_array(list(table.pieces(field)) if table.has(field) else [pa.nulls(len(table), pa.string())])


class Library:
    """`threads` are the page's own and few, so that browsing takes little from the streams."""

    def __init__(self, run: Run) -> None:
        tables = list(dict.fromkeys(run.tables))
        self.datasets = [Browsed(table) for table in tables]
        self.dataset_of_source = [tables.index(table) for table in run.tables]
        self.sounds = Sounds(run)
        self.threads = ThreadPoolExecutor(_THREADS, "speechshards-browse")

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        for dataset in self.datasets:
            dataset.transcripts.close()


def _mask(found: pa.ChunkedArray) -> Mask:
    return np.asarray(found.fill_null(False).to_numpy(), bool)
