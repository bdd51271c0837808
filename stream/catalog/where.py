"""Filters such as `duration < 20 and language in ["en", "de"]`. They are parsed, and never run as code."""

import ast
from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.errors import UsageError
from shardwriter.format.index import METADATA_PREFIX
from stream.catalog.table import Table
from stream.plan.arrays import Mask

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
_GRAMMAR = "Compare fields with values, as in `1 <= duration < 20 and speaker not in ['a', 'b']`."


def matching(table: Table, where: str) -> Mask:
    """As in SQL, a comparison with a missing value is unknown, and such a sample doesn't match."""
    try:
        tree = ast.parse(f"({where}\n)", mode="eval").body
        return to_mask(_Filter(table).evaluate(tree))
    except UsageError as error:
        raise UsageError(f"where={where!r}: {error}") from None
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        raise UsageError(f"where={where!r} can't be read. {_GRAMMAR}") from None


def among(table: Table, field: str, names: Collection[str]) -> Mask:
    wanted = pa.array(list(names), pa.string())
    return to_mask(_each_piece(table, field, lambda piece: pc.is_in(piece, wanted), absent=False))


class _Filter:
    def __init__(self, table: Table) -> None:
        self._table = table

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
                result = _each_piece(self._table, field, pc.is_null, absent=True)
            elif isinstance(operator, ast.In | ast.NotIn) and isinstance(value, list | tuple | set) and not swapped:
                result = _each_piece(self._table, field, lambda piece: _is_in(piece, list(value)), absent=None)
            elif type(operator) in _COMPARISONS and isinstance(value, str | int | float):
                function = getattr(pc, _COMPARISONS[type(operator)][swapped])
                return _each_piece(self._table, field, lambda piece: function(piece, value), absent=None)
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
                return _FIELDS[name].format(self._table)
            case ast.Name(name) | ast.Subscript(ast.Name("metadata"), ast.Constant(str(name))):
                if self._table.has(METADATA_PREFIX + name):
                    return METADATA_PREFIX + name
        stored = [field for field in self._table.manifest.catalog if field.startswith(METADATA_PREFIX)]
        known = [*_FIELDS, *(field.removeprefix(METADATA_PREFIX) for field in stored)]
        raise UsageError(f"`{ast.unparse(node)}` is not a field of {self._table.store}. It has {', '.join(known)}.")


def _is_in(piece: pa.Array, values: list[Any]) -> pa.Array:
    wanted = pa.array(values, None if values else piece.type)
    if len(wanted):
        pc.equal(piece[:1], wanted[0])  # Raises for the wrong type, which `is_in` would quietly convert.
    return pc.if_else(pc.is_null(piece), None, pc.is_in(piece, wanted))


def _each_piece(table: Table, field: str, test: Callable[[pa.Array], pa.Array], absent: bool | None) -> pa.Array:
    if field == DURATION:
        return pa.concat_arrays([test(pa.array(table.seconds(rows))) for rows in table.row_pieces()])
    if not table.has(field):
        return pa.repeat(pa.scalar(absent, pa.bool_()), len(table))
    return pa.concat_arrays([test(piece) for piece in table.pieces(field)])


def to_mask(result: pa.Array | pa.ChunkedArray) -> Mask:
    return np.asarray(result.fill_null(False).to_numpy(zero_copy_only=False), bool)
