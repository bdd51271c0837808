"""A thread that reads a rank's batches ahead of the trainer, from whichever replica works."""

import socket
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from shardwriter import errors
from stream.pipeline.builder import Built
from stream.remote import wire
from stream.remote.replicas import Failover, Unavailable

# Faults of the data or the run, which every replica would report alike.
_FINAL = {
    kind.__name__: kind for kind in (errors.AudioError, errors.CodecError, errors.DatasetError, errors.UsageError)
}

# No tensor, since a daemon thread that frees one while Python exits aborts the process.
_Arrival = tuple[dict[str, Any], Counter[str]]


class Receiver:
    """Gives the steps from `start` to the epoch's end. Each batch still has the keys that `wire` adds."""

    def __init__(self, failover: Failover, path: str, query: Mapping[str, Any], start: int, ahead: int) -> None:
        self._failover, self._path, self._query, self._step = failover, path, query, start
        self._arrived: SimpleQueue[_Arrival | Exception | None] = SimpleQueue()
        # A token for each free place. A bounded queue would do its locking in Python.
        self._room: SimpleQueue[None] = SimpleQueue()
        for _ in range(ahead):
            self._room.put(None)
        self._closed = threading.Event()
        self._link: socket.socket | None = None
        self._failovers = 0
        threading.Thread(target=self._run, name="speechshards-receive", daemon=True).start()

    def __iter__(self) -> Iterator[Built]:
        while (result := self._arrived.get()) is not None:
            self._room.put(None)
            if isinstance(result, Exception):
                raise result
            yield Built(*result)

    def close(self) -> None:
        self._closed.set()
        if link := self._link:
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)
        self._room.put(None)  # The thread may be waiting for it.
        while not self._arrived.empty():
            self._arrived.get()

    def _run(self) -> None:
        try:
            while not self._closed.is_set():
                try:
                    self._receive()
                    break
                except Unavailable as error:
                    if not self._closed.is_set():
                        self._closed.wait(self._move_on(error))
        except Exception as error:  # noqa: BLE001 - raised in the trainer's thread
            self._put(error)
        self._put(None)

    def _move_on(self, error: Unavailable) -> float:
        if self._link:
            self._link = None
            url = self._failover.replica.url
            warnings.warn(f"Lost {url} at step {self._step} ({error}). Going on from there.", stacklevel=1)
        self._failovers += 1
        return self._failover.failed(error)

    def _receive(self) -> None:
        start = self._step
        with self._failover.replica.get(self._path, {**self._query, "start": start}) as (response, self._link):
            try:
                for arrays, facts in () if self._closed.is_set() else wire.read_samples(response):
                    if facts["step"] != self._step:
                        raise ValueError(f"step {facts['step']} came in place of {self._step}")
                    named = dict(zip(facts[wire.TENSORS], arrays, strict=True))
                    tally = Counter(facts.pop(wire.TALLY), failovers=self._failovers)
                    self._step, self._failovers = self._step + 1, 0
                    self._failover.succeeded()
                    last = self._step == facts[wire.STEPS]
                    if not self._put((facts | named, tally)) or last:
                        return
                if self._step > start:  # An empty tar is whole: a tight budget can leave an epoch no step.
                    raise Unavailable("its tar ended before the epoch did")
            except wire.ServerFailure as failure:
                if failure.kind in _FINAL:
                    raise _FINAL[failure.kind](f"{self._failover.replica.url}: {failure}") from None
                raise Unavailable(str(failure).rstrip(".")) from None
            except (ValueError, KeyError) as error:
                raise Unavailable(f"its stream is damaged: {errors.first_line(error)}") from error

    def _put(self, result: _Arrival | Exception | None) -> bool:
        if not self._closed.is_set():
            self._room.get()
        if not self._closed.is_set():
            self._arrived.put(result)
        return not self._closed.is_set()
