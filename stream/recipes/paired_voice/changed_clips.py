"""The prompts' chain over an item's several conditioning clips, each of which has draws and reads of its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from stream.catalog.selection import Selection
from stream.plan.arrays import Ints
from stream.plan.random import Random, key_of, mix
from stream.recipes.base import Draws, Read, Work
from stream.recipes.transforms.chain import Chain, Limits

T = TypeVar("T")


class ChangedClips:
    """The names of clip n's draws and reads begin with "clip n/"."""

    def __init__(self, chain: Chain, count: int, sample_rate: int) -> None:
        self._chain, self._limits = chain, Limits(sample_rate, (0, np.inf), 1, np.inf)
        self._prefixes = [f"clip {n}/" for n in range(count if chain.augment else 0)]

    @property
    def transform_prefixes(self) -> dict[str, str]:
        return {prefix + own: name for prefix in self._prefixes for own, name in self._chain.names.items()}

    def draw(self, selection: Selection, clips: Ints, random: Random, lengths: Ints) -> tuple[Ints, Draws]:
        """What these rows [items, clips] of such `lengths` become, and the draws."""
        lengths, draws, fixed = lengths.copy(), Draws(), np.zeros(len(clips), bool)
        for n, prefix in enumerate(self._prefixes):
            own_random = Random(mix(random.keys ^ key_of(prefix)))
            samples, own = self._chain.draw(
                selection, clips[:, n], own_random, lengths[:, n].copy(), self._limits, fixed
            )
            lengths[:, n] = samples
            draws |= {prefix + name: values for name, values in own.items()}
        return lengths, draws

    def reads(self, draws: Draws) -> dict[str, Read]:
        reads = ((prefix, self._chain.reads(_under(prefix, draws))) for prefix in self._prefixes)
        return {prefix + name: read for prefix, own in reads for name, read in own.items()}

    def works(self, work: Work) -> list[Work]:
        """The batch as the chain sees it for each clip. There are none without transforms."""
        return [
            replace(work, draws=_under(one, work.draws), members=_under(one, work.members), ids=_under(one, work.ids))
            for one in self._prefixes
        ]

    def report(self, work: Work) -> dict[str, Any]:
        """The chain's keys, with a value for each clip of each item."""
        reports = [self._chain.report(own) for own in self.works(work)]
        joined: dict[str, Any] = {}
        for key in reports[0] if reports else ():
            values = [report[key] for report in reports]
            is_list = isinstance(values[0], list)
            joined[key] = [list(own) for own in zip(*values, strict=True)] if is_list else np.stack(values, axis=1)
        return joined


def _under(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    return {name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)}
