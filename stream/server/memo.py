"""Work that many clients ask for at once, done once."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock
from typing import Generic, TypeVar

from stream.server.refusals import Busy

T = TypeVar("T")

_THREADS = 2


class Memo(Generic[T]):
    """Keeps the `keep` results that were last asked for. A failure isn't kept."""

    def __init__(self, keep: int, most_waiting: float = float("inf")) -> None:
        self._keep, self._most_waiting = keep, most_waiting
        self._results: dict[Hashable, Future[T]] = {}
        self._lock = Lock()
        self._threads = ThreadPoolExecutor(_THREADS, "speechshards-plan")

    def get(self, key: Hashable, build: Callable[[], T]) -> Future[T]:
        """The future is shared, so it must not be cancelled."""
        with self._lock:
            future = self._results.pop(key, None)
            if future is None or (future.done() and future.exception()):
                done = [other for other, result in self._results.items() if result.done()]
                if len(self._results) - len(done) >= self._most_waiting:
                    raise Busy("The server is busy planning other epochs.")
                for other in done[: max(len(done) + 1 - self._keep, 0)]:
                    del self._results[other]
                future = self._threads.submit(build)
            self._results[key] = future
            return future

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
