"""The run's datasets as they are now. The page follows an edit at once, while batches keep to the run's generation."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from shardwriter.errors import DatasetError, StorageError
from shardwriter.format.manifest import read_manifest
from stream.catalog.table import Table
from stream.run.run import Run
from stream.server.browse.dataset import Browsed

_THREADS = 3
# Manifests can be large or far away. So after reading them, requests do without for ten times as long, up to a second.
_REST_FACTOR, _LONGEST_REST_SECONDS = 10, 1


class Library:
    """A dataset that several sources share counts once. `threads` are few, so browsing takes little from streams.

    `served` has the datasets as they were when the run was opened.
    """

    def __init__(self, run: Run) -> None:
        self._run, self.served = run, list(dict.fromkeys(run.tables))
        self.dataset_of_source = [self.served.index(table) for table in run.tables]
        self.threads = ThreadPoolExecutor(_THREADS, "speechshards-browse")
        self._datasets = [Browsed(table) for table in self.served]
        self._lock, self._next_check = threading.Lock(), 0.0

    def current(self) -> list[Browsed]:
        with self._lock:
            if (began := time.monotonic()) >= self._next_check:
                self._datasets = [self._renewed(dataset) for dataset in self._datasets]
                now = time.monotonic()
                self._next_check = now + min(_REST_FACTOR * (now - began), _LONGEST_REST_SECONDS)
            return self._datasets

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        for dataset in self._datasets:
            dataset.transcripts.close()

    def _renewed(self, dataset: Browsed) -> Browsed:
        store, run = dataset.table.store, self._run
        with suppress(DatasetError, StorageError):  # What is in memory can still be shown, and a read tells the rest.
            if (manifest := read_manifest(store)) != dataset.table.manifest:
                dataset.transcripts.close()
                return Browsed(Table(store, manifest, run.options.cache_dir, dict(run.recipe.columns)))
        return dataset
