"""Samples that the plan holds as one item, so that no budget, resume or change of ranks parts them."""

from collections.abc import Sequence
from typing import ClassVar

from stream.catalog.selection import Selection
from stream.plan.order import Picks


class Groups:
    """Here each sample stands alone. A subclass takes the sources `size` at a time, and a sample from each.

    The plan draws from the first of those sources only. `selections` keep to the samples of whole groups.
    """

    size: ClassVar[int] = 1

    def __init__(self, selections: Sequence[Selection]) -> None:
        self.selections = selections

    def members(self, picks: Picks) -> Picks:
        """The `size` samples of each planned item in turn, which become rows of one batch."""
        return picks
