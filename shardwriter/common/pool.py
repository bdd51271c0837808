"""The worker processes of the writer, the loader and the server, each on a socket of its own.

Python's pool, loky's and torch's have one pipe for all results. It is slow for audio, and its reader can wait for ever
on a worker that was killed while writing. Here, whichever side dies, the other sees its socket close.
"""

import gc
import multiprocessing
import os
import signal
import socket
import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import islice
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from shardwriter.common.messages import Link, Message, pickled, unpickled
from shardwriter.common.shared import MOST_BORROWED, open_own_arena
from shardwriter.errors import SpeechShardsError

Request = TypeVar("Request")
Result = TypeVar("Result")

_EXIT_SECONDS = 1

# A forked copy of one of these would keep the other side from seeing this one's end.
_links: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_links() -> None:
    for link in list(_links):
        link.close()


os.register_at_fork(after_in_child=_close_links)


class WorkerDied(Exception):
    """`was_killed` is false if it exited or crashed by itself. A lack of memory kills."""

    def __init__(self, process: BaseProcess) -> None:
        status = process.exitcode or 0
        super().__init__(
            f"A worker (pid {process.pid}) died ({signal.strsignal(-status) if status < 0 else f'status {status}'})"
        )
        self.was_killed = status in (0, -signal.SIGKILL)


class _Worker:
    def __init__(self, new_process: Callable[..., BaseProcess], start: Callable[[], Any], most_borrowed: int) -> None:
        ours, theirs = socket.socketpair()
        _links.add(ours)
        self.link = Link(ours, None, most_borrowed)
        # A request is kept until it is answered, since it may lie in another worker's arena.
        self.pending: deque[tuple[Future[Any], Message]] = deque()
        self.is_dead = False
        self.process = new_process(target=_serve, args=(start, theirs), daemon=True)
        with theirs:
            self.process.start()

    def kill(self, number: int = signal.SIGKILL) -> None:
        """loky's processes have no `kill` of their own."""
        if self.process.pid and self.process.exitcode is None:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)


