"""One item of a step, built as its rank's batch is, so that the page plays what the model gets."""

import threading
from functools import lru_cache
from typing import Any

import msgspec
from fastapi import HTTPException

from shardwriter.errors import DatasetError
from stream.pipeline.inspection import Inspected, Inspector
from stream.pipeline.salvage import select
from stream.pipeline.steps import Window
from stream.server.browse.sounds import LONGEST_SECONDS, as_wav
from stream.server.epochs import Epoch

_KEPT_ITEMS = 4


class StepItems:
    """An item is named by its place alone, so a request chooses nothing that is read. The rest of its batch isn't."""

    def __init__(self, inspector: Inspector) -> None:
        self._inspector, self._lock = inspector, threading.Lock()
        self._kept = lru_cache(_KEPT_ITEMS)(self._build)

    def describe(self, epoch: Epoch, step: int, rank: int, place: int) -> dict[str, Any]:
        inspected, item = self._built(epoch, step, rank, place)
        # JSON has no NaN or infinity, and msgspec writes null for them.
        changes = msgspec.json.decode(msgspec.json.encode(inspected.changes(item), enc_hook=str))
        return {"changes": changes, "sounds": list(inspected.sounds(item))}

    def play(self, epoch: Epoch, step: int, rank: int, place: int, sound: str) -> bytes:
        inspected, item = self._built(epoch, step, rank, place)
        if (make := inspected.sounds(item, LONGEST_SECONDS).get(sound)) is None:
            raise HTTPException(404, "This item has no such sound.")
        return as_wav(*make())

    def _built(self, epoch: Epoch, step: int, rank: int, place: int) -> tuple[Inspected, int]:
        with self._lock:  # The page asks for an item's sounds all at once.
            return self._kept(epoch, step, rank, place)

    def _build(self, epoch: Epoch, step: int, rank: int, place: int) -> tuple[Inspected, int]:
        run, leg = epoch.run, epoch.leg(step)
        job = Window(run, leg, rank, range(leg.first, leg.first + 1)).job(0)
        if place >= len(job.common["ids"]):
            raise HTTPException(404, "The batch has no such item.")
        first = place - place % run.group_size
        inspected = self._inspector.build(select(run, job, range(first, first + run.group_size)))
        if skipped := inspected.batch.get("skipped"):  # What was built is another sample.
            raise DatasetError(f"The rank's batch goes without this item. {skipped[0]['error']}")
        return inspected, place - first
