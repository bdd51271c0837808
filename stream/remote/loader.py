"""`stream.Loader.remote`."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from shardwriter.errors import UsageError, require_integer, require_number, require_positive
from stream.loader import Loader
from stream.remote.replicas import Replica
from stream.remote.source import RemoteEngine
from stream.remote.tokens import checked_token, read_token
from stream.run.ranks import Group, Ranks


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
        self._connect(RemoteEngine(replicas, ranks, device, retry_seconds, prefetch), ranks)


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
