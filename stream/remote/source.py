"""Batches that servers make. The client reads no dataset and loads no codec."""

import json
import os
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

import torch

from shardwriter.common.launchers import Place
from shardwriter.errors import UsageError, require_integer, require_number, require_positive
from stream.pipeline.delivery import Batch, deliver
from stream.pipeline.source import BatchSource, Delivered
from stream.plan.position import Position
from stream.remote import wire
from stream.remote.receiver import Receiver
from stream.remote.replicas import Failover, Replica, shared_description
from stream.remote.tokens import checked_token, read_token
from stream.run.ranks import Group, Ranks
from stream.run.state import Identity, parse_state, save_state, warn_of_restart


class _Widening:
    """In a recipe's place on the device: gives back their types to tensors that were narrowed for the wire."""

    def finish(self, batch: Batch) -> Batch:
        types = batch.pop(wire.TENSORS)
        narrowed = [key for key, dtype in types.items() if dtype == "int64" and batch[key].dtype != torch.int64]
        return batch | {key: batch[key].long() for key in narrowed}


class RemoteSource(BatchSource):
    """Requests name the state that began the epoch, so a server plans once for all ranks."""

    def __init__(
        self,
        urls: str | Sequence[str],
        *,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        group: Group | None = None,
        device: str | torch.device | None = None,
        prefetch: int = 2,
        timeout: float = 120,
        retry_seconds: float = 120,
        **others: Any,
    ) -> None:
        if others:
            raise UsageError(
                f"A remote loader takes no {min(others)}. The data, recipe, budget and workers are the servers' own."
            )
        for name, value, least in (("rank", rank, 0), ("world_size", world_size, 1), ("prefetch", prefetch, 1)):
            if value is not None or name == "prefetch":
                require_integer(name, value, least)
        require_positive("timeout", timeout)
        require_number("retry_seconds", retry_seconds, 0, float("inf"))
        headers = _authorization(token, token_file)
        replicas = [Replica(url, timeout, headers) for url in _addresses(urls)]
        ranks = Ranks(rank, world_size, group)
        super().__init__(shared_description(replicas, retry_seconds), ranks, device)
        self._replicas, self._patience, self._ahead = replicas, retry_seconds, prefetch
        self._query: dict[str, str] = {}

    @cached_property
    def _stream(self) -> "torch.cuda.Stream | None":
        return torch.cuda.Stream(self.device) if self._on_gpu else None

    def stats(self) -> dict[str, float]:
        """The stages' seconds are the servers'. `failovers` counts the times that a replica was given up on."""
        return super().stats() | {"failovers": self.tally["failovers"]}

    def whole_epoch_steps(self, epoch: int) -> int:
        return self._ask_steps(epoch, {})

    def _count_steps(self) -> int:
        return self._ask_steps(self.position.epoch, self._query)

    def _batches(self, place: Place) -> Generator[Delivered]:
        path = f"/batches/{place.world_size}/{self.position.epoch}/{place.rank}.tar"
        query = self._query | {"run": self.description.fingerprint, "narrow": "true"}
        failover = Failover(self._replicas, place.rank, self._patience)
        with closing(Receiver(failover, path, query, self.position.step, self._ahead)) as receiver:
            for batch, tally in deliver(receiver, _Widening(), None, self._stream):
                (self.identity, after), self._steps = parse_state(batch.pop(wire.STATE)), batch.pop(wire.STEPS)
                yield batch, tally, after

    def _resume(self, state: Mapping[str, Any], allow_new_data: bool) -> tuple[Identity, Position]:
        identity, position = parse_state(state)
        query = _state_query(save_state(identity, position), allow_new_data)
        answer = self._ask("/state", query, 0)  # The rank may not be known yet.
        identity, resumed = parse_state(answer)
        warn_of_restart(position, resumed)
        self._query = _state_query(answer, allow_new_data) if resumed.step else {}
        return identity, resumed

    def _forget_resume(self) -> None:
        self._query = {}

    def _accumulate(self, steps: int) -> None:
        if (multiple := self.description.layout.steps_multiple) % steps:
            raise UsageError(
                f"Gradients are accumulated over {steps} steps, but the servers' steps_multiple is {multiple}. "
                f"Put steps_multiple = {steps} in their run file."
            )

    def _ask_steps(self, epoch: int, query: dict[str, str]) -> int:
        rank, world_size = self.ranks.place
        return int(self._ask(f"/epochs/{world_size}/{epoch}", query, rank)["steps"])

    def _ask(self, path: str, query: dict[str, str], rank: int) -> Any:
        """The rank's own replica is tried first each time, so one that comes back gets its ranks again."""
        asked = query | {"run": self.description.fingerprint}
        return Failover(self._replicas, rank, self._patience).ask(lambda replica: replica.get_json(path, asked))


def _state_query(state: Mapping[str, Any], allow_new_data: bool) -> dict[str, str]:
    return {"state": json.dumps(state, separators=(",", ":")), "allow_new_data": str(bool(allow_new_data)).lower()}


def _addresses(urls: object) -> list[str]:
    listed = [urls] if isinstance(urls, str) else urls
    if not isinstance(listed, list | tuple) or not listed or not all(isinstance(url, str) for url in listed):
        raise UsageError('Loader.remote takes a list of servers, such as ["http://10.0.0.7:8000"].')
    return [url.strip().rstrip("/") for url in listed]


def _authorization(token: str | None, token_file: str | os.PathLike[str] | None) -> dict[str, str]:
    if token is not None and token_file is not None:
        raise UsageError("Give token= or token_file=, not both.")
    if token_file is not None:
        token = read_token(token_file)
    return {} if token is None else {"Authorization": f"Bearer {checked_token(token)}"}
