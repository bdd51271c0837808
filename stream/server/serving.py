"""Listening, and stopping cleanly."""

import logging
import os
import socket
import sys
import threading
from types import FrameType

import uvicorn

from shardwriter.errors import UsageError
from stream.run.run import Run
from stream.server.app import build_app
from stream.server.refusals import log
from stream.server.service import Service
from stream.server.settings import Settings

_GRACE_SECONDS = 3
# Docker kills after 10.
_LAST_SECONDS = 6
# A client whose machine is gone gives up its stream after about two minutes. One that is only slow never has to.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}
# What uvicorn logs when a stream is cut on purpose.
_EXPECTED = ("ASGI callable returned without completing response", "Cancel %s running task(s)")


class Server(uvicorn.Server):
    """Its port is taken from the start, and answers once `serve_forever` is called."""

    def __init__(self, run: Run, settings: Settings, owns_process: bool = False) -> None:
        self._listener, self._owns_process = _bind(settings.host, settings.port), owns_process
        try:
            self.service = Service(run, settings)
        except BaseException:
            self._listener.close()
            raise
        host, port = self._listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        config = uvicorn.Config(
            build_app(self.service),
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
            h11_max_incomplete_event_size=1 << 16,
        )
        super().__init__(config)

    def serve_forever(self) -> None:
        """Until SIGTERM, Ctrl-C or `should_exit`."""
        try:
            self.run([self._listener])
        finally:
            self._listener.close()
            self.service.close()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        service = self.service
        devices = f", encoding on {', '.join(map(str, service.devices))}" if service.run.recipe.encodes else ""
        served = "the page and the files" if service.no_batches else service.run.recipe.name
        log.info("Serving %s at %s (workers: %d%s)", served, self.url, service.workers, devices)
        if service.no_batches:
            log.warning(service.no_batches)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """A stream can last for hours, so it is cut rather than waited for. Its client goes on elsewhere."""
        if self._owns_process:
            # Python would wait for threads that plan an epoch or wait for a store, and nothing of theirs needs saving.
            deadline = threading.Timer(_LAST_SECONDS, os._exit, (0,))
            deadline.daemon = True
            deadline.start()
        log.info("Stopping (open streams: %d)", self.service.streams.taken)
        self.service.stopping.set()
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's own would raise the signal again afterwards, and the exit status wouldn't be 0."""
        self.force_exit, self.should_exit = self.should_exit, True


def serve_until_stopped(run: Run, settings: Settings) -> None:
    logging.basicConfig(stream=sys.stderr, format="shardstream: %(message)s")
    log.setLevel(logging.INFO)
    logging.getLogger("uvicorn.error").addFilter(lambda record: not str(record.msg).startswith(_EXPECTED))
    Server(run, settings, owns_process=True).serve_forever()


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        if hasattr(socket, name):
            listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    try:
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        raise UsageError(f"Can't listen on {host} port {port}: {error}. Choose another --host or --port.") from error
    return listener
