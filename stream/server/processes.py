"""Worker processes, each on a socket of its own.

Python's own pool has one pipe for all results. It waits for ever on a worker that is killed while writing to it.
"""

import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch

from shardwriter.errors import SpeechShardsError, WorkerError
from stream.pipeline.starting import preload, require_main_guard
from stream.pipeline.steps import Job
from stream.server.refusals import log
from stream.server.worker import Results, Worker

_APART_FROM_BYTES = 1 << 16
# A plain fork isn't safe beside threads and CUDA. With a fork server, the workers still share one import of torch.
# A Mac's system libraries don't survive even that fork.
_START_METHOD = "spawn" if sys.platform == "darwin" else "forkserver"
_EXIT_SECONDS = 5

_Message = list[memoryview]


class _Process:
    def __init__(self, worker: bytes) -> None:
        context: Any = multiprocessing.get_context(_START_METHOD)
        self.link, theirs = socket.socketpair()
        self.process = context.Process(target=_work, args=(worker, theirs), daemon=True)
        with theirs:
            self.process.start()

    def ask(self, request: _Message) -> _Message:
        _send(self.link, request)
        return _receive(self.link)

    def get_ready(self) -> None:
        """It loads its codec now, and not while a client waits."""
        try:
            answer = self.ask(_pickled(([], False)))
        except (OSError, EOFError):
            self.process.join(_EXIT_SECONDS)
            if (self.process.exitcode or 0) > 0:
                raise WorkerError(
                    "A worker failed at its start, and its own error is printed above. --workers 0 does without them."
                ) from None
            raise WorkerError("A worker died at its start. If memory ran out, lower --workers.") from None
        for result in _results(answer):
            if isinstance(result, SpeechShardsError):
                raise result

    def end(self) -> None:
        self.process.kill()
        with suppress(OSError):
            self.link.shutdown(socket.SHUT_RDWR)  # This frees a thread that waits for an answer.
        self.link.close()


class Processes:
    """`make` blocks, and any thread may call it. `replaced` is told of each worker that dies."""

    def __init__(self, worker: Worker, count: int, replaced: Callable[[], None]) -> None:
        require_main_guard(_START_METHOD)
        preload(__name__)
        self._worker, self._replaced = pickle.dumps(worker), replaced
        self._lock, self._closed = threading.Lock(), False
        self._all = [_Process(self._worker) for _ in range(count)]
        self._idle: SimpleQueue[int] = SimpleQueue()
        for place, process in enumerate(self._all):
            try:
                process.get_ready()
            except BaseException:
                self.close()
                raise
            self._idle.put(place)

    @property
    def pids(self) -> list[int | None]:
        return [own.process.pid for own in self._all]

    def make(self, jobs: Sequence[Job], narrow: bool) -> Results:
        request = _pickled((jobs, narrow))
        place = self._idle.get()
        try:
            answer = self._ask(place, request)
        finally:
            self._idle.put(place)
        return _results(answer)

    def close(self) -> None:
        """What is being built now is for nobody, so it isn't waited for."""
        with self._lock:
            self._closed = True
            for process in self._all:
                process.end()

    def _ask(self, place: int, request: _Message) -> _Message:
        for _ in range(2):
            with suppress(OSError, EOFError):
                return self._all[place].ask(request)
            with self._lock:
                if self._closed:
                    break
                log.warning("A worker died, perhaps for lack of memory. Starting another.")
                self._replaced()
                self._all[place].end()
                self._all[place] = _Process(self._worker)
        raise WorkerError("Two workers died on this batch. If memory ran out, lower --workers or the budget.")


def _results(answer: _Message) -> Results:
    results: Results | str = _unpickled(answer)
    if isinstance(results, str):
        raise RuntimeError(f"In a worker:\n{results}")
    return results


def _work(pickled_worker: bytes, link: socket.socket) -> None:
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the server ends its workers.
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    worker: Worker = pickle.loads(pickled_worker)
    with suppress(OSError, EOFError):
        while True:
            request = _receive(link)
            try:
                answer = _pickled(worker.make(*_unpickled(request)))
            except Exception:  # noqa: BLE001 - raised in the server
                answer = _pickled(traceback.format_exc())
            _send(link, answer)


def _end_with_the_server() -> None:
    """Even when it is killed, and this process waits for a store."""
    if server := multiprocessing.parent_process():
        server.join()
        os._exit(1)


def _pickled(value: object) -> _Message:
    """Large arrays aren't copied. multiprocessing's pickler would put tensors in /dev/shm, which is tiny in Docker."""
    parts: _Message = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes >= _APART_FROM_BYTES:
            parts.append(raw)
        return raw.nbytes < _APART_FROM_BYTES

    return [memoryview(pickle.dumps(value, 5, buffer_callback=stays_inside)), *parts]


def _unpickled(message: _Message) -> Any:
    return pickle.loads(message[0], buffers=message[1:])


def _send(link: socket.socket, message: _Message) -> None:
    link.sendall(np.array([len(message), *map(len, message)], np.int64).data)
    for part in message:
        link.sendall(part)


def _receive(link: socket.socket) -> _Message:
    sizes = _read(link, 8 * _read(link, 8).cast("q")[0]).cast("q")
    whole = _read(link, sum(sizes))
    return [whole[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]


def _read(link: socket.socket, size: int) -> memoryview:
    rest = whole = np.empty(size, np.uint8).data
    while rest:
        if not (count := link.recv_into(rest, flags=socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[count:]
    return whole
