"""`stream.Loader.remote`."""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
import webdataset

from shardwriter.codecs.device import resolve_device
from shardwriter.errors import UsageError, require_integer, require_number, require_positive
from shardwriter.format.manifest import CodecInfo
from stream.loader import Loader
from stream.ranks import find_rank
from stream.remote.engine import RemoteEngine
from stream.remote.replicas import Replica
from stream.remote.tokens import checked_token, read_token
from stream.run import Run
from stream.stats import summarise


class RemoteLoader(Loader):
    """A `Loader` whose batches are made by servers. It reads no dataset and loads no codec, and it has no `recipe`."""

    def __init__(
        self,
        urls: str | Sequence[str],
        *,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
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
        self.device = resolve_device(device)
        self.rank, self.world_size = find_rank(rank, world_size)
        self._remote = RemoteEngine(replicas, self.rank, self.world_size, self.device, retry_seconds, prefetch)
        webdataset.DataPipeline.__init__(self, self._remote)

    @property
    def epoch(self) -> int:
        return int(self._remote.state["epoch"])

    @property
    def step(self) -> int:
        return int(self._remote.state["step"])

    @property
    def vocab(self) -> dict[str, int]:
        return dict(self._remote.run.vocab)

    @property
    def codec_info(self) -> CodecInfo | None:
        return self._remote.run.codec

    def __len__(self) -> int:
        return self._remote.epoch_steps()

    def set_epoch(self, epoch: int) -> None:
        require_integer("epoch", epoch, 0)
        if epoch != self.epoch:
            self._remote.start_epoch(int(epoch))

    def state_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._remote.state)

    def load_state_dict(self, state: Mapping[str, Any], *, allow_new_data: bool = False) -> None:
        self._remote.load(state, allow_new_data)

    def stats(self) -> dict[str, float]:
        """The stages' seconds are the servers'. `failovers` counts the times that a replica was given up on."""
        tally = self._remote.tally
        return summarise(tally, cast(Run, self._remote.run)) | {"failovers": tally["failovers"]}

    def close(self) -> None:
        self._remote.close()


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
