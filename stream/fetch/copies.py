"""The cache's files. A download lies in a file of its own while it is in use, unless it is kept across epochs.

Their spans differ, so what is kept goes into a sparse copy of its tar, whose holes say what is lacking.
"""

import hashlib
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from shardwriter.format.spans import Span

# A multiple of file systems' blocks, so that no block is part data and part hole.
_PAGE = 32 * 1024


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
