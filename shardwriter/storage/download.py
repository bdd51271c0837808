"""Reads over HTTP that go on from the byte where they broke."""

import asyncio
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from shardwriter.storage.abandon import stop_if_abandoned
from shardwriter.storage.failures import answer_of, storage_errors
from shardwriter.storage.remote import CONCURRENT_REQUESTS, ByteRange, Remote
from shardwriter.storage.urls import origin

_CHUNK = 1 << 20
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")
_log = logging.getLogger("speechshards")


@dataclass
class Answer:
    """A response whose body is still to be read. `version` changes when the file does."""

    content_range: str | None
    length: int | None
    version: str | None
    read: Callable[[int], Awaitable[bytes]]
    close: Callable[[], object]

    def extent(self) -> tuple[int, int | None, int | None]:
        """Where in the file the body starts and stops, and the file's size, as far as they are known."""
        if found := _CONTENT_RANGE.fullmatch(self.content_range or ""):
            return int(found[1]), int(found[2]) + 1, None if found[3] == "*" else int(found[3])
        return 0, self.length, self.length


@dataclass
class _Progress:
    reached: int
    version: str | None = None
    chunks: list[bytes] = field(default_factory=list)


class Downloading(Remote, ABC):
    _ignores_ranges = False

    @abstractmethod
    async def get(self, url: str, byte_range: str | None) -> Answer:
        """One request, with no retry. The library must time out when nothing arrives for `stall_seconds`."""

    def read(self, parts: Sequence[ByteRange]) -> list[bytes]:
        stop_if_abandoned()
        return self.wait(self._read_all(parts))

    def version(self, url: str) -> str:
        return " ".join(map(str, self.glance(url)))

    def glance(self, url: str) -> tuple[int | None, str | None]:
        """A file's size and version, as far as they are told. By a GET, since a signed URL is for one method only."""

        async def ask() -> tuple[int | None, str | None]:
            with closing(await self.get(url, "bytes=0-0")) as answer:
                return answer.extent()[2], answer.version

        try:
            return self.wait(self.patience.call_async(ask, url))
        except Exception as error:
            if answer_of(error)[0] != 416:
                raise
            return 0, None

    async def _read_all(self, parts: Sequence[ByteRange]) -> list[bytes]:
        results, waiting = [b""] * len(parts), enumerate(parts)

        async def work() -> None:
            for place, part in waiting:
                with storage_errors("read", part.url):
                    results[place] = await self._download(part) if part.size != 0 else b""

        workers = [asyncio.ensure_future(work()) for _ in range(min(len(parts), CONCURRENT_REQUESTS))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return results

    async def _download(self, part: ByteRange) -> bytes:
        progress, furthest, failures = _Progress(part.offset), part.offset, 0
        while True:
            try:
                if await self._continue(part, progress):
                    return b"".join(progress.chunks)
            except Exception as error:  # noqa: BLE001 - `pause` raises it
                if answer_of(error)[0] == 416:  # The range starts at or past the file's end.
                    return b"".join(progress.chunks)
                failures = 1 if progress.reached > furthest else failures + 1
                furthest = max(furthest, progress.reached)
                await asyncio.sleep(self.patience.pause(error, failures, part.url))

    async def _continue(self, part: ByteRange, progress: _Progress) -> bool:
        """Read on, and say whether the part is whole. A server may send less than it was asked for."""
        end = None if part.size is None else part.offset + part.size
        before = progress.reached
        byte_range = f"bytes={before}-{'' if end is None else end - 1}" if before or end is not None else None
        with closing(await self.get(part.url, byte_range)) as answer:
            self.patience.answered = True
            if progress.chunks and answer.version != progress.version:
                progress.reached, progress.chunks = part.offset, []
                raise ConnectionError("the file changed while it was read")
            progress.version = answer.version
            at, stop, total = answer.extent()
            if at > before:
                raise ValueError(f"the server sent {answer.content_range} when asked for {byte_range}")
            if at < before and not self._ignores_ranges:
                self._ignores_ranges = True
                _log.warning("%s ignores Range, so each read starts from the top of its file.", origin(part.url))
            while (end is None or at < end) and (chunk := await answer.read(_CHUNK)):
                if kept := chunk[max(progress.reached - at, 0) : None if end is None else end - at]:
                    progress.chunks.append(kept)
                    progress.reached += len(kept)
                at += len(chunk)
            if progress.reached == end:
                return True
            if stop is not None and at < stop:
                raise EOFError("the connection closed in mid-body")
            if total is None or at >= total:
                return True
            if progress.reached == before:
                raise EOFError("the server sent none of the range")
            return False
