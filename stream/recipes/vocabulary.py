"""The run's table of phoneme symbols."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from shardwriter.errors import DatasetError, UsageError
from shardwriter.format.manifest import Column, Manifest
from shardwriter.format.reader import Members
from shardwriter.text.arabic.tokens import END, TOKENS, is_msa
from stream.plan.arrays import Ints

if TYPE_CHECKING:
    from stream.recipes.symbol_lookup import SymbolLookup

# Ids below this are kept for special tokens, so they never move when a vocabulary grows.
RESERVED_IDS = 8

Pinned = Mapping[str, int] | Sequence[str]


class Vocabulary:
    """The datasets' symbols in their stored order, one dataset after another, unless a table is pinned.

    The symbols of a `fixed` table come first, from id 0. `used` are those that the data has, if that isn't all.
    """

    def __init__(
        self,
        stored: Iterable[Sequence[str]],
        pinned: Pinned | None,
        fixed: Sequence[str] = (),
        used: Iterable[str] | None = None,
    ) -> None:
        listed = [symbol for symbols in stored for symbol in symbols]
        self._stored = list(dict.fromkeys(listed if used is None else used))
        numbered = enumerate(dict.fromkeys([*fixed, *listed]), 0 if fixed else RESERVED_IDS)
        self.ids = {symbol: n for n, symbol in numbered} if pinned is None else _table(pinned)
        self.pinned = None if pinned is None else self.ids
        self._by_bytes = {symbol.encode(): id for symbol, id in self.ids.items()}

    def require_complete(self, way_out: str) -> None:
        if lacking := [symbol for symbol in self._stored if symbol not in self.ids]:
            raise UsageError(f"vocab= lacks {len(lacking)} of the data's symbols: {' '.join(lacking[:20])}. {way_out}")

    def require_covered(self, name: str, unknown: int | None) -> None:
        """`unknown` is the argument `name`: the id of the symbols that the table lacks, if they may be lacking."""
        if unknown is None:
            self.require_complete(f"Add them to it, or map them to one id with {name}=.")
        else:
            self.require_unused(name, unknown)

    def require_unused(self, name: str, id: int) -> None:
        """A pinned table may list its own special tokens, so only the data's symbols count."""
        for symbol in self._stored:
            if self.ids.get(symbol) == id:
                raise UsageError(f"{name}={id} is also the id of the phoneme {symbol!r}. Give {name} a free id.")

    def encode(
        self, texts: Members, unknown: int | None, tally: Counter[str], most: Ints | None = None
    ) -> tuple[Ints, Ints]:
        """The ids of all texts in a row, and the offsets of each one's. A text is cut after its `most` symbols."""
        most = texts.bounds[:, 1].copy() if most is None else most  # No text has more symbols than that.
        if found := self._lookup(texts, most):
            return found
        to_ids, kept = self.encoder(unknown, tally), zip(texts, most.tolist(), strict=True)
        ids = [to_ids(b" ".join((text or b"").split()[:count])) for text, count in kept]
        return np.array([*chain(*ids)], np.int64), np.array([0, *accumulate(map(len, ids))])

    @cached_property
    def _lookup(self) -> "SymbolLookup":
        from stream.recipes.symbol_lookup import SymbolLookup  # Only now, since numba is slow to import.

        return SymbolLookup(self._by_bytes)

    def encoder(self, unknown: int | None, tally: Counter[str]) -> Callable[[bytes], list[int]]:
        """From a phonemes member to ids. Symbols that become `unknown` are counted."""
        table = self._by_bytes

        def to_ids(member: bytes) -> list[int]:
            symbols = member.split()
            try:
                return list(map(table.__getitem__, symbols))
            except KeyError as error:
                if unknown is None:
                    raise DatasetError(
                        f"The phoneme {error.args[0].decode(errors='replace')!r} is not in dataset.json. Pack again."
                    ) from None
                tally["unknown_symbols"] += sum(symbol not in table for symbol in symbols)
                return [table.get(symbol, unknown) for symbol in symbols]

        return to_ids


def fixed_table(manifest: Manifest, column: Column | None) -> Sequence[str]:
    """Arabic's table, for a column that began as Arabic tokens. What is appended later doesn't change the answer."""
    if column is None or not column.vocabulary or END not in column.vocabulary:
        return ()
    # The first commit's symbols are sorted, which puts any other language's word break before END.
    began_so = set(column.vocabulary[: column.vocabulary.index(END)]) <= set(TOKENS)
    return TOKENS if began_so and any(map(is_msa, [column.language, *manifest.languages])) else ()


def _table(pinned: Pinned) -> dict[str, int]:
    problem = "vocab= takes a mapping from symbols to ids of 0 or more, or a list of distinct symbols"
    if not isinstance(pinned, Mapping | list | tuple):
        raise UsageError(f"{problem}, not {type(pinned).__name__}.")
    pairs = list(pinned.items()) if isinstance(pinned, Mapping) else [(symbol, n) for n, symbol in enumerate(pinned)]
    table: dict[str, int] = {}
    for symbol, id in pairs:
        if not isinstance(symbol, str) or not isinstance(id, Integral) or id < 0 or symbol in table:
            raise UsageError(f"{problem}, but it has {symbol!r} as {id!r}.")
        table[symbol] = int(id)
    return table
