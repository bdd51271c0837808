"""Vector loops for numba, which has no vector types and whose compiler can't be told what to keep in registers.

A function under `@traced` runs once, when a numba function that calls it is compiled. Its `Value`s record their
arithmetic as LLVM instructions, so Python's loops and lists unroll, and only `Code.range` makes a loop that runs.
The instructions name no processor: LLVM maps them onto the vectors that this one has. Nothing checks bounds.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partialmethod
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic
from numpy.typing import NDArray

from shardwriter.simd.cache import UNCOUNTED, cached

Function = Callable[..., Any]
FLOAT, INT32, INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)

as_intrinsic: Callable[[Function], Function] = intrinsic


def compiled(function: Function) -> Function:
    """Without reference counting, which would cost more than a small function's work. So it can't allocate."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **UNCOUNTED}
    return cached(cast("Function", cast("Any", numba.njit)(**options)(function)))


def widest_lanes() -> int:
    """How many floats the widest register holds, on the processor that numba compiles for."""
    stated = cast("Any", numba.config).CPU_FEATURES
    features = (codegen.get_host_cpu_features() if stated is None else stated).split(",")
    return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


def aligned_empty(size: int) -> NDArray[np.float32]:
    """Floats that start on a cache line, so that no vector straddles two."""
    spacious = np.empty(size + 15, np.float32)
    start = -spacious.ctypes.data % 64 // 4
    return spacious[start : start + size]


