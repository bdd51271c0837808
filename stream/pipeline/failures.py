"""The count of damaged samples that a run may go on without."""

import logging
from collections.abc import Mapping
from typing import Any

from shardwriter.errors import DatasetError

_log = logging.getLogger("speechshards")


class FailureBudget:
    """For one rank's batches. Each epoch starts afresh, since it meets the same damage again."""

    def __init__(self, most: int) -> None:
        self._most, self._epoch, self._failures = most, -1, 0

    def count(self, batch: Mapping[str, Any]) -> None:
        if not (skipped := batch.get("skipped")):
            return
        self._failures = len(skipped) + (self._failures if batch["epoch"] == self._epoch else 0)
        self._epoch = batch["epoch"]
        if self._failures > self._most:
            raise DatasetError(
                f"{self._failures:,} samples of epoch {self._epoch} are damaged, past max_failures={self._most:,}. "
                f"`shardwriter verify` lists them all. The last: {skipped[-1]['error']}"
            )
        for sample in skipped:
            _log.warning("Left out %r. %s", sample["id"], sample["error"])
