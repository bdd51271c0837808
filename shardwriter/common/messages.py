"""Python values over a socket. Large arrays go as they lie in memory, with no copy into a pickle and no /dev/shm."""

import pickle
import socket
from typing import Any

import cloudpickle
import numpy as np

_APART_FROM_BYTES = 1 << 16

Message = list[memoryview]


def pickled(value: object) -> Message:
    apart: Message = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes >= _APART_FROM_BYTES:
            apart.append(raw)
        return raw.nbytes < _APART_FROM_BYTES

    try:
        inside = pickle.dumps(value, 5, buffer_callback=stays_inside)
    except (pickle.PicklingError, AttributeError):  # Such as a class of the user's script, in a worker that lacks it.
        return [memoryview(cloudpickle.dumps(value))]
    return [memoryview(inside), *apart]


def unpickled(message: Message) -> Any:
    return pickle.loads(message[0], buffers=message[1:])


def send(link: socket.socket, message: Message) -> None:
    link.sendall(np.array([len(message), *map(len, message)], np.int64).data)
    for part in message:
        link.sendall(part)


def receive(link: socket.socket) -> Message:
    """Raises EOFError once the other end has closed."""
    sizes = _read(link, 8 * _read(link, 8).cast("q")[0]).cast("q")
    return [_read(link, size) for size in sizes]  # A buffer for each, so that every array is aligned.


def _read(link: socket.socket, size: int) -> memoryview:
    rest = whole = np.empty(size, np.uint8).data
    while rest:
        if not (count := link.recv_into(rest, flags=socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[count:]
    return whole
