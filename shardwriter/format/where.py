"""Filters such as `duration < 20 and language in ["en", "de"]`. They are parsed, and never run as code."""

import ast
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwriter.errors import UsageError
from shardwriter.format.catalog import read_catalog
from shardwriter.format.index import METADATA_PREFIX, fact_fields
from shardwriter.format.manifest import Manifest
from shardwriter.format.members import CODES, PHONEMES
from shardwriter.storage.store import Store

Mask = NDArray[np.bool_]

DURATION = "duration"
_FIELDS = {name: name for name in (DURATION, "id", "speaker", "language", "split", "recording", "sample_rate")} | {
    "frames": "{0.codes_column}.length",
    "phonemes": "{0.phonemes_column}.length",
}
# Each comparison, and the one that means the same with its sides swapped.
_COMPARISONS: dict[type[ast.cmpop], tuple[str, str]] = {
    ast.Eq: ("equal", "equal"),
    ast.NotEq: ("not_equal", "not_equal"),
    ast.Lt: ("less", "greater"),
    ast.LtE: ("less_equal", "greater_equal"),
    ast.Gt: ("greater", "less"),
    ast.GtE: ("greater_equal", "less_equal"),
}
_PIECE_ROWS = 1 << 18
_GRAMMAR = "Compare fields with values, as in `1 <= duration < 20 and speaker not in ['a', 'b']`."


@dataclass(frozen=True)
class Fields:
    """A dataset's catalog as a filter sees it. `frames`, `phonemes` and `duration` follow the two columns."""

    store: Store
    manifest: Manifest
    codes_column: str = CODES
    phonemes_column: str = PHONEMES

    def matching(self, where: str) -> Mask:
        """For each row. As in SQL, a comparison with a missing value is unknown, and such a sample doesn't match."""
        try:
            tree = ast.parse(f"({where}\n)", mode="eval").body
            return to_mask(_Filter(self).evaluate(tree))
        except UsageError as error:
            raise UsageError(f"where={where!r}: {error}") from None
        except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
            raise UsageError(f"where={where!r} can't be read. {_GRAMMAR}") from None

    def among(self, field: str, names: Collection[str]) -> Mask:
        wanted = pa.array(list(names), pa.string())
        return to_mask(_each_piece(self, field, lambda piece: pc.is_in(piece, wanted), absent=False))

    def by_shard(self, mask: Mask) -> list[Mask]:
        return np.split(mask, np.cumsum([shard.samples for shard in self.manifest.shards])[:-1])

    def named(self) -> dict[str, str]:
        """Each name that a filter may use, with its field. Metadata never hides a built-in name."""
        own = {name: field.format(self) for name, field in _FIELDS.items()}
        stored = (field for field in self.manifest.catalog if field.startswith(METADATA_PREFIX))
        return own | {name: field for field in stored if (name := field.removeprefix(METADATA_PREFIX)) not in own}

    def has(self, field: str) -> bool:
        return field == DURATION or field in self.manifest.catalog

    def pieces(self, field: str) -> Iterator[pa.Array]:
        """The values in stored order, in pieces of bounded size."""
        return self._durations() if field == DURATION else read_catalog(self.store, self.manifest, field)

    def tables(self, fields: Sequence[str], sizes: Sequence[int]) -> Iterator[pa.Table]:
        """The fields side by side, in tables of so many rows. One that the catalog lacks is null."""
        for values in zip(*(self._cut(field, sizes) for field in fields), strict=True):
            yield pa.table(dict(zip(fields, values, strict=True)))

    def _cut(self, field: str, sizes: Sequence[int]) -> Iterator[pa.ChunkedArray]:
        if not self.has(field):
            kind = fact_fields({}).get(field, pa.int64())
            yield from (pa.chunked_array([pa.nulls(size, kind)]) for size in sizes)
            return
        pieces = (pa.table({field: piece}) for piece in self.pieces(field))
        held = next(pieces)
        for size in sizes:
            tables, rows = [held], len(held)
            while rows < size:
                tables.append(next(pieces))
                rows += len(tables[-1])
            # After an append, one piece may hold integers and the next floats.
            held = pa.concat_tables(tables, promote_options="permissive")
            yield held[field][:size]
            held = held[size:]

    def _durations(self) -> Iterator[pa.Array]:
        """Of the audio, or of the codes where there is none. 0 with neither."""
        codes, total = self.manifest.columns.get(self.codes_column), self.manifest.samples
        sizes = [min(_PIECE_ROWS, total - first) for first in range(0, total, _PIECE_ROWS)]
        for table in self.tables(["num_samples", "sample_rate", f"{self.codes_column}.length"], sizes):
            lengths, rates, frames = (values.fill_null(0).to_numpy() for values in table.columns)
            by_codes = frames / codes.codec.frame_rate if codes and codes.codec else 0.0
            yield pa.array(np.where(rates > 0, lengths / np.maximum(rates, 1), by_codes))


