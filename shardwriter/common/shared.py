"""Memory in which a worker leaves large arrays, so that other processes use them where they lie.

Each worker has one arena: a file in memory that has no name, so it needs no room in /dev/shm, and goes with its last
user. The worker lends blocks of it. A block's first byte is set while it is lent, and the borrower clears that when its
last view of the block has gone. Where there is no arena or no room in it, arrays go through the socket.
"""

import math
import mmap
import os
import resource
import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardwriter.common import forks

Bytes = NDArray[np.uint8]

# Smaller arrays cost less to copy than to lend.
SHARED_FROM_BYTES = 1 << 16
# Only the pages that are used take memory.
_ARENA_BYTES = 1 << 29
_HEAD_BYTES = 64
# A process that keeps more blocks than this gets copies, which bounds the arenas and the open files that it holds.
MOST_BORROWED = 256
# Types are checked as for a Mac, where these lack what we use.
_LINUX_OS: Any = os
_LINUX_MMAP: Any = mmap


class Arena:
    """One process's mapping of an arena. It takes over the descriptor."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False
        self.memory = mmap.mmap(descriptor, 0)
        self.address = _address(self.memory)

    def view(self, offset: int, size: int) -> Bytes:
        return np.frombuffer(self.memory, np.uint8, size, offset)

    def offset_of(self, data: memoryview) -> int | None:
        offset = _address(data) - self.address
        return offset if 0 <= offset < _ARENA_BYTES else None


@dataclass
class _Block:
    """`user` is the worker's own array in it, until that is lent."""

    start: int
    size: int
    user: "weakref.ref[Bytes]"
    was_lent: bool = False


class OwnArena(Arena):
    """The worker's side."""

    def __init__(self) -> None:
        descriptor = _LINUX_OS.memfd_create("speechshards")
        with suppress(OSError):  # An empty file then fails to map, and is closed.
            os.ftruncate(descriptor, _ARENA_BYTES)
        super().__init__(descriptor)
        self._blocks: list[_Block] = []
        self._end, self._lock = 0, threading.Lock()

    def take(self, size: int) -> Bytes | None:
        # Powers of two, so that batches of slightly different sizes reuse the same few blocks.
        whole = 1 << (size + _HEAD_BYTES - 1).bit_length()
        with self._lock:
            for block in self._blocks:
                if block.size == whole and not self.memory[block.start] and block.user() is None:
                    array = self.view(block.start + _HEAD_BYTES, size)
                    block.user, block.was_lent = weakref.ref(array), False
                    return array
            if self._end + whole > _ARENA_BYTES:
                return None
            array = self.view(self._end + _HEAD_BYTES, size)
            self._blocks.append(_Block(self._end, whole, weakref.ref(array)))
            self._end += whole
            return array

    def lend(self, data: memoryview) -> tuple[int, int] | None:
        """Its block's start and its own. It is copied in, unless it lies in a block that was never lent."""
        if (offset := self.offset_of(data)) is not None:
            block = next(block for block in self._blocks if offset < block.start + block.size)
            if not block.was_lent:
                block.was_lent, self.memory[block.start] = True, 1
                return block.start, offset
        if (copy := self.take(len(data))) is None:
            return None
        copy[:] = data
        return self.lend(copy.data)


class WorkersArena(Arena):
    """The side of the process that a worker lends to."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._held: dict[int, int] = {}  # Where each borrowed block starts, and where its data ends.
        self._left_to_forks: dict[int, range] = {}
        _workers_arenas.add(self)

    def borrow(self, block: int, offset: int, size: int, most: int) -> Bytes:
        array = self.view(offset, size)
        if sum(len(arena._held) for arena in list(_workers_arenas)) >= most:
            array = array.copy()
            self.memory[block] = 0
            return array
        self._held[block] = offset + size
        weakref.finalize(array, self._let_go, block, forks.count).atexit = False
        return array

    def close(self) -> None:
        """Once the worker has ended. An array that is kept then holds its own pages, and not the whole arena's."""
        free = 0
        for start, end in [*sorted(self._held.copy().items()), (_ARENA_BYTES, 0)]:
            with suppress(OSError):
                if start > free:
                    self.memory.madvise(_LINUX_MMAP.MADV_REMOVE, free, start - free)
            free = end + -end % mmap.PAGESIZE

    def _let_go(self, block: int, earlier_forks: int) -> None:
        self._give_back(block, range(earlier_forks, forks.count))

    def _give_back(self, block: int, readers: range) -> None:
        """The processes that were forked while it was held may read it until they end."""
        if readers and forks.any_runs(readers):
            self._left_to_forks[block] = readers
        else:
            del self._held[block]
            self.memory[block] = 0

    def _take_back_from_forks(self) -> None:
        for block in list(self._left_to_forks):
            if readers := self._left_to_forks.pop(block, None):
                self._give_back(block, readers)


_own: OwnArena | None = None
_workers_arenas: weakref.WeakSet[WorkersArena] = weakref.WeakSet()


def open_own_arena() -> OwnArena | None:
    """For a new worker. Only Linux has such files."""
    global _own
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return None  # Under `ulimit -v` whole arenas count, and the parent maps those of all its workers.
    with suppress(AttributeError, OSError, ValueError):
        _own = OwnArena()
    return _own


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Like numpy's. In a worker, the array can be returned with no copy, and must not be changed after that."""
    if _own and (size := math.prod(shape) * np.dtype(dtype).itemsize) >= SHARED_FROM_BYTES:
        memory = _own.take(size)
        if memory is not None:
            return np.ndarray(shape, dtype, memory)
    return np.empty(shape, dtype)


def find_borrowed(data: memoryview) -> tuple[WorkersArena, int] | None:
    """The arena and the offset of data that a worker has lent."""
    for arena in list(_workers_arenas):
        if (offset := arena.offset_of(data)) is not None:
            return arena, offset
    return None


def _address(data: mmap.mmap | memoryview) -> int:
    return int(np.frombuffer(data, np.uint8).__array_interface__["data"][0])


def _before_fork() -> None:
    arenas = list(_workers_arenas)
    forks.note_fork(watch=any(arena._held for arena in arenas))
    for arena in arenas:  # Or each validation's workers would cost a training loader more blocks.
        arena._take_back_from_forks()


def _leave_parents_arenas() -> None:
    global _own
    _own = None
    _workers_arenas.clear()


os.register_at_fork(before=_before_fork, after_in_child=_leave_parents_arenas)
