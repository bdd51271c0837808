"""Reading members for somebody who goes through samples in order, and may want any of their columns."""

from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from threading import Lock
from typing import Any

from shardwriter.errors import SpeechShardsError
from shardwriter.storage.abandon import RequestPool

Read = Callable[[range, str], list[bytes | None]]

_THREADS = 4


class ReadAhead:
    """A column is read for a whole stretch of rows once one of them needs it, and for the next stretch meanwhile.

    A sample that outlives its stretch reads for itself, so that keeping it doesn't keep the others' bytes.
    """

    def __init__(self, read: Read) -> None:
        self._read, self._pool, self._lock = read, RequestPool(_THREADS), Lock()
        self._rows = self._following = range(0)
        self._reads: dict[tuple[range, str], Future[list[bytes | None]]] = {}

    def move_to(self, rows: range, following: range) -> None:
        with self._lock:
            self._rows, self._following = rows, following
            self._reads = {key: read for key, read in self._reads.items() if key[0] == rows}

    def member(self, row: int, column: str) -> bytes | None:
        with self._lock:  # Samples may have been handed to other threads.
            rows = self._rows
            for stretch in (rows, self._following) if row in rows else ():
                if (stretch, column) not in self._reads:
                    self._reads[stretch, column] = self._pool.submit(self._read, stretch, column)
            read = self._reads[rows, column] if row in rows else None
        # After a failure it is read by itself, so that damage fails only its own sample.
        with suppress(SpeechShardsError, CancelledError):
            if read:
                return read.result()[row - rows.start]
        return self._read(range(row, row + 1), column)[0]

    def __enter__(self) -> "ReadAhead":
        return self

    def __exit__(self, *failure: Any) -> None:
        self.move_to(range(0), range(0))
        self._pool.abandon()
