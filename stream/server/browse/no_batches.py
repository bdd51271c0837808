"""A run for a dataset that is only to be looked at, since the default recipe can't make batches of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwriter.errors import UsageError
from shardwriter.format.manifest import read_manifest
from shardwriter.storage.store import Store
from shardwriter.storage.urls import StorageOptions, redact_text
from stream.catalog.table import Table
from stream.plan.arrays import Ints
from stream.recipes.base import Context, Recipe, Work
from stream.run.options import Options, Source
from stream.run.run import Run


@dataclass(frozen=True)
class NoBatches(Recipe):
    """It needs no column and takes every sample. A server answers each request for its batches with `reason`."""

    reason: str

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        return ()

    def frame_rate(self, context: Context) -> float:
        return 1

    def frames(self, table: Table, rows: Ints) -> Ints:
        return np.ones(len(rows), np.int64)

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        raise UsageError(self.reason)


def run_without_batches(
    url: str, storage_options: StorageOptions | None, cause: UsageError, codec: str | None = None
) -> Run:
    reason = f"This server makes no batches until it gets a run file that suits the dataset. {redact_text(str(cause))}"
    manifest = read_manifest(Store(url, storage_options))
    options = Options(split=list(manifest.splits), storage_options=storage_options, codec=codec)
    return Run([Source(url)], NoBatches(reason), options, 1, [manifest])
