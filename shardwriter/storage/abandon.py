"""Background threads whose requests end when their owner no longer wants them, rather than after all retries."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from shardwriter.errors import StorageError

_thread = threading.local()
_exiting = threading.Event()
# Python runs every queued task before it exits, and before `atexit`. This hook comes ahead of that wait.
threading._register_atexit(_exiting.set)  # type: ignore[attr-defined]


class RequestPool(ThreadPoolExecutor):
    """Leaving its `with`, or `abandon`, ends what is still running. So do its maker's end and the program's."""

    def __init__(self, threads: int, name: str = "speechshards-request") -> None:
        self._abandoned = threading.Event()
        signals = (*getattr(_thread, "signals", (_exiting,)), self._abandoned)
        super().__init__(threads, name, setattr, (_thread, "signals", signals))

    def abandon(self) -> None:
        self._abandoned.set()
        self.shutdown(wait=False, cancel_futures=True)

    def __exit__(self, *failure: Any) -> None:
        self.abandon()
        self.shutdown()


def stop_if_abandoned() -> None:
    if any(signal.is_set() for signal in getattr(_thread, "signals", ())):
        raise StorageError("The request was abandoned.")
