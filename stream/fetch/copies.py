"""The cache's files, and reading through them. A window's downloads share a file while it is in use.

Spans differ between epochs, so those that are kept go into a sparse copy of their tar. Its holes are what it lacks.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from shardwriter.format.reader import MemberReader
from shardwriter.format.spans import Span
from shardwriter.storage.store import Store

# A multiple of file systems' blocks, so that no block is part data and part hole.
_PAGE = 32 * 1024


class Reader(MemberReader):
    def __init__(self, stores: Sequence[Store], cache: Path | None, keeps: bool) -> None:
        super().__init__(stores)
        self._cache, self._keeps, self._prefix = cache, keeps, f"{cache}/"

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.stores, self._cache, self._keeps)

    def copy(self, span: Span) -> tuple[str, int] | None:
        if not (self._cache and span.cached):
            return None
        name, base = (kept_name(span), 0) if self._keeps and not lacking(self._cache, span)[1] else span.cached
        return self._prefix + name, base

    def mend(self, span: Span, offset: int, data: bytes) -> None:
        """Only where there is no hole, since filling one would take room that nobody has counted."""
        if copy := self.copy(span):
            path, base = copy
            with suppress(OSError), open(path, "r+b", buffering=0) as file:
                if file.seek(offset - base, os.SEEK_HOLE) >= offset - base + len(data):
                    os.pwrite(file.fileno(), data, offset - base)


class WindowFile:
    """Where a window's spans go: one after another, so that a batch opens one file however many blocks it draws on.

    It follows from the spans alone, so every worker of a DataLoader finds what the first has downloaded.
    """

    def __init__(self, spans: Sequence[Span]) -> None:
        self.name = _hashed(spans)
        starts = accumulate((span.size for span in spans), initial=0)
        self.cached = {
            span: span._replace(cached=(self.name, span.offset - start))
            for span, start in zip(spans, starts, strict=False)
        }


def kept_name(span: Span) -> str:
    return f"{_tar_name(span.source, span.path)}.kept"


def kept_bytes(folder: Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in folder.glob("*.kept"))


def lacking(folder: Path, span: Span) -> tuple[int, int]:
    """The offset and size of the pages to fetch, from the span's first hole on."""
    start, end = span.offset, span.offset + span.size
    with suppress(OSError), open(folder / kept_name(span), "rb", buffering=0) as file:
        start = file.seek(start, os.SEEK_HOLE)
    if start >= end:
        return end, 0
    start -= start % _PAGE
    return start, end + -end % _PAGE - start


def write(path: Path, offset: int, data: bytes) -> None:
    """Into a file that exists."""
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


@lru_cache(4096)
def _tar_name(source: int, path: str) -> str:
    return _hashed((source, path))


def _hashed(value: object) -> str:
    """A manifest's path is a stranger's text, so no name has it."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
