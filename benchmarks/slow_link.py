"""A relay on loopback that delays each HTTP request, and counts requests and bytes. It runs in its own process."""

import asyncio
import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

REQUESTS, AUDIO_BYTES, OTHER_BYTES = range(3)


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
    async def relay(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_store, to_store = await asyncio.open_connection("127.0.0.1", upstream_port, limit=1 << 20)
        kind = OTHER_BYTES

        async def answers() -> None:
            with closing(to_client), suppress(ConnectionError):
                while data := await from_store.read(1 << 20):
                    counts[kind] += len(data)
                    to_client.write(data)
                    await to_client.drain()

        answering = asyncio.create_task(answers())
        with closing(to_store), suppress(asyncio.IncompleteReadError, ConnectionError):
            while request := await from_client.readuntil(b"\r\n\r\n"):
                counts[REQUESTS] += 1
                kind = AUDIO_BYTES if b"/shards/" in request.partition(b"\r\n")[0] else OTHER_BYTES
                await asyncio.sleep(delay)
                to_store.write(request)
        await answering

    async def serve() -> None:
        server = await asyncio.start_server(relay, sock=listener)
        ready.set()
        await server.serve_forever()

    asyncio.run(serve())
