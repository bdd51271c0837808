"""Background threads whose requests end when their owner no longer wants them, rather than after all retries."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

from shardwriter.errors import StorageError

_thread = threading.local()


class RequestPool(ThreadPoolExecutor):
    """Leaving its `with`, or `abandon`, ends what is still running. So do its maker's end and the program's."""

    def __init__(self, threads: int, name: str = "speechshards-request") -> None:
        self._abandoned = threading.Event()
        signals = (*getattr(_thread, "signals", ()), self._abandoned)
        super().__init__(threads, name, setattr, (_thread, "signals", signals))

    def abandon(self) -> None:
        self._abandoned.set()
        self.shutdown(wait=False, cancel_futures=True)

    def __exit__(self, *failure: Any) -> None:
        self.abandon()
        self.shutdown()


def stop_if_abandoned() -> None:
    signals = getattr(_thread, "signals", ())
    if signals and (any(signal.is_set() for signal in signals) or _is_exiting(round(time.monotonic(), 1))):
        raise StorageError("The request was abandoned.")


@lru_cache(1)  # Asking starts a thread, so the answer serves for a moment.
def _is_exiting(moment: float) -> bool:
    """Python runs every queued task before it exits, and before `atexit`. From then on it refuses new ones."""
    try:
        ThreadPoolExecutor(1, "speechshards-probe").submit(int)
    except RuntimeError as error:
        return "shutdown" in str(error)  # And not a lack of threads.
    return False
