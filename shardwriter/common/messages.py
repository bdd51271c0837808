"""Python values between a pool and a worker. Large arrays aren't pickled: they stay in an arena, or go as they lie."""

import copyreg
import io
import os
import pickle
import socket
from array import array
from typing import Any

import cloudpickle
import numpy as np

from shardwriter.common.shared import MOST_BORROWED, SHARED_FROM_BYTES, Arena, OwnArena, WorkersArena, find_borrowed

Message = list[memoryview]

# In a header, in place of an arena's number and of a block.
_IN_SOCKET = _NOT_LENT = -1


def pickled(value: object) -> Message:
    apart: Message = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes < SHARED_FROM_BYTES:
            return True
        apart.append(raw)
        return False

    inside = io.BytesIO()
    pickler = pickle.Pickler(inside, 5, buffer_callback=stays_inside)
    pickler.dispatch_table = copyreg.dispatch_table | {np.ndarray: _reduce_array}
    try:
        pickler.dump(value)
    except (pickle.PicklingError, AttributeError):  # Such as a class of the user's script, in a worker that lacks it.
        return [memoryview(cloudpickle.dumps(value))]
    return [memoryview(inside.getvalue()), *apart]


def unpickled(message: Message) -> Any:
    return pickle.loads(message[0], buffers=message[1:])


def _reduce_array(values: Any) -> Any:
    """numpy's own way pickles a dtype object with each array, and a batch has a dozen small ones."""
    dtype, flags = values.dtype, values.flags
    if dtype.kind in "biuf" and dtype.isbuiltin == 1 and flags.c_contiguous and flags.writeable:
        return np.ndarray, (values.shape, dtype.char, pickle.PickleBuffer(values))
    return values.__reduce_ex__(5)


class Link:
    """One end of a socket between a pool and a worker. A worker's end has its `own` arena.

    What a worker lends is the receiver's for as long as it likes. The pool can pass that on to another worker with no
    copy, but must keep its message until the answer has come, and that worker may not use it after it has answered.
    """

    def __init__(self, end: socket.socket, own: OwnArena | None = None, most_borrowed: int = MOST_BORROWED) -> None:
        self.socket, self._own, self._most_borrowed = end, own, most_borrowed
        self._sent: dict[Arena, int] = {}
        self._received: list[Arena] = []

    def send(self, message: Message) -> None:
        known, in_socket = len(self._sent), []
        header: list[int] = []
        for part in message:
            is_large = len(part) >= SHARED_FROM_BYTES
            if is_large and self._own and (lent := self._own.lend(part)):
                header += len(part), self._sent.setdefault(self._own, len(self._sent)), *lent
            elif is_large and not self._own and (found := find_borrowed(part)):
                header += len(part), self._sent.setdefault(found[0], len(self._sent)), _NOT_LENT, found[1]
            else:
                header += len(part), _IN_SOCKET, _NOT_LENT, 0
                in_socket.append(part)
        self.socket.sendall(array("q", [len(message), *header]))
        for new in list(self._sent)[known:]:
            socket.send_fds(self.socket, [b"."], [new.descriptor])
        for part in in_socket:
            self.socket.sendall(part)

    def receive(self) -> Message:
        """Raises EOFError once the other end has closed."""
        header = self._read(32 * self._read(8).cast("q")[0]).cast("q").tolist()
        parts = list(zip(header[::4], header[1::4], header[2::4], header[3::4], strict=True))
        for _, number, block, _ in parts:
            if number == len(self._received):
                self._received.append((Arena if block == _NOT_LENT else WorkersArena)(self._read_descriptor()))
        return [self._part(*part) for part in parts]

    def close(self) -> None:
        self.socket.close()
        for arena in self._received:
            if isinstance(arena, WorkersArena):
                arena.close()
        self._sent, self._received = {}, []

    def _part(self, size: int, number: int, block: int, offset: int) -> memoryview:
        if number == _IN_SOCKET:
            return self._read(size)
        arena = self._received[number]
        if isinstance(arena, WorkersArena):
            return arena.borrow(block, offset, size, self._most_borrowed).data
        return arena.view(offset, size).data

    def _read(self, size: int) -> memoryview:
        """Into a buffer of its own, so that every array is aligned."""
        rest = whole = np.empty(size, np.uint8).data
        while rest:
            if not (count := self.socket.recv_into(rest, flags=socket.MSG_WAITALL)):
                raise EOFError
            rest = rest[count:]
        return whole

    def _read_descriptor(self) -> int:
        _, descriptors, _, _ = socket.recv_fds(self.socket, 1, 1)
        if not descriptors:
            raise EOFError
        os.set_inheritable(descriptors[0], False)
        return descriptors[0]
