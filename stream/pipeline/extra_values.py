"""A batch's extras, which wait beside it until the recipe has put its items in their last order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwriter.errors import UsageError
from stream.pipeline.steps import Job
from stream.recipes.base import Context, Work
from stream.run.extras.columns import Stacking
from stream.run.extras.lookup import READ_PREFIX, key_clash


@dataclass(frozen=True)
class ExtraValues:
    """In the job's order of `ids` and `sources`. `names` says what each key was asked for as."""

    names: Mapping[str, str]
    ids: list[str]
    sources: list[int]
    values: dict[str, Any]

    def for_batch(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        if taken := sorted(self.values.keys() & batch.keys()):
            raise key_clash(taken[0], self.names.get(taken[0]) or self.names[taken[0].rpartition("_")[0]])
        try:
            order = self._order(batch)
        except KeyError as error:
            raise UsageError(
                f"extra= follows a batch's ids and source, but the recipe's batch has no {error}, or made it up. "
                "Keep both keys in its `finish`, with one entry for each item."
            ) from None
        if order == list(range(len(self.ids))):
            return self.values
        return {
            key: values[order] if isinstance(values, np.ndarray) else [values[place] for place in order]
            for key, values in self.values.items()
        }

    def _order(self, batch: Mapping[str, Any]) -> list[int]:
        items = list(zip(self.ids, self.sources, strict=True))
        # Reading `source` waits for the device, and only an id that is in two sources needs it.
        own: list[Any] = self.ids
        wanted = batch["ids"]
        if len(set(self.ids)) < len(set(items)):
            own, wanted = items, zip(wanted, batch["source"].tolist(), strict=True)
        places = {item: place for place, item in reversed(list(enumerate(own)))}
        return [places[item] for item in wanted]


@dataclass(frozen=True)
class ExtraBuilder:
    names: Mapping[str, str]
    stackings: Mapping[str, Stacking]

    def take(self, job: Job, work: Work, context: Context) -> ExtraValues:
        """It leaves `work` with the recipe's own reads alone."""
        values = {key: own.tolist() if own.dtype == object else own.copy() for key, own in job.extra.items()}
        members, ids = dict(work.members), dict(work.ids)
        for key, stacking in self.stackings.items():
            values |= stacking(key, members.pop(READ_PREFIX + key), context)
            del ids[READ_PREFIX + key]
        work.members, work.ids = members, ids
        return ExtraValues(self.names, list(job.common["ids"]), list(work.sources), values)
