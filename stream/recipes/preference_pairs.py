"""Batches of rejected and chosen samples, for direct preference optimisation."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from shardwriter.errors import UsageError
from stream.catalog.selection import Selection
from stream.catalog.summaries import scan
from stream.catalog.table import Table, digest
from stream.plan.budget import Budget
from stream.recipes.delayed_codes import DelayedCodes
from stream.recipes.pairs import UNPAIRED, Pairs
from stream.recipes.unasked import Unasked

# Part of the key under which the texts' digests are cached. Raise it when the inference form changes.
_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class PreferencePairs(DelayedCodes):
    """`DelayedCodes` over the sources [rejected, chosen], paired by id. Even rows are rejected, and odd ones chosen."""

    name: ClassVar[str] = "preference_pairs"

    inference: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.inference:
            raise UsageError("Both rows of a pair have one text, in inference form. Leave inference out.")
        if not self.crop and not all(one.keeps_timing for one in self.audio_chain.transforms.values()):
            raise UsageError(
                "A change of length that fits only one row of a pair would set the two apart. "
                "Pass crop=True, or do without the stretch and such transforms."
            )

    def sample_groups(self, selections: Sequence[Selection], weights: Sequence[float | None], budget: Budget) -> Pairs:
        return Pairs(selections, weights, budget, self._text_digests)

    def unasked(self) -> dict[str, Unasked]:
        return super().unasked() | UNPAIRED

    def _text_digests(self, table: Table) -> NDArray[Any]:
        if self.dummy or self.suppress_text:
            return np.zeros((len(table), 1), np.uint8)

        def measure(facts: dict[str, Any] | None) -> list[int]:
            if facts is None:
                return [0, 0]
            hashed = hashlib.sha256(self.inference_text(facts).encode()).digest()
            return [int.from_bytes(hashed[:4]), int.from_bytes(hashed[4:8])]

        rules = self.use_private, self.max_tag_characters, repr(self.low_rolloff), repr(self.high_rolloff)
        return scan(table, f"{self.name} {digest(_VERSION, repr(rules))}", measure)
