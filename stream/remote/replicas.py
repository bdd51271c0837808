"""Servers of one run, and asking whichever of them answers."""

import json
import random
import socket
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec

from shardwriter.errors import StorageError, UsageError, first_line
from shardwriter.storage.urls import redact
from stream.run.description import PROTOCOL, Description

T = TypeVar("T")

_CONNECT_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 5.0
_OTHER_RUN = 409


class Unavailable(Exception):
    """A replica failed in a way that another one, or a later try, might not."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


@dataclass(frozen=True)
class Replica:
    url: str
    timeout: float
    headers: Mapping[str, str] = field(repr=False)  # They hold the token.

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except (ValueError, TypeError, AttributeError):
            usable = False
        if not usable or parts.username or parts.query or parts.fragment or not self.url.isascii() or " " in self.url:
            raise UsageError(
                f"{redact(str(self.url))!r} is not a server's address, such as http://10.0.0.7:8000. "
                "A token goes in token=."
            )

    @contextmanager
    def get(self, path: str, query: Mapping[str, Any]) -> Iterator[tuple[HTTPResponse, socket.socket]]:
        """A good answer. What goes wrong with the connection, while it is being read too, raises `Unavailable`."""
        parts = urlsplit(self.url)
        kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        try:
            with closing(kind(parts.netloc, timeout=min(self.timeout, _CONNECT_SECONDS))) as connection:
                connection.connect()
                (link := connection.sock).settimeout(self.timeout)
                connection.request("GET", f"{parts.path}{path}?{urlencode(query)}", headers=self.headers)
                with connection.getresponse() as response:
                    if response.status != 200:
                        raise self._refusal(response)
                    yield response, link
        except (OSError, EOFError, HTTPException) as error:
            raise Unavailable(first_line(error)) from error

    def get_json(self, path: str, query: Mapping[str, Any]) -> Any:
        with self.get(path, query) as (response, _):
            try:
                return json.loads(response.read())
            except ValueError:
                raise UsageError(f"{self.url} is not a `shardstream serve`. Check the address.") from None

    def describe(self) -> Description:
        answer = self.get_json("/run", {})
        with suppress(msgspec.ValidationError):
            if (description := msgspec.convert(answer, Description)).protocol == PROTOCOL:
                return description
        raise UsageError(f"{self.url} is not a `shardstream serve` of this release. Use one release on both sides.")

    def _refusal(self, response: HTTPResponse) -> Exception:
        try:
            detail = str(json.loads(response.read(1 << 16))["detail"])
        except (ValueError, KeyError, TypeError):
            detail = f"{response.reason}."
        if response.status >= 500 or response.status in (_OTHER_RUN, 408, 429):
            wait = response.getheader("Retry-After", "")
            return Unavailable(f"{response.status}, {detail.rstrip('.')}", int(wait) if wait.isdecimal() else 0)
        way_out = " Pass it as token= or token_file=." if response.status == 401 else ""
        return UsageError(f"{self.url} answered {response.status}: {detail}{way_out}")


class Failover:
    """Goes round the replicas, with a pause after each lap, until nothing has worked for `patience` seconds."""

    def __init__(self, replicas: Sequence[Replica], first: int, patience: float) -> None:
        self._replicas, self._place, self._patience = replicas, first, patience
        self._reasons: dict[str, str] = {}
        self._failures, self._since = 0, 0.0
        self._jitter = random.Random()  # The global generator is the trainer's.

    @property
    def replica(self) -> Replica:
        return self._replicas[self._place % len(self._replicas)]

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self, error: Unavailable) -> float:
        """Move on to the next replica. Gives the seconds to wait before asking it."""
        if not self._failures:
            self._since = time.monotonic()
        self._reasons[self.replica.url] = str(error)
        self._place, self._failures = self._place + 1, self._failures + 1
        laps, within = divmod(self._failures, len(self._replicas))
        if within:
            return 0
        reasons = "; ".join(f"{url}: {reason}" for url, reason in self._reasons.items())
        left = self._since + self._patience - time.monotonic()
        if left <= 0:
            raise StorageError(
                f"No server has answered for {self._patience:g} s. {reasons}. Start one, or raise retry_seconds."
            ) from error
        if laps == 2:
            warnings.warn(f"Waiting up to {left:.0f} s for a server. {reasons}.", stacklevel=1)
        pause = min(max(0.1 * 2 ** min(laps, 10), error.retry_after), _LONGEST_PAUSE_SECONDS)
        return min(pause * self._jitter.uniform(1, 1.5), left)

    def ask(self, request: Callable[[Replica], T]) -> T:
        while True:
            try:
                return request(self.replica)
            except Unavailable as error:
                time.sleep(self.failed(error))


def shared_description(replicas: Sequence[Replica], patience: float) -> Description:
    """The run that all replicas serve. One that is down now is checked by each request that it gets later."""
    with ThreadPoolExecutor(min(len(replicas), 32)) as pool:
        asked = {replica.url: pool.submit(replica.describe) for replica in replicas}
    described = {url: one.result() for url, one in asked.items() if not isinstance(one.exception(), Unavailable)}
    if not described:
        return Failover(replicas, 0, patience).ask(Replica.describe)
    first_url, first = next(iter(described.items()))
    for url, one in asked.items():
        if error := one.exception():
            warnings.warn(f"{url} doesn't answer ({error}), so other replicas take its ranks for now.", stacklevel=1)
        elif (answer := described[url]).fingerprint != first.fingerprint:
            what = "; ".join(first.differences(answer)).replace(" then,", " against").replace(" now)", ")")
            raise UsageError(
                f"{first_url} and {url} serve different runs. What differs: {what}. "
                "Start both from one run file, on the same data."
            )
    return first
