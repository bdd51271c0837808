"""A dataset's catalog in memory, a field at a time as the page asks for it."""

import keyword
import unicodedata
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.errors import UsageError
from shardwriter.format.index import METADATA_PREFIX
from shardwriter.format.where import Fields
from stream.plan.arrays import Ints

_KEPT_ORDERS = 2


class Columns:
    """A *name* is what a filter calls a field, such as `frames` or `metadata["signal to noise"]`."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self.values, self.order = cache(self._read), lru_cache(_KEPT_ORDERS)(self._sort)

    @cached_property
    def named(self) -> dict[str, str]:
        """The field of each name, where any sample has it."""
        plain = {field: name for name, field in self._fields.named().items() if _is_plain(name)}
        metadata = [field for field in self._fields.manifest.catalog if field.startswith(METADATA_PREFIX)]
        quoted = {field: f"metadata[{field.removeprefix(METADATA_PREFIX)!r}]" for field in metadata}
        names = plain | {field: name for field, name in quoted.items() if field not in plain}
        return {name: field for field, name in names.items() if self._fields.has(field)}

    @cached_property
    def numeric(self) -> list[str]:
        kinds = {name: next(self._fields.pieces(field)).type for name, field in self.named.items()}
        return [name for name, kind in kinds.items() if pa.types.is_integer(kind) or pa.types.is_floating(kind)]

    def numbers(self, name: str) -> pa.ChunkedArray:
        if name not in self.numeric:
            raise UsageError(f"{name!r} is not a numeric field. Choose from {', '.join(self.numeric)}.")
        return self.values(self.named[name])

    def at(self, field: str, rows: Ints) -> list[Any]:
        values = self.values(field)
        return [values[row].as_py() for row in rows.tolist()]  # `take` would first join all the chunks of strings.

    def _read(self, field: str) -> pa.ChunkedArray:
        absent = [] if self._fields.has(field) else [pa.nulls(self._fields.manifest.samples, pa.string())]
        return pa.chunked_array(absent or list(self._fields.pieces(field)))

    def _sort(self, name: str, descending: bool) -> Ints:
        """Ties keep the stored order, and samples with no value come last."""
        values = self.numbers(name).combine_chunks()
        return np.asarray(pc.array_sort_indices(values, "descending" if descending else "ascending"), np.int64)


def _is_plain(name: str) -> bool:
    """Whether Python's parser reads it as this very name."""
    return name.isidentifier() and not keyword.iskeyword(name) and unicodedata.is_normalized("NFKC", name)
