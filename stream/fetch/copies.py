"""The cache's files, and reading through them. A download has a file of its own while it is in use.

Spans differ between epochs, so those that are kept go into a sparse copy of their tar. Its holes are what it lacks.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from shardwriter.format.reader import MemberReader
from shardwriter.format.spans import Span
from shardwriter.storage.store import Store

# A multiple of file systems' blocks, so that no block is part data and part hole.
_PAGE = 32 * 1024


class Reader(MemberReader):
    def __init__(self, stores: Sequence[Store], cache: Path | None) -> None:
        super().__init__(stores)
        self._cache = cache

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.stores, self._cache)

    def copies(self, span: Span) -> list[tuple[str, int]]:
        cache = self._cache
        return [(f"{cache}/{own_name(span)}", span.offset), (f"{cache}/{kept_name(span)}", 0)] if cache else []

    def mend(self, span: Span, offset: int, data: bytes) -> None:
        """Only where there is no hole, since filling one would take room that nobody has counted."""
        for path, base in self.copies(span):
            with suppress(OSError), open(path, "r+b", buffering=0) as file:
                if file.seek(offset - base, os.SEEK_HOLE) >= offset - base + len(data):
                    os.pwrite(file.fileno(), data, offset - base)


def own_name(span: Span) -> str:
    return f"{_tar_name(span.source, span.path)}-{span.offset}-{span.size}"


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


def keep(folder: Path, span: Span, offset: int, data: bytes) -> None:
    with open(os.open(folder / kept_name(span), os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as file:
        os.pwrite(file.fileno(), data, offset)


@lru_cache(4096)
def _tar_name(source: int, path: str) -> str:
    """A manifest's path is a stranger's text, so it is hashed."""
    return hashlib.sha256(repr((source, path)).encode()).hexdigest()[:32]
