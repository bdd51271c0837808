"""All of a loader that changes: its position and its one live iteration, wherever the batches are made."""

import weakref
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from typing import Any

import torch

from shardwriter.codecs.device import resolve_device
from shardwriter.common.launchers import Place
from shardwriter.errors import UsageError
from stream.pipeline.delivery import Batch
from stream.pipeline.failures import FailureBudget
from stream.pipeline.stages import Stages
from stream.pipeline.stats import summarise
from stream.plan.position import Position
from stream.recipes.base import timed
from stream.run.description import Description
from stream.run.ranks import Ranks
from stream.run.state import Identity

# A batch, what it took to make, and the position after it.
Delivered = tuple[Batch, Counter[str], Position]


class BatchSource(ABC):
    """Chaining a stage makes a shallow copy of a loader, and the copies share this. The trainers' adapters use it too.

    `identity` differs from the description's only while an epoch from before the data grew is finished.
    """

    def __init__(self, description: Description, ranks: Ranks, device: str | torch.device | None) -> None:
        self.description, self.ranks, self.stages = description, ranks, Stages()
        self.identity, self.position = description.identity, Position()
        self.tally: Counter[str] = Counter()
        self._wanted_device, self._on_gpu = device, resolve_device(device).type == "cuda"
        self._failures = FailureBudget(description.max_failures)
        self._steps: int | None = None
        self._live: weakref.ref[Generator[Delivered]] | None = None

    @cached_property
    def device(self) -> torch.device:
        """Which GPU is this rank's may not be known when the loader is built."""
        return resolve_device(self._wanted_device)

    def __call__(self) -> Iterator[Batch]:
        """The rest of the epoch. The position moves as each batch is handed over, not as it is fetched."""
        self._stop()
        epoch = self.position.epoch
        if not self.identity.shuffle:
            self._begin(epoch)
        batches = self._batches(self.ranks.checked())
        self._live = live = weakref.ref(batches)
        with closing(batches):
            while self._live is live:
                with timed(self.tally, "waited"):
                    delivered = next(batches, None)
                if delivered is None:  # With a tight budget, a small epoch can hold no step at all.
                    self._begin(epoch + 1)
                    return
                batch, tally, after = delivered
                self._failures.count(batch)
                self.tally.update(tally)
                if after.epoch != epoch:
                    # Callers that count to len(loader) never ask again, so the workers are let go now.
                    self._begin(epoch + 1)
                    yield batch
                    return
                self.position = after
                yield batch
        raise UsageError("This iteration was overtaken by a newer one, set_epoch or load_state_dict. Start another.")

    def start_epoch(self, epoch: int) -> None:
        self._begin(epoch)
        self.stages.forget()

    def load(self, state: Mapping[str, Any], allow_new_data: bool) -> None:
        self._move_to(*self._resume(state, allow_new_data))
        self.stages.forget()

    def epoch_steps(self) -> int:
        """Of the current epoch, those already taken included."""
        if self._steps is None:
            self._steps = self._count_steps()
        return self._steps

    def follow(self, place: Place, trainer: str, accumulation: int = 1) -> None:
        """Fit in with a trainer, which knows the ranks that share the data and the steps in an update."""
        if self.ranks.follow(place, trainer) or accumulation > 1:
            self._steps = None
            self._accumulate(accumulation)

    def stats(self) -> dict[str, float]:
        return summarise(self.tally, self.description)

    def close(self) -> None:
        self._stop()

    @abstractmethod
    def whole_epoch_steps(self, epoch: int) -> int:
        """Of any epoch, if it is taken from its start."""

    @abstractmethod
    def _count_steps(self) -> int:
        """`epoch_steps`, worked out afresh."""

    @abstractmethod
    def _batches(self, place: Place) -> Generator[Delivered]:
        """From the position on. Closing the generator ends whatever was started for it."""

    @abstractmethod
    def _resume(self, state: Mapping[str, Any], allow_new_data: bool) -> tuple[Identity, Position]:
        """Where a state goes on. What else that epoch needs of the state is kept until `_forget_resume`."""

    @abstractmethod
    def _forget_resume(self) -> None: ...

    @abstractmethod
    def _accumulate(self, steps: int) -> None:
        """See that this number divides each epoch's steps."""

    def _begin(self, epoch: int) -> None:
        self._move_to(self.description.identity, Position(epoch))
        self._forget_resume()

    def _move_to(self, identity: Identity, position: Position) -> None:
        self._stop()
        self.identity, self.position, self._steps = identity, position, None
        self._failures = FailureBudget(self.description.max_failures)

    def _stop(self) -> None:
        batches, self._live = self._live and self._live(), None
        if batches:
            batches.close()
