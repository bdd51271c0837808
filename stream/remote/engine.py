"""A remote loader's moving parts: its position, and its one live iteration."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, cast

import torch

from shardwriter.errors import UsageError
from stream.delivery import Batch, deliver
from stream.failures import FailureBudget
from stream.options import Options
from stream.plan.position import Position
from stream.recipes.base import Recipe, timed
from stream.remote import wire
from stream.remote.receiver import Receiver
from stream.remote.replicas import Failover, Replica, shared_description
from stream.state import parse_state, save_state, warn_of_restart


class _Widening:
    """In a recipe's place on the device: gives back their types to tensors that were narrowed for the wire."""

    def finish(self, batch: Batch) -> Batch:
        types = batch.pop(wire.TENSORS)
        return batch | {key: batch[key].long() for key, dtype in types.items() if dtype == "int64"}


class RemoteEngine:
    """Requests name the state that the epoch was entered with and a step, so a server plans once for all ranks."""

    def __init__(
        self, replicas: Sequence[Replica], rank: int, world_size: int, device: torch.device, patience: float, ahead: int
    ) -> None:
        self._replicas, self._rank, self._world_size = replicas, rank, world_size
        self._device, self._patience, self._ahead = device, patience, ahead
        self.run = shared_description(replicas, patience)
        self.tally: Counter[str] = Counter()
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._live: Receiver | None = None
        self._steps: int | None = None
        self._query: dict[str, str] = {}
        self.state: dict[str, Any] = {}
        self.start_epoch(0)

    def start_epoch(self, epoch: int) -> None:
        self._enter(save_state(self.run.identity, Position(epoch)), {})

    def load(self, given: Mapping[str, Any], allow_new_data: bool) -> None:
        identity, position = parse_state(given)
        query = _state_query(save_state(identity, position), allow_new_data)
        state = self._ask("/state", query | {"run": self.run.fingerprint})
        warn_of_restart(position, parse_state(state)[1])
        self._enter(state, _state_query(state, allow_new_data) if state["step"] else {})

    def epoch_steps(self) -> int:
        if self._steps is None:
            self._steps = int(self._ask(f"/epochs/{self._world_size}/{self.state['epoch']}", self._query)["steps"])
        return self._steps

    def __call__(self) -> Iterator[Batch]:
        """The rest of the epoch. The position moves as each batch is handed over, not as it arrives."""
        self.close()
        epoch = self.state["epoch"]
        if not self.run.identity.shuffle:
            self.start_epoch(epoch)
        path, query = f"/batches/{self._world_size}/{epoch}/{self._rank}.tar", self._query | {"narrow": "true"}
        self._live = receiver = Receiver(self._failover(), path, query, self.state["step"], self._ahead)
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
                self.state, self._steps = batch.pop(wire.STATE), batch.pop(wire.STEPS)
                if self.state["epoch"] != epoch:
                    self.start_epoch(epoch + 1)
                    yield batch
                    return
                yield batch
        raise UsageError("This iteration was overtaken by a newer one, set_epoch or load_state_dict. Start another.")

    def close(self) -> None:
        if self._live:
            self._live.close()
        self._live = None

    def _enter(self, state: dict[str, Any], query: dict[str, str]) -> None:
        self.close()
        self.state, self._query, self._steps = state, query | {"run": self.run.fingerprint}, None
        # A server counts only within one stream, and an epoch can take several.
        self._failures = FailureBudget(Options(max_failures=self.run.max_failures))

    def _failover(self) -> Failover:
        """Each starts at the rank's own replica, so one that comes back gets its ranks again."""
        return Failover(self._replicas, self._rank, self._patience)

    def _ask(self, path: str, query: Mapping[str, str]) -> Any:
        return self._failover().ask(lambda replica: replica.get_json(path, query))


def _state_query(state: Mapping[str, Any], allow_new_data: bool) -> dict[str, str]:
    return {"state": json.dumps(state, separators=(",", ":")), "allow_new_data": str(bool(allow_new_data)).lower()}
