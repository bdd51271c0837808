"""An extra that a member of each sample holds: its text, or a column."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from shardwriter.errors import DatasetError, UsageError
from shardwriter.format.forms import FORMS
from shardwriter.format.manifest import Column
from shardwriter.format.members import ALIGNMENT, AUDIO, JSON, VECTOR, decode_text
from shardwriter.format.reader import Members
from shardwriter.format.samples import Samples
from stream.catalog.summaries import has_member
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.recipes.base import Context
from stream.recipes.items import pad_stack
from stream.run.extras.fields import blank

TEXT = "text"


def column_names(table: Table) -> dict[str, str]:
    return {name: name for name in table.manifest.columns if name not in (JSON, AUDIO)} | {TEXT: JSON}


@dataclass(frozen=True)
class Stacking:
    """How a column's members become a batch's values. It goes to the workers. `stand_in` is for an absent array."""

    column: str
    decode: Callable[[bytes], Any]
    is_tensor: bool = False
    has_frames: bool = False
    stand_in: NDArray[Any] | None = None

    def __call__(self, key: str, members: Members, context: Context) -> dict[str, Any]:
        values = [self.stand_in if member is None else self.decode(member) for member in members]
        if not self.is_tensor:
            return {key: values}
        arrays = [_widened(np.asarray(value)) for value in values]
        if len(shapes := {array.shape[:-1] if self.has_frames else array.shape for array in arrays}) > 1:
            raise UsageError(
                f"extra= can't stack {self.column}, whose shapes differ: {sorted(shapes)}, apart from any frames. "
                "Make it the same way for all samples."
            )
        if not self.has_frames:
            return {key: np.stack(arrays)}
        lengths = np.array([array.shape[-1] for array in arrays])
        return {key: pad_stack(arrays, context.padded(int(lengths.max()))), f"{key}_lengths": lengths}


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)


class ColumnExtra:
    def __init__(self, column: str, tables: Sequence[Table]) -> None:
        self._tables = tables
        self.stacking = Stacking(JSON, decode_text) if column == JSON else _stacking(column, tables)
        self.column, self.is_tensor = column, self.stacking.is_tensor

    def has(self, source: int, rows: Ints) -> Mask:
        table = self._tables[source]
        if self.column == JSON or self.column not in table.manifest.columns:
            return np.full(len(rows), self.column == JSON)
        return has_member(table, rows, self.column)

    def find_stand_in(self, samples: Sequence[Samples]) -> None:
        """Only a stored array tells the shape for a batch in which no sample has one."""
        for source, table in enumerate(self._tables):
            for row in (row for rows in table.row_pieces() for row in rows[self.has(source, rows)].tolist()):
                with suppress(DatasetError):  # A damaged sample is dealt with at its own step.
                    like = _widened(self.stacking.decode(samples[source].members([row], self.column)[0] or b""))
                    shape = (*like.shape[:-1], 0) if self.stacking.has_frames else like.shape
                    self.stacking = replace(self.stacking, stand_in=blank(shape, like.dtype))
                    return
        raise DatasetError(f"extra= names {self.column}, but no sample has a sound one. Run `shardwriter verify`.")


def _stacking(column: str, tables: Sequence[Table]) -> Stacking:
    (store, first), *others = [(t.store, t.manifest.columns[column]) for t in tables if column in t.manifest.columns]
    for other_store, other in others:
        if not _are_alike(first, other):
            raise UsageError(
                f"extra= names {column}, which differs between {store} ({first.kind}, {first.describe()}) and "
                f"{other_store} ({other.kind}, {other.describe()}). Make it the same way in both."
            )
    if (form := FORMS.get(first.kind)) is None:  # A kind that isn't registered, as `shardwriter.open` gives it.
        return Stacking(column, bytes)
    if form.suffix == "npy":
        return Stacking(column, form.decode, True, has_frames=first.kind != VECTOR)
    # Plain JSON is the same from a server as it is here.
    return Stacking(column, msgspec.json.decode if first.kind == ALIGNMENT else form.decode)


def _are_alike(one: Column, other: Column) -> bool:
    if one.codec and other.codec:
        return one.codec.same_codes(other.codec) and one.codec.codebooks == other.codec.codebooks
    return (one.kind, one.frame_rate, one.settings) == (other.kind, other.frame_rate, other.settings)
