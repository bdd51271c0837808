"""Whether the stages chained on a loader hold batches that the loader has counted and the trainer hasn't had."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from webdataset import filters

# These pass each batch on, or drop it, before they take the next.
_ONE_AT_A_TIME = {
    getattr(filters, name).f
    for name in (
        *("associate", "decode", "extract_keys", "info", "log_keys", "map", "map_dict", "map_tuple", "rename"),
        *("rename_keys", "rsample", "select", "slice", "to_tuple", "xdecode"),
    )
}
_SPLITTING = {filters.unbatched.f, filters.unlisted.f}


class _Watch:
    """Counts what one stage takes and gives."""

    def __init__(self, stage: Any) -> None:
        function = getattr(stage, "f", stage)
        self.name = getattr(function, "__name__", type(function).__name__).lstrip("_")
        self._splits = function in _SPLITTING
        self._surplus = 0
        self._taken_samples: int | None = None

    @property
    def holds(self) -> bool:
        return self._surplus > 0 or (self._splits and self._taken_samples is not None)

    def taking(self, batches: Iterable[Any]) -> Iterator[Any]:
        for batch in batches:
            self._surplus, self._taken_samples = self._surplus + 1, _samples(batch)
            yield batch

    def giving(self, batches: Iterable[Any]) -> Iterator[Any]:
        for batch in batches:
            self._surplus -= 1
            # A stage that gives a batch in parts is never known to have given the last.
            self._splits |= self._surplus < 0 or (
                not self._surplus and 0 < _samples(batch) < (self._taken_samples or 0)
            )
            yield batch
        self._surplus, self._taken_samples = 0, None


def _samples(batch: Any) -> int:
    """0 if it doesn't show."""
    return len(batch.get("ids", ())) if isinstance(batch, Mapping) else 0


class Stages:
    """Watches the latest iteration. A loader and the copies that chaining makes of it share one."""

    def __init__(self) -> None:
        self._watches: list[_Watch] = []
        self.has_run = False  # Since the loader was built, or was last given a position.

    @property
    def holder(self) -> str | None:
        """The name of a stage that holds batches back."""
        return next((watch.name for watch in self._watches if watch.holds), None)

    def forget(self) -> None:
        self._watches, self.has_run = [], False

    def run(self, batches: Iterable[Any], stages: Iterable[Any], invoke: Callable[[Any, Any], Any]) -> Iterable[Any]:
        self._watches, self.has_run = [], True
        for stage in stages:
            if isinstance(stage, filters.FilterFunction) and stage.f in _ONE_AT_A_TIME:
                batches = invoke(stage, batches)
            else:
                self._watches.append(watch := _Watch(stage))
                batches = watch.giving(invoke(stage, watch.taking(batches)))
        return batches
