"""A remote loader's moving parts: its position, and its one live iteration."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, cast

import torch

from shardwriter.codecs.device import resolve_device
from shardwriter.errors import UsageError
from shardwriter.format.manifest import CodecInfo
from stream.pipeline.delivery import Batch, deliver
from stream.pipeline.failures import FailureBudget
from stream.pipeline.stats import summarise
from stream.plan.position import Position
from stream.recipes.base import Recipe, timed
from stream.remote import wire
from stream.remote.receiver import Receiver
from stream.remote.replicas import Failover, Replica, shared_description
from stream.run.options import Options
from stream.run.ranks import Ranks
from stream.run.run import Run
from stream.run.state import Identity, parse_state, save_state, warn_of_restart


class _Widening:
    """In a recipe's place on the device: gives back their types to tensors that were narrowed for the wire."""

    def finish(self, batch: Batch) -> Batch:
        types = batch.pop(wire.TENSORS)
        return batch | {key: batch[key].long() for key, dtype in types.items() if dtype == "int64"}


class RemoteEngine:
    """A `BatchSource`. Requests name the state that began the epoch, so a server plans once for all ranks."""

    def __init__(
        self, replicas: Sequence[Replica], ranks: Ranks, device: str | torch.device | None, patience: float, ahead: int
    ) -> None:
        self._replicas, self._ranks, self._patience, self._ahead = replicas, ranks, patience, ahead
        self._wanted_device, self._on_gpu = device, resolve_device(device).type == "cuda"
        self.run = shared_description(replicas, patience)
        self.tally: Counter[str] = Counter()
        self._live: Receiver | None = None
        self._steps: int | None = None
        self._query: dict[str, str] = {}
        self.identity, self.position = self.run.identity, Position()
        self._failures: FailureBudget
        self.start_epoch(0)

    @cached_property
    def device(self) -> torch.device:
        return resolve_device(self._wanted_device)

    @cached_property
    def _stream(self) -> "torch.cuda.Stream | None":
        return torch.cuda.Stream(self.device) if self._on_gpu else None

    @property
    def vocab(self) -> Mapping[str, int]:
        return self.run.vocab

    @property
    def codec_info(self) -> CodecInfo | None:
        return self.run.codec

    def start_epoch(self, epoch: int) -> None:
        self._enter(self.run.identity, Position(epoch), {})

    def load(self, given: Mapping[str, Any], allow_new_data: bool) -> None:
        identity, position = parse_state(given)
        query = _state_query(save_state(identity, position), allow_new_data)
        state = self._ask("/state", query, 0)  # The rank may not be known yet.
        identity, resumed = parse_state(state)
        warn_of_restart(position, resumed)
        self._enter(identity, resumed, _state_query(state, allow_new_data) if resumed.step else {})

    def epoch_steps(self) -> int:
        if self._steps is None:
            self._steps = self._count_steps(self.position.epoch, self._query)
        return self._steps

    def whole_epoch_steps(self, epoch: int) -> int:
        return self._count_steps(epoch, {})

    def replan(self, accumulation: int) -> None:
        self._steps = None
        if self.run.layout.steps_multiple % accumulation:
            raise UsageError(
                f"Gradients are accumulated over {accumulation} steps, but the servers' steps_multiple is "
                f"{self.run.layout.steps_multiple}. Put steps_multiple = {accumulation} in their run file."
            )

    def stats(self) -> dict[str, float]:
        """The stages' seconds are the servers'. `failovers` counts the times that a replica was given up on."""
        return summarise(self.tally, cast(Run, self.run)) | {"failovers": self.tally["failovers"]}

    def __call__(self) -> Iterator[Batch]:
        self.close()
        (rank, world_size), epoch = self._ranks.checked(), self.position.epoch
        if not self.run.identity.shuffle:
            self.start_epoch(epoch)
        path = f"/batches/{world_size}/{epoch}/{rank}.tar"
        query = self._query | {"run": self.run.fingerprint, "narrow": "true"}
        self._live = receiver = Receiver(self._failover(rank), path, query, self.position.step, self._ahead)
        batches = deliver(receiver, cast(Recipe, _Widening()), None, self._stream)
        with closing(receiver):
            while self._live is receiver:
                with timed(self.tally, "waited"):
                    batch, tally = next(batches, (None, None))
                if batch is None:
                    self.start_epoch(epoch + 1)  # With a tight budget, a small epoch can hold no step at all.
                    return
                self._failures.count(batch)
                self.tally.update(tally)
                (self.identity, self.position), self._steps = parse_state(batch.pop(wire.STATE)), batch.pop(wire.STEPS)
                if self.position.epoch != epoch:
                    self.start_epoch(epoch + 1)
                    yield batch
                    return
                yield batch
        raise UsageError("This iteration was overtaken by a newer one, set_epoch or load_state_dict. Start another.")

    def close(self) -> None:
        if self._live:
            self._live.close()
        self._live = None

    def _enter(self, identity: Identity, position: Position, query: dict[str, str]) -> None:
        self.close()
        self.identity, self.position, self._query, self._steps = identity, position, query, None
        # A server counts only within one stream, and an epoch can take several.
        self._failures = FailureBudget(Options(max_failures=self.run.max_failures))

    def _count_steps(self, epoch: int, query: dict[str, str]) -> int:
        rank, world_size = self._ranks.place
        return int(self._ask(f"/epochs/{world_size}/{epoch}", query, rank)["steps"])

    def _failover(self, rank: int) -> Failover:
        """Each starts at the rank's own replica, so one that comes back gets its ranks again."""
        return Failover(self._replicas, rank, self._patience)

    def _ask(self, path: str, query: dict[str, str], rank: int) -> Any:
        return self._failover(rank).ask(lambda replica: replica.get_json(path, query | {"run": self.run.fingerprint}))


def _state_query(state: Mapping[str, Any], allow_new_data: bool) -> dict[str, str]:
    return {"state": json.dumps(state, separators=(",", ":")), "allow_new_data": str(bool(allow_new_data)).lower()}
