"""A proxy on loopback that delays, counts and breaks requests, and a plain file server."""

import http.client
import random
import socket
import struct
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

FAULTS = ("drop", "lose answer", "cut", "stall", "stall in body", "503")


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, address):
        """Clients hang up on purpose here."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def answer(self, status, headers=(), body=b"", length=None):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body) if length is None else length))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def send_file(self, data, ranges=True, headers=()):
        asked = self.headers["Range"] if ranges else None
        if not asked:
            return self.answer(200, headers, data)
        first, last = asked.removeprefix("bytes=").split("-")
        first, last = int(first), min(int(last or len(data)), len(data) - 1)
        if first > last:
            return self.answer(416)
        headers = [*headers, ("Content-Range", f"bytes {first}-{last}/{len(data)}")]
        return self.answer(206, headers, data[first : last + 1])


@contextmanager
def serving(handler, tls=None):
    with _Server(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.block_on_close = False
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def file_server(folder, ranges=True, seen=None, token=None):
    class Files(Handler):
        def do_GET(self):
            if seen is not None:
                seen.append((self.path, dict(self.headers)))
            if token and self.headers["Authorization"] != f"Bearer {token}":
                return self.answer(401)
            path = Path(folder, unquote(self.path.partition("?")[0]).lstrip("/"))
            return self.send_file(path.read_bytes(), ranges) if path.is_file() else self.answer(404)

    return serving(Files)


class Proxy:
    """`log` has the method, path, Range and bytes sent of each request.

    `script` names the next requests' faults, or gives their statuses. Requests signed with a key in `expired` are
    refused as S3 refuses them.
    """

    def __init__(self, upstream, fault_share=0.0, delay=0.0, stall=1.0, seed=0):
        self.upstream, self.fault_share, self.delay, self.stall = upstream, fault_share, delay, stall
        self.log, self.faults, self.script, self.expired = [], Counter(), [], []
        self._random, self._lock = random.Random(seed), threading.Lock()

    def __enter__(self):
        self._serving = serving(type("Relay", (_Relay,), {"proxy": self}))
        self.url = self._serving.__enter__()
        return self

    def __exit__(self, *failure):
        return self._serving.__exit__(*failure)

    def next_fault(self):
        with self._lock:
            drawn = FAULTS[self.faults.total() % len(FAULTS)] if self._random.random() < self.fault_share else None
            fault = self.script.pop(0) if self.script else drawn
            self.faults.update([fault] if fault else [])
        return fault


class _Relay(Handler):
    upstream = None

    def relay(self):
        proxy, sent = self.proxy, self.rfile.read(int(self.headers["Content-Length"] or 0))
        fault = proxy.next_fault()
        time.sleep(proxy.stall if fault == "stall" else proxy.delay)
        if fault in ("drop", "stall"):
            return self.hang_up()
        if any(f"Credential={key}/" in self.headers.get("Authorization", "") for key in proxy.expired):
            return self.answer(400, body=b"<Error><Code>ExpiredToken</Code><Message>It has expired.</Message></Error>")
        if isinstance(fault, int):
            return self.answer(fault, body=b"Try again.")
        if fault == "503":
            return self.answer(503, body=b"<Error><Code>SlowDown</Code><Message>Slow down.</Message></Error>")
        self.upstream = self.upstream or http.client.HTTPConnection(proxy.upstream.removeprefix("http://"))
        # The Host stays, since it is signed.
        self.upstream.request(self.command, self.path, sent, {k: v for k, v in self.headers.items() if k != "Expect"})
        response = self.upstream.getresponse()
        body = response.read()
        length = response.headers["Content-Length"] if self.command == "HEAD" else len(body)
        if fault == "lose answer" or (fault and not body):
            return self.hang_up()
        body = body[: len(body) // 2] if fault else body
        proxy.log.append((self.command, self.path, self.headers["Range"], len(body)))
        headers = [item for item in response.getheaders() if item[0].lower() not in _NOT_RELAYED]
        self.answer(response.status, headers, body, length or 0)
        if fault:
            time.sleep(proxy.stall if fault == "stall in body" else 0.05)
            self.hang_up()
        return None

    def hang_up(self):
        self.close_connection = True
        with suppress(OSError):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def finish(self):
        if self.upstream:
            self.upstream.close()
        super().finish()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


_NOT_RELAYED = ("content-length", "transfer-encoding", "connection")
