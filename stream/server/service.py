"""All that a server holds while it runs."""

import asyncio

from stream.run.description import describe
from stream.run.run import Run
from stream.server.browse.library import Library
from stream.server.cache import SharedCache
from stream.server.epochs import Epochs
from stream.server.files import DatasetFiles
from stream.server.metrics import Metrics
from stream.server.pool import Pool, default_workers, resolve_devices
from stream.server.refusals import Slots
from stream.server.responses import Traffic
from stream.server.settings import Settings
from stream.server.streams import Shared

_MOST_DOWNLOADS = 512


class Service:
    """Datasets are numbered in the order of the run's sources, and one that several sources share counts once."""

    def __init__(self, run: Run, settings: Settings) -> None:
        self.run, self.settings, self.description = run, settings, describe(run)
        self.metrics, self.stopping = Metrics(), asyncio.Event()
        self.devices = resolve_devices(settings.device)
        self.workers = default_workers() if settings.workers is None else settings.workers
        most = settings.max_streams
        self.streams = self._traffic("batches", most, f"All {most} streams are in use. See --max-streams.")
        self.downloads = self._traffic("files", _MOST_DOWNLOADS, "Too many files are being sent.")
        self.metrics.streams.set_function(lambda: self.streams.slots.taken)
        self.metrics.max_streams.set(most)
        self.library = Library(run)
        self.files = [DatasetFiles(dataset.table.store, dataset.table.manifest) for dataset in self.library.datasets]
        self.epochs = Epochs(run, settings.max_world_size)
        shared_encoders = self.devices[0].type == "cuda" or not self.workers
        cache = SharedCache(run, self.streams.slots)
        self.pool = Pool(run, self.workers, self.devices, shared_encoders, cache.path, self.metrics)
        self.shared = Shared(self.pool, cache, self.streams.slots, self.metrics, self.description.identity)

    def close(self) -> None:
        self.library.close()
        self.epochs.close()
        self.pool.close()

    def _traffic(self, kind: str, most: int, refusal: str) -> Traffic:
        return Traffic(Slots(most, refusal), self.metrics.sent_bytes.labels(kind), self.metrics.failures, self.stopping)