class _Filter:
    def __init__(self, fields: Fields) -> None:
        self._fields = fields

    def evaluate(self, node: ast.expr) -> pa.Array:
        match node:
            case ast.BoolOp(op, values):
                return reduce(pc.and_kleene if isinstance(op, ast.And) else pc.or_kleene, map(self.evaluate, values))
            case ast.UnaryOp(ast.Not(), operand):
                return pc.invert(self.evaluate(operand))
            case ast.Compare(left, operators, rights):
                return reduce(pc.and_kleene, map(self._compare, [left, *rights], operators, rights))
            case ast.Name() | ast.Subscript():
                return self._compare(node, ast.Eq(), ast.Constant(True))
        raise UsageError(f"`{ast.unparse(node)}` is not a comparison. {_GRAMMAR}")

    def _compare(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> pa.Array:
        swapped = not isinstance(left, ast.Name | ast.Subscript)
        named, given = (right, left) if swapped else (left, right)
        field = self._field(named)
        try:
            value = ast.literal_eval(given)
        except (ValueError, TypeError):
            raise UsageError(f"`{ast.unparse(given)}` is not a plain value. Put text in quotes.") from None
        negated = isinstance(operator, ast.NotEq | ast.IsNot | ast.NotIn)
        try:
            if value is None and isinstance(operator, ast.Eq | ast.NotEq | ast.Is | ast.IsNot):
                result = _each_piece(self._fields, field, pc.is_null, absent=True)
            elif isinstance(operator, ast.In | ast.NotIn) and isinstance(value, list | tuple | set) and not swapped:
                result = _each_piece(self._fields, field, lambda piece: _is_in(piece, list(value)), absent=None)
            elif type(operator) in _COMPARISONS and isinstance(value, str | int | float):
                function = getattr(pc, _COMPARISONS[type(operator)][swapped])
                return _each_piece(self._fields, field, lambda piece: function(piece, value), absent=None)
            else:
                raise UsageError(
                    f"`{ast.unparse(ast.Compare(left, [operator], [right]))}` is not supported. {_GRAMMAR}"
                )
        except (pa.ArrowException, OverflowError):
            raise UsageError(
                f"`{ast.unparse(named)}` can't be compared with {value!r}. Text goes in quotes, and numbers don't."
            ) from None
        return pc.invert(result) if negated else result

    def _field(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name) if name in _FIELDS:
                return _FIELDS[name].format(self._fields)
            case ast.Name(name) | ast.Subscript(ast.Name("metadata"), ast.Constant(str(name))):
                if self._fields.has(METADATA_PREFIX + name):
                    return METADATA_PREFIX + name
        known = ", ".join(self._fields.named())
        raise UsageError(f"`{ast.unparse(node)}` is not a field of {self._fields.store}. It has {known}.")


def _is_in(piece: pa.Array, values: list[Any]) -> pa.Array:
    wanted = pa.array(values, None if values else piece.type)
    if len(wanted):
        pc.equal(piece[:1], wanted[0])  # Raises for the wrong type, which `is_in` would quietly convert.
    return pc.if_else(pc.is_null(piece), None, pc.is_in(piece, wanted))


def _each_piece(fields: Fields, field: str, test: Callable[[pa.Array], pa.Array], absent: bool | None) -> pa.Array:
    if not fields.has(field):
        return pa.repeat(pa.scalar(absent, pa.bool_()), fields.manifest.samples)
    return pa.concat_arrays([test(piece) for piece in fields.pieces(field)])


def to_mask(result: pa.Array | pa.ChunkedArray) -> Mask:
    return np.asarray(result.fill_null(False).to_numpy(zero_copy_only=False), bool)
