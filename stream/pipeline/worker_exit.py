"""Neither a worker nor its trainer may wait for the other once that has died."""

import multiprocessing
import os
import selectors
import threading
import time
import weakref
from functools import cache, partial
from typing import Any

# A process's files close a moment before it counts as dead, and torch names only the workers that do.
_EXIT_SECONDS = 1


def end_with_parent(_worker: int) -> None:
    """torch's worker looks for its parent only between batches, and a batch can wait minutes for a store."""
    _watch_parent(os.getpid())


@cache
def _watch_parent(_process: int) -> None:
    """One thread for each process, though a persistent worker may ask in every epoch."""
    # A fork server is the parent in the system's eyes, and lives as long as its children do.
    parent, trainer = os.getppid(), multiprocessing.parent_process()

    def watch() -> None:
        while os.getppid() == parent and (trainer is None or trainer.is_alive()):
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def end_workers(results: Any) -> None:
    """Dropping the iterator isn't enough: once Dask is imported, an error from a worker holds on to its frames."""
    results._shutdown_workers()


def stop_reading_from_the_dead(results: Any) -> None:
    """Make a DataLoader's iterator fail, and not hang, on a batch that a killed worker left half sent.

    Our batches go through its pipe, where they don't fit at once, so a worker that is ahead is usually in mid-write.
    """
    pipe = results._worker_result_queue._reader
    # Apple's Python has no poll. The default selector would hold a descriptor until a collection.
    events = getattr(selectors, "PollSelector", selectors.SelectSelector)()
    for descriptor in (pipe.fileno(), *(worker.sentinel for worker in results._workers)):
        events.register(descriptor, selectors.EVENT_READ)

    def read(descriptor: int, size: int) -> bytes:
        if any(key.fd == descriptor for key, _ in events.select()):
            return os.read(descriptor, size)
        time.sleep(_EXIT_SECONDS)
        return b""

    # Through a proxy, or the pipe would be in a cycle and stay open until a collection.
    pipe._recv = partial(type(pipe)._recv, weakref.proxy(pipe), read=read)
