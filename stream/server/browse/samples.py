"""Single samples of a dataset, by their rows."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from shardwriter.format.members import AUDIO, CODES, JSON, PHONEMES, decode_phonemes
from shardwriter.format.stored import check_member, read_stored_ranges
from shardwriter.storage.store import Range
from shardwriter.storage.urls import redact_text
from stream.catalog.locator import Locator
from stream.catalog.table import Table


class Samples:
    def __init__(self, table: Table) -> None:
        self._table = table
        columns = {JSON, AUDIO, table.phonemes_column, table.codes_column}
        self._locator = Locator(table.store, table.manifest, columns)

    def ids(self, rows: Sequence[int]) -> list[str]:
        distinct, places = np.unique(np.array(rows, np.int64), return_inverse=True)
        return list(self._locator.locate(distinct, []).ids[places])

    def members(self, rows: Sequence[int], column: str) -> list[bytes | None]:
        """`rows` must ascend."""
        store, located = self._table.store, self._locator.locate(np.array(rows, np.int64), [column])
        extents = {n: extent for n, extent in enumerate(located.extents[column].tolist()) if extent[2]}
        ranges = [Range(self._locator.path(tar, column), offset, size) for tar, offset, size, _ in extents.values()]
        found = dict(zip(extents, read_stored_ranges(store, ranges), strict=True))
        for (n, data), wanted in zip(found.items(), ranges, strict=True):
            check_member(data, wanted.size, extents[n][3], store.describe(wanted.path), column, located.ids[n])
        return [found.get(n) for n in range(len(rows))]

    def summaries(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        seconds = self._table.seconds(np.array(rows, np.int64)).tolist()
        facts = [msgspec.json.decode(data or b"{}") for data in self.members(rows, JSON)]
        return [
            {"row": row, "seconds": length} | {name: fact.get(name) for name in ("id", "speaker", "text")}
            for row, length, fact in zip(rows, seconds, facts, strict=True)
        ]

    def details(self, row: int) -> dict[str, Any]:
        table, rows = self._table, np.array([row])
        (facts,), (phonemes,) = (self.members([row], column) for column in (JSON, table.phonemes_column))
        details: dict[str, Any] = msgspec.json.decode(facts or b"{}")
        details.pop("split", None)  # The catalog has the last word on it.
        if recording := details.get("recording"):
            details["recording"] = redact_text(recording)  # It can be the URL that the audio came from.
        return details | {
            "row": row,
            "seconds": float(table.seconds(rows)[0]),
            "frames": int(table.frames(rows)[0]),
            PHONEMES: decode_phonemes(phonemes or b""),
            f"has_{AUDIO}": bool(table.counts("num_samples", rows)[0]),
            f"has_{CODES}": bool(table.frames(rows)[0]),
        }
