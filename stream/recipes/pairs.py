"""Sources taken two at a time, and their samples paired by id."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwriter.errors import UsageError
from stream.catalog.selection import Selection
from stream.catalog.table import Arrays, Table, digest
from stream.plan.arrays import Ints, Mask
from stream.plan.budget import Budget
from stream.plan.order import Picks
from stream.recipes.base import NO_ROW
from stream.recipes.groups import Groups
from stream.recipes.unasked import Unasked

_NO_PARTNER, _PARTNER_EXCLUDED, _TEXTS_DIFFER = _REASONS = "no partner", "partner excluded", "texts differ"
UNPAIRED = {
    _NO_PARTNER: Unasked("The other source of the pair lacks their ids. Give both samples of a pair one id."),
    _TEXTS_DIFFER: Unasked("Their partners have other lyrics or tags. Give both samples of a pair the same."),
}
_NAMED_IDS = 3


class Pairs(Groups):
    """For a recipe that pads to `fixed_frames`. `text_digests` gives [samples, numbers], equal within a pair."""

    size = 2

    def __init__(
        self,
        selections: Sequence[Selection],
        weights: Sequence[float | None],
        budget: Budget,
        text_digests: Callable[[Table], NDArray[Any]],
    ) -> None:
        if len(weights) % 2:
            raise UsageError(f"Pairs need their sources in twos, as [rejected, chosen], and there are {len(weights)}.")
        if any(chosen not in (None, rejected) for rejected, chosen in zip(weights[::2], weights[1::2], strict=True)):
            raise UsageError("A pair's two sources share one weight. Give it to the rejected one alone.")
        if budget.batch_size == 1:
            raise UsageError("batch_size counts both rows of a pair, so it must be at least 2.")
        self._text_digests = text_digests
        self._partners: list[Ints] = []
        super().__init__([self._pair(own, selections[place ^ 1]) for place, own in enumerate(selections)])

    def members(self, picks: Picks) -> Picks:
        """Each pick and then its partner. The two share their draws."""
        sources, rows = picks.sources.repeat(2), picks.rows.repeat(2)
        sources[1::2] += 1
        for source, own in picks.by_source():
            rows[2 * own + 1] = self._partners[source][picks.rows[own]]
        return Picks(sources, rows, picks.keys.repeat(2))

    def _pair(self, own: Selection, other: Selection) -> Selection:
        key = "paired with " + digest(own.rows_key, other.table.fingerprint, other.rows_key)
        found = own.table.derive(key, lambda: self._match(own, other))
        self._partners.append(found["partners"])

        def exclusions(table: Table, rows: Ints) -> dict[str, Mask]:
            return {reason: found["faults"][rows] == number for number, reason in enumerate(_REASONS, 1)}

        # A difference in the texts is one fault, and is told from the first of the two sources.
        for reason in (_NO_PARTNER, _TEXTS_DIFFER)[: 1 + len(self._partners) % 2]:
            rows = own.rows[found["faults"][own.rows] == 1 + _REASONS.index(reason)]
            if len(rows):
                fault = "have no partner in" if reason == _NO_PARTNER else "have another text in"
                named = ", ".join(map(repr, _ids(own.table).take(rows[:_NAMED_IDS]).to_pylist()))
                warnings.warn(
                    f"{len(rows):,} samples of {own.table.store}, such as {named}, {fault} {other.table.store}, "
                    "and are left out.",
                    stacklevel=1,
                )
        return own.narrowed(key, exclusions)

    def _match(self, own: Selection, other: Selection) -> Arrays:
        """Each sample's partner, and 0 or the number of what is wrong with the pair."""
        partners = pc.index_in(_ids(own.table), _ids(other.table)).fill_null(NO_ROW).to_numpy()
        kept = np.zeros(len(other.table), bool)
        kept[other.rows] = True
        texts, other_texts = (self._text_digests(selection.table) for selection in (own, other))
        faults = [partners == NO_ROW, ~kept[partners], (texts != other_texts[partners]).any(axis=1)]
        return {"partners": partners, "faults": np.select(faults, [1, 2, 3]).astype(np.uint8)}


def _ids(table: Table) -> pa.Array:
    return pa.chunked_array(list(table.pieces("id"))).cast(pa.large_string()).combine_chunks()
