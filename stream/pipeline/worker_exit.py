"""Ending a DataLoader's worker that reads a `stream.Dataset`, once its trainer has died."""

import multiprocessing
import os
import threading
import time
from functools import cache


def end_with_parent() -> None:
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