class ProcessPool(Generic[Request, Result]):
    """Any thread may submit. Whoever makes a pool must close it.

    Args:
        start: Called once in each worker. It gives the function that turns a request into a result.
        new_process: Such as a multiprocessing context's `Process`.
        depth: How many requests a worker holds at once. With 1, none ever waits behind a slow one.
        on_replacement: With this, a new worker takes a dead one's place. Without, all requests fail from then on.
        most_borrowed: How many arrays may stay in the workers' memory. Further ones are copied out.
    """

    def __init__(
        self,
        start: Callable[[], Callable[[Request], Result]],
        count: int,
        new_process: Callable[..., BaseProcess],
        depth: int,
        on_replacement: Callable[[], object] | None = None,
        most_borrowed: int = MOST_BORROWED,
    ) -> None:
        self._new_worker, self._depth = partial(_Worker, new_process, start, most_borrowed), depth
        self._on_replacement = on_replacement
        self._waiting: deque[tuple[Future[Result], Message]] = deque()
        self._workers: list[_Worker] = []
        self._death: WorkerDied | None = None
        self._lock, self._owner, self._is_closed = threading.Lock(), os.getpid(), False
        try:
            self._workers.extend(self._new_worker() for _ in range(count))
        except BaseException:
            self.close()
            raise
        finally:
            for worker in self._workers:  # Only now, since a fork beside threads isn't safe.
                self._listen_to(worker)

    @property
    def pids(self) -> list[int | None]:
        return [worker.process.pid for worker in self._workers]

    @property
    def is_open(self) -> bool:
        """Never in a forked copy, since the workers aren't its own."""
        return not self._is_closed and self._owner == os.getpid()

    def submit(self, request: Request) -> Future[Result]:
        """The future raises what the work raised, or `WorkerDied`. Idle workers take requests in turn."""
        future: Future[Result] = Future()
        self._waiting.append((future, pickled(request)))
        try:
            self._dispatch()
        except BaseException:
            self.close()  # After Ctrl-C in the middle of sending, later results would go to the wrong futures.
            raise
        return future

    def map(self, requests: Iterable[Request], ahead: int) -> Generator[Result]:
        """The results in order, with `ahead` more in the making while one is used."""
        futures = map(self.submit, requests)
        pending = deque(islice(futures, ahead))
        while pending:
            result = pending.popleft().result()
            pending.extend(islice(futures, 1))
            yield result

    def tell_each(self, request: Request) -> None:
        """Gives every worker the request, and waits for all. If that fails, the pool must be closed."""
        with self._lock:
            futures: dict[_Worker, Future[Result]] = {worker: Future() for worker in self._workers}
            for worker, future in futures.items():
                self._give(worker, future, pickled(request))
        for future in futures.values():
            future.result()

    def terminate(self) -> None:
        """Sends SIGTERM, to workers that have something to finish before `close` kills them."""
        for worker in self._workers:
            worker.kill(signal.SIGTERM)

    def join(self) -> None:
        """Waits until all workers have ended."""
        for worker in self._workers:
            wait([worker.process.sentinel])

    def close(self) -> None:
        """Work in hand is for nobody, so it isn't waited for. Idle workers get a moment to clear up."""
        if not self.is_open:
            return
        self._is_closed, workers = True, list(self._workers)
        for worker in workers:
            if worker.pending:
                worker.kill()
            with suppress(OSError):
                worker.link.socket.shutdown(socket.SHUT_RDWR)
        deadline = time.monotonic() + _EXIT_SECONDS
        for worker in workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
            worker.kill()
            worker.process.join(_EXIT_SECONDS)

    def _dispatch(self) -> None:
        with self._lock:
            while self._waiting:
                worker = min(self._workers, key=lambda one: len(one.pending))
                if len(worker.pending) >= self._depth:
                    return
                future, message = self._waiting.popleft()
                if future.set_running_or_notify_cancel():
                    self._give(worker, future, message)

    def _give(self, worker: _Worker, future: Future[Result], message: Message) -> None:
        try:
            self._send(worker, future, message)
        except (OSError, EOFError):
            future.set_exception(self._death or WorkerDied(worker.process))

    def _send(self, worker: _Worker, future: Future[Result], message: Message) -> None:
        place = self._workers.index(worker)
        if worker.is_dead:
            if not (self._on_replacement and self.is_open):
                raise BrokenPipeError
            self._on_replacement()
            self._listen_to(worker := self._new_worker())
        self._workers = [*self._workers[:place], *self._workers[place + 1 :], worker]
        worker.pending.append((future, message))
        with suppress(OSError):  # Its listener learns of its death too.
            worker.link.send(message)

    def _listen_to(self, worker: _Worker) -> None:
        threading.Thread(target=self._listen, args=(worker,), name="speechshards-results", daemon=True).start()

    def _listen(self, worker: _Worker) -> None:
        try:
            while True:
                answer, future = worker.link.receive(), worker.pending.popleft()[0]
                self._dispatch()  # First, so that the worker doesn't wait for the unpickling.
                self._settle(answer, future)
                del answer, future  # Or the result would stay in memory until the next one.
        except (OSError, EOFError, MemoryError):
            if self.is_open:
                worker.process.join(_EXIT_SECONDS)  # For its exit code.
        with self._lock:
            if self.is_open and not (self._on_replacement or self._death):
                self._death = WorkerDied(worker.process)
                for other in self._workers:  # Or the error would wait for one of them, which may wait for a store.
                    other.kill()
            worker.is_dead = True
            worker.link.close()
            while worker.pending:
                worker.pending.popleft()[0].set_exception(self._death or WorkerDied(worker.process))
        self._dispatch()

    def _settle(self, answer: Message, future: Future[Result]) -> None:
        try:
            result, error = unpickled(answer)
        except Exception as own:  # noqa: BLE001 - raised by the future
            error = own
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)


def _serve(start: Callable[[], Callable[[Any], Any]], end: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and is for the parent to act on.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A fork inherits the trainer's handler.
    multiprocessing.current_process().daemon = False  # Or a user's function could start no process.
    _links.add(end)
    link = Link(end, open_own_arena())
    requests: SimpleQueue[Message | None] = SimpleQueue()
    threading.Thread(target=_take_requests, args=(link, requests), daemon=True).start()
    work = start()
    gc.freeze()  # Or a collection would touch, and so copy, each page that a fork left shared with the parent.
    while request := requests.get():
        try:
            answer = pickled((work(unpickled(request)), None))
        except Exception as error:  # noqa: BLE001 - raised in the parent
            answer = pickled((None, sendable(error)))
        with suppress(OSError):
            link.send(answer)
        del answer  # Or its blocks would be in use until the next one.


def _take_requests(link: Link, requests: SimpleQueue[Message | None]) -> None:
    """In a thread, so that the parent never waits to send, and the worker ends with it even while a store hangs."""
    try:
        with suppress(OSError, EOFError):
            while True:
                requests.put(link.receive())
        requests.put(None)
        time.sleep(_EXIT_SECONDS)
    finally:
        os._exit(1)


def sendable(error: Exception) -> Exception:
    """Pickling drops a traceback, so that becomes a note. Our own errors need none."""
    trace = "In a worker:\n" + "".join(traceback.format_exception(error))
    try:
        copy: Exception = unpickled(pickled(error))
    except Exception:  # noqa: BLE001 - any class may have been raised
        return RuntimeError(trace)
    if not isinstance(error, SpeechShardsError):
        copy.add_note(trace)
    return copy
