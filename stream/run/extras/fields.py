"""An extra that the catalog holds: a number, a flag or a string for each sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwriter.errors import UsageError
from shardwriter.format.index import METADATA_PREFIX
from stream.catalog.table import Arrays, Table
from stream.plan.arrays import Ints, Mask
from stream.plan.order import Picks

# Torch's losses ignore this label.
_NO_INTEGER = -100
_BLANKS = {"f": np.nan, "i": _NO_INTEGER, "b": False, "O": None}
_NOT_IN_FILTERS = ("start", "position", "num_samples")


def field_names(table: Table) -> dict[str, str]:
    """Those of `where=`, and a few more. Metadata has its long name too, which nothing hides."""
    metadata = (field for field in table.manifest.catalog if field.startswith(METADATA_PREFIX))
    named = {field: field for field in (*_NOT_IN_FILTERS, *metadata)} | table.fields.named()
    return {name: field for name, field in named.items() if table.fields.has(field)}


def blank(shape: int | tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.full(shape, _BLANKS[dtype.kind], dtype)


class FieldExtra:
    """`fields` has each source's field, or None."""

    def __init__(self, name: str, tables: Sequence[Table], fields: Sequence[str | None]) -> None:
        self._arrays = [_arrays(table, field) if field else None for table, field in zip(tables, fields, strict=True)]
        types = {
            np.dtype(object if "offsets" in one else one["values"].dtype): table
            for table, one in zip(tables, self._arrays, strict=True)
            if one
        }
        if len(types) > 1 and np.dtype(object) in types:
            raise UsageError(
                f"extra= names {name}, which is text in {types[np.dtype(object)].store} but not in every source. "
                "Give it one type, with `shardwriter update`."
            )
        self.dtype = np.dtype(np.float32) if any(one.kind == "f" for one in types) else np.result_type(*types)
        self.is_tensor = self.dtype.kind != "O"

    def has(self, source: int, rows: Ints) -> Mask:
        arrays = self._arrays[source]
        return arrays["present"][rows] if arrays else np.zeros(len(rows), bool)

    def values(self, picks: Picks, present: Mask) -> NDArray[Any]:
        values = blank(len(picks), self.dtype)
        for source, arrays in enumerate(self._arrays):
            if arrays and len(own := np.flatnonzero(present & (picks.sources == source))):
                values[own] = _take(arrays, picks.rows[own])
        return values


def _take(arrays: Arrays, rows: Ints) -> NDArray[Any]:
    if "offsets" not in arrays:
        return arrays["values"][rows]
    buffers = [None, pa.py_buffer(arrays["offsets"]), pa.py_buffer(arrays["values"])]
    strings = pa.Array.from_buffers(pa.large_string(), len(arrays["present"]), buffers)
    return np.asarray(strings.take(rows).to_numpy(zero_copy_only=False))


def _arrays(table: Table, field: str) -> Arrays:
    """Strings lie end to end, so that a node's ranks can map one copy of them."""

    def build() -> Arrays:
        pieces = [_piece_arrays(piece) for piece in table.fields.pieces(field)]
        arrays = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        if "sizes" in arrays:
            arrays["offsets"] = np.concatenate([[0], np.cumsum(arrays.pop("sizes"), dtype=np.int64)])
        return arrays

    return table.derive(f"{field} as an extra", build)


def _piece_arrays(piece: pa.Array) -> Arrays:
    present = ~piece.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    if pa.types.is_string(piece.type):
        texts = piece.fill_null("").cast(pa.binary())
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), b"")[0].as_py()
        values = np.frombuffer(joined, np.uint8)
        return {"present": present, "values": values, "sizes": pc.binary_length(texts).to_numpy()}
    values = piece.fill_null(pa.scalar(0).cast(piece.type)).to_numpy(zero_copy_only=False)
    return {"present": present, "values": values.astype(np.float32) if values.dtype.kind == "f" else values}
