"""One generation of a dataset, as the page sees it. Each part is read when it is first asked for."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.errors import UsageError
from shardwriter.format.members import AUDIO, CODES, JSON, PHONEMES, decode_phonemes, decode_text
from shardwriter.format.samples import Samples
from shardwriter.format.where import DURATION, to_mask
from shardwriter.storage.urls import redact_text
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.server.browse.columns import Columns
from stream.server.browse.folding import found_parts, search_terms
from stream.server.browse.histogram import histogram
from stream.server.browse.overview import first_rejects, overview
from stream.server.browse.speakers import Speakers
from stream.server.browse.transcripts import Transcripts

Field = Literal["any", "text", "speaker", "id"]

# Long enough for a small dataset's index to be whole at the first search.
_INDEX_WAIT_SECONDS = 0.3
_KEPT_SEARCHES = 4
# A list shows two lines of each text.
_LISTED_CHARACTERS = 1000


@dataclass(frozen=True)
class Wanted:
    """The samples that have `words` in the field, are by `speaker` and match `where`, in the order of `sort`."""

    words: str = ""
    field: Field = "any"
    speaker: str | None = None
    where: str = ""
    sort: str | None = None
    descending: bool = False

    @property
    def searches_text(self) -> bool:
        return bool(self.words) and self.field in ("any", "text")


class _Found(NamedTuple):
    """`searched` counts the samples whose text was searched, or all if no text was asked for."""

    rows: Ints
    searched: int


def dataset_name(table: Table) -> str:
    return str(table.store).rpartition("/")[2]


class Browsed:
    def __init__(self, table: Table) -> None:
        self.table, self.name = table, dataset_name(table)
        self.samples = Samples(table.store, table.manifest, {JSON, AUDIO, table.phonemes_column, table.codes_column})
        self.transcripts, self.columns = Transcripts(table), Columns(table.fields)
        # So that turning a page searches nothing.
        self._holding = lru_cache(_KEPT_SEARCHES)(self._search)
        self._matching = lru_cache(_KEPT_SEARCHES)(table.fields.matching)
        self.overview = cache(lambda: overview(table, self.columns.values(DURATION)))
        self.speakers = cache(lambda: Speakers(self.columns.values("speaker"), self.columns.values(DURATION)))
        self.rejects = cache(lambda: first_rejects(table))

    def listing(self, wanted: Wanted, page: slice) -> dict[str, Any]:
        rows, searched = self._find(wanted)
        return {
            "total": len(rows),
            "samples": self._summaries(rows[page], wanted),
            "indexed": searched / len(self.table),
            "index_error": self.transcripts.error if searched < len(self.table) else None,
        }

    def histogram(self, wanted: Wanted, name: str) -> dict[str, Any]:
        return histogram(name, self.columns.numbers(name).take(self._find(wanted).rows))

    def ids(self, wanted: Wanted) -> str:
        """One on each line. A list that would be incomplete or misread is refused, since it goes to `remove`."""
        rows, searched = self._find(wanted)
        if searched < len(self.table):
            raise UsageError("Not all of the text has been searched, so some ids would be missing. Wait for the index.")
        ids = self.columns.values("id").cast(pa.large_string()).take(rows)  # Together they can pass 2 GB.
        if len(broken := ids.filter(pc.match_substring_regex(ids, r"[\n\r]"))):
            raise UsageError(f"The id {broken[0].as_py()!r} holds a line break. Leave it out with `id != ...`.")
        return "\n".join([*ids.to_pylist(), ""])

    def details(self, id: str) -> dict[str, Any] | None:
        if id not in self.samples:
            return None
        table, sample = self.table, self.samples.get(id)
        rows = np.array([sample.row])
        (phonemes,) = self.samples.members(rows, table.phonemes_column)
        return dict(sample[JSON]) | {
            "row": sample.row,
            "split": sample.split,
            "recording": sample.recording and redact_text(sample.recording),  # It can be the audio's URL.
            "seconds": float(table.seconds(rows)[0]),
            "frames": int(table.frames(rows)[0]),
            "metadata": {name: _spelt(value) for name, value in sample.metadata.items()},
            PHONEMES: decode_phonemes(phonemes or b""),
            f"has_{AUDIO}": bool(table.counts("num_samples", rows)[0]),
            f"has_{CODES}": bool(table.frames(rows)[0]),
        }

    def _find(self, wanted: Wanted) -> _Found:
        found, searched = np.ones(len(self.table), bool), len(self.table)
        if wanted.where:
            found &= self._matching(wanted.where)
        if wanted.speaker is not None:
            found &= self._spoken_by(wanted.speaker)
        if wanted.searches_text:
            self.transcripts.start(_INDEX_WAIT_SECONDS)
            searched = self.transcripts.indexed
        if wanted.words:
            found &= self._holding(wanted.words, wanted.field, searched)
        if wanted.sort is None:
            return _Found(np.flatnonzero(found), searched)
        order = self.columns.order(wanted.sort, wanted.descending)
        return _Found(order[found[order]], searched)

    def _search(self, words: str, field: Field, indexed: int) -> Mask:
        holding = np.zeros(len(self.table), bool)
        if field in ("any", "text"):
            holding[:indexed] = self.transcripts.matching(search_terms(words))[:indexed]
        if field in ("any", "speaker"):
            holding |= self._spoken_by(words)
        if field in ("any", "id"):
            pattern = re.sub(r"[^\w]", lambda found: f"\\x{{{ord(found[0]):x}}}", words)
            if field == "any":  # Ids often hold their speaker, and 533 must not find those of 1533.
                pattern = r"(^|\D)" * words[0].isdigit() + pattern + r"(\D|$)" * words[-1].isdigit()
            holding |= to_mask(pc.match_substring_regex(self.columns.values("id"), pattern, ignore_case=True))
        return holding

    def _spoken_by(self, speaker: str) -> Mask:
        return to_mask(pc.equal(self.columns.values("speaker"), speaker))

    def _summaries(self, rows: Ints, wanted: Wanted) -> list[dict[str, Any]]:
        texts = [(decode_text(data) or "")[:_LISTED_CHARACTERS] for data in self.samples.members(rows, JSON)]
        terms = search_terms(wanted.words) if wanted.searches_text else []
        columns = {
            "row": rows.tolist(),
            "id": self.columns.at("id", rows),
            "speaker": self.columns.at("speaker", rows),
            "seconds": self.columns.at(DURATION, rows),
            "text": texts,
            "found": [found_parts(text, terms) for text in texts],
        }
        if wanted.sort:
            columns["sorted_by"] = list(map(_spelt, self.columns.at(self.columns.named[wanted.sort], rows)))
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _spelt(value: Any) -> str | None:
    """As text, since JSON has no infinity and a browser rounds large integers."""
    if value is None or isinstance(value, str):
        return value
    return repr(value) if isinstance(value, float) else msgspec.json.encode(value).decode()
