"""A long answer that never looks complete unless it is."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from stream.server.refusals import Busy
from stream.server.service import Service

_LAST_WORDS_SECONDS = 1


class LongResponse(StreamingResponse):
    """After a failure or a stop it sends `last_words`, and drops the connection without ending the body."""

    def __init__(
        self,
        service: Service,
        kind: str,
        chunks: AsyncGenerator[bytes],
        last_words: Callable[[BaseException], bytes],
        headers: Mapping[str, str],
        status_code: int = 200,
    ) -> None:
        super().__init__(chunks, status_code, headers)
        self._service, self._kind, self._chunks, self._last_words = service, kind, chunks, last_words
        self._unsent = b""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._service.slots[self._kind]:
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            waits = self._send_all(send), self.listen_for_disconnect(receive), self._service.stopping.wait()
            sending, gone, _ = tasks = [asyncio.create_task(wait) for wait in waits]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
            error = sending.exception() if sending in done else Busy("The server is stopping.")
            if error and gone not in done:
                self._service.metrics.failures.inc()
                with suppress(TimeoutError):
                    words = self._unsent + self._last_words(error)
                    await asyncio.wait_for(_send_body(send, words), _LAST_WORDS_SECONDS)

    async def _send_all(self, send: Send) -> None:
        async with aclosing(self._chunks) as chunks:
            async for self._unsent in chunks:
                await _send_body(send, self._unsent)  # It waits for room, and only then writes.
                self._service.metrics.sent_bytes[self._kind].inc(len(self._unsent))
                self._unsent = b""
        await send({"type": "http.response.body"})


async def _send_body(send: Send, body: bytes) -> None:
    await send({"type": "http.response.body", "body": body, "more_body": True})
