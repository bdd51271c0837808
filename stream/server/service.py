"""All that a server holds while it runs."""

import asyncio
import weakref

from loky import cpu_count

from shardwriter.codecs.device import resolve_devices
from shardwriter.errors import UsageError
from stream.fetch.quota import Room
from stream.pipeline.local_source import cache_for
from stream.run.description import describe
from stream.run.run import Run
from stream.server.browse.library import Library
from stream.server.browse.no_batches import NoBatches
from stream.server.epochs import Epochs
from stream.server.metrics import Metrics
from stream.server.pool import Pool
from stream.server.refusals import Slots
from stream.server.settings import Settings

_MOST_DEFAULT_WORKERS = 16
_MOST_DOWNLOADS = 512


class Service:
    def __init__(self, run: Run, settings: Settings) -> None:
        self.run, self.settings, self.description = run, settings, describe(run)
        self.no_batches = run.recipe.reason if isinstance(run.recipe, NoBatches) else None
        self.streams = Slots(settings.max_streams, f"All {settings.max_streams} streams are in use. See --max-streams.")
        self.slots = {"batches": self.streams, "files": Slots(_MOST_DOWNLOADS, "Too many files are being sent.")}
        self.metrics, self.stopping = Metrics(lambda: self.streams.taken, settings.max_streams), asyncio.Event()
        self.devices = resolve_devices(settings.device)
        self.workers = min(cpu_count(), _MOST_DEFAULT_WORKERS) if settings.workers is None else settings.workers
        self.library, self.epochs = Library(run), Epochs(run, settings.max_world_size)
        self._cache = cache_for(run)
        self._room: weakref.ref[Room] | None = None
        shared_encoders = self.devices[0].type == "cuda" or not self.workers
        self.pool = Pool(run, self.workers, self.devices, shared_encoders, self._cache, self.metrics)

    async def require_batches(self) -> None:
        if self.no_batches:
            raise UsageError(self.no_batches)

    def room(self) -> Room | None:
        """One `cache_size` for all streams. The disk is measured anew whenever no stream is left to hold the room."""
        room = self._room() if self._room else None
        if room is None and self._cache:
            room = self._cache.room(lambda: self.streams.taken)
            self._room = weakref.ref(room)
        return room

    def close(self) -> None:
        self.library.close()
        self.epochs.close()
        self.pool.close()
