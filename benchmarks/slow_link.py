"""A relay on loopback that delays each HTTP request, and counts requests and bytes. It runs in its own process.

It stands for a network, which would take none of the loader's CPU. So where it can, it moves answers without a copy.
"""

import fcntl
import multiprocessing
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

REQUESTS, AUDIO_BYTES, OTHER_BYTES = range(3)
_CHUNK = 1 << 20


@contextmanager
def slow_link(upstream_port: int, delay: float) -> Iterator[tuple[str, Any]]:
    """Its URL, and its counts, which the caller may reset. It is for requests with no body."""
    context = multiprocessing.get_context("spawn")
    counts, ready = context.Array("q", 3, lock=False), context.Event()
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        process = context.Process(target=_run, args=(listener, upstream_port, delay, counts, ready), daemon=True)
        process.start()
        try:
            ready.wait(120)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", counts
        finally:
            process.kill()
            process.join()


def _run(listener: socket.socket, upstream_port: int, delay: float, counts: Any, ready: Any) -> None:
    counting = threading.Lock()

    def count(kind: int, amount: int) -> None:
        with counting:
            counts[kind] += amount

    def relay(client: socket.socket) -> None:
        kind = OTHER_BYTES
        with client, socket.create_connection(("127.0.0.1", upstream_port)) as store, client.makefile("rb") as asked:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answering = threading.Thread(target=_forward, args=(store, client, lambda size: count(kind, size)))
            answering.start()
            with suppress(OSError):
                while first_line := asked.readline():
                    headers = b"".join(iter(lambda: asked.readline() or b"\r\n", b"\r\n"))
                    count(REQUESTS, 1)
                    kind = AUDIO_BYTES if b"/shards/" in first_line else OTHER_BYTES
                    time.sleep(delay)
                    store.sendall(first_line + headers + b"\r\n")
            with suppress(OSError):
                store.shutdown(socket.SHUT_RDWR)
            answering.join()

    ready.set()
    while True:
        threading.Thread(target=relay, args=(listener.accept()[0],)).start()


def _forward(source: socket.socket, target: socket.socket, count: Callable[[int], None]) -> None:
    reading, writing = os.pipe()
    with suppress(OSError):
        if sys.platform == "linux":
            with suppress(PermissionError):
                fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _CHUNK)
            while size := os.splice(source.fileno(), writing, _CHUNK):
                count(size)
                while size:
                    size -= os.splice(reading, target.fileno(), size)
        else:
            while data := source.recv(_CHUNK):
                count(len(data))
                target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
    os.close(reading)
    os.close(writing)