class Value:
    """A number, a vector or a pointer. Python's numbers and single values are spread to fit a vector."""

    def __init__(self, builder: Any, value: Any) -> None:
        self._builder, self._value = builder, value

    @property
    def ir(self) -> Any:
        return self._value

    def _new(self, value: Any) -> "Value":
        return Value(self._builder, value)

    def _alike(self, other: "Value | float") -> Any:
        kind = self.ir.type
        if not isinstance(other, Value):
            return ir.Constant(kind, [other] * kind.count if isinstance(kind, ir.VectorType) else other)
        return (other if other.ir.type == kind else other.spread(kind.count)).ir

    @property
    def _is_float(self) -> bool:
        return bool(getattr(self.ir.type, "element", self.ir.type) == FLOAT)

    def _apply(self, name: str, other: "Value | float") -> "Value":
        if self._is_float:
            return self._new(getattr(self._builder, f"f{name}")(self.ir, self._alike(other), flags=["contract"]))
        return self._new(getattr(self._builder, name)(self.ir, self._alike(other)))

    def _compare(self, sign: str, other: "Value | float") -> "Value":
        compare = self._builder.fcmp_ordered if self._is_float else self._builder.icmp_signed
        return self._new(compare(sign, self.ir, self._alike(other)))

    __add__ = __radd__ = partialmethod["Value"](_apply, "add")
    __mul__ = __rmul__ = partialmethod["Value"](_apply, "mul")
    __sub__ = partialmethod["Value"](_apply, "sub")
    __truediv__ = partialmethod["Value"](_apply, "div")
    __and__ = partialmethod["Value"](_apply, "and_")
    __xor__ = partialmethod["Value"](_apply, "xor")
    __lshift__ = partialmethod["Value"](_apply, "shl")
    __rshift__ = partialmethod["Value"](_apply, "ashr")
    shift_in_zeros = partialmethod["Value"](_apply, "lshr")
    __lt__ = partialmethod["Value"](_compare, "<")
    __gt__ = partialmethod["Value"](_compare, ">")
    equals = partialmethod["Value"](_compare, "==")

    def __neg__(self) -> "Value":
        return self._new((self._builder.fneg if self._is_float else self._builder.neg)(self.ir))

    def choose(self, if_true: "Value", if_false: "Value | float") -> "Value":
        return self._new(self._builder.select(self.ir, if_true.ir, if_true._alike(if_false)))

    def at_most(self, limit: "Value | float") -> "Value":
        return (self < limit).choose(self, limit)

    def at_least(self, limit: "Value | float") -> "Value":
        return (self > limit).choose(self, limit)

    def cast(self, how: str, element: Any) -> "Value":
        """`how` is one of LLVM's conversions, such as sext, trunc or bitcast."""
        kind = ir.VectorType(element, self.ir.type.count) if isinstance(self.ir.type, ir.VectorType) else element
        return self._new(getattr(self._builder, how)(self.ir, kind))

    def spread(self, lanes: int) -> "Value":
        empty = ir.Constant(ir.VectorType(self.ir.type, lanes), ir.Undefined)
        first = self._new(self._builder.insert_element(empty, self.ir, INT32(0)))
        return first.shuffle(first, [0] * lanes)

    def shuffle(self, other: "Value", lanes: Sequence[int]) -> "Value":
        picks = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
        return self._new(self._builder.shuffle_vector(self.ir, other.ir, picks))

    def at(self, offset: "Value | int") -> "Value":
        """This pointer, so many elements on."""
        return self._new(self._builder.gep(self.ir, [offset.ir if isinstance(offset, Value) else INT64(offset)]))

    def __getitem__(self, offset: "Value | int") -> "Value":
        return self._new(self._builder.load(self.at(offset).ir))

    def load(self, offset: "Value | int", lanes: int) -> "Value":
        kind = ir.VectorType(self.ir.type.pointee, lanes).as_pointer()
        return self._new(self._builder.load(self._builder.bitcast(self.at(offset).ir, kind), align=1))

    def __setitem__(self, offset: "Value | int", value: "Value") -> None:
        self._builder.store(value.ir, self._builder.bitcast(self.at(offset).ir, value.ir.type.as_pointer()), align=1)

    def prefetch(self, offset: "Value | int") -> None:
        """Ask for a line to be brought into the second-level cache. Any address will do: it never faults."""
        address = self._builder.bitcast(self.at(offset).ir, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(self._builder.module, kind, "llvm.prefetch.p0")
        self._builder.call(function, [address, INT32(0), INT32(2), INT32(1)])


class Variable(Value):
    """A value that a loop or a branch changes."""

    def __init__(self, first: Value) -> None:
        super().__init__(first._builder, cgutils.alloca_once(first._builder, first.ir.type))
        self.set(first)

    @property
    def ir(self) -> Any:
        return self._builder.load(self._value)

    def set(self, value: Value) -> None:
        self._builder.store(value.ir, self._value)


class Code:
    def __init__(self, builder: Any) -> None:
        self._builder = builder

    def constant(self, values: Sequence[float], element: Any = FLOAT) -> Value:
        return Value(self._builder, ir.Constant(ir.VectorType(element, len(values)), list(values)))

    def range(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        bounds = (bound.ir if isinstance(bound, Value) else INT64(bound) for bound in (start, stop, step))
        with cgutils.for_range_slice(self._builder, *bounds) as (index, _):
            yield Value(self._builder, index)

    def when(self, condition: Value) -> AbstractContextManager[Any]:
        return cast("AbstractContextManager[Any]", self._builder.if_then(condition.ir))


def traced(body: Callable[..., None]) -> Function:
    """`body` takes a `Code`, then a `Value` for each argument: a pointer for an array, int64 for a whole number."""

    def resolve(_: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            values = []
            for kind, value in zip(kinds, cgutils.unpack_tuple(builder, arguments[0]), strict=True):
                if isinstance(kind, types.Array):
                    value = context.make_array(kind)(context, builder, value).data
                elif isinstance(kind, types.Integer):
                    value = context.cast(builder, value, kind, types.int64)
                values.append(Value(builder, value))
            body(Code(builder), *values)
            return context.get_dummy_value()

        kinds = tuple(map(types.unliteral, kinds))
        return types.none(types.StarArgTuple.from_types(kinds)), generate

    resolve.__name__ = resolve.__qualname__ = body.__name__
    return as_intrinsic(resolve)


@traced
def copy(code: Code, target: Value, source: Value, count: Value) -> None:
    """Assigning to a slice may allocate, which a `compiled` function can't."""
    for n in code.range(0, count):
        target[n] = source[n]


@compiled
def fill(values: NDArray[Any], value: int) -> None:
    """Unlike an assignment to a slice, this runs on vectors."""
    for n in range(len(values)):
        values[n] = value


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Eight vectors of eight, by the three rounds of shuffles that take one instruction each."""
    rounds = (
        (1, (0, 8, 1, 9, 4, 12, 5, 13), 2),
        (2, (0, 1, 8, 9, 4, 5, 12, 13), 2),
        (4, (0, 1, 2, 3, 8, 9, 10, 11), 4),
    )
    result = list(rows)
    for distance, low, step in rounds:
        for first in (row for row in range(8) if not row & distance):
            one, other = result[first], result[first + distance]
            result[first] = one.shuffle(other, low)
            result[first + distance] = one.shuffle(other, [lane + step for lane in low])
    return [result[row] for row in (0, 2, 1, 3, 4, 6, 5, 7)]
