"""Downloads kept across epochs, whose spans differ: a sparse copy of each tar, whose holes say what is lacking."""

import os
from contextlib import suppress
from pathlib import Path

from shardwriter.format.spans import Span
from stream.fetch.spans import kept_name

# A multiple of file systems' blocks, so that no block is part data and part hole.
_PAGE = 32 * 1024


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
    descriptor = os.open(folder / kept_name(span), os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.pwrite(descriptor, data, offset)
    finally:
        os.close(descriptor)


def mend(path: str, offset: int, data: bytes) -> None:
    """Overwrite damaged bytes of a cached file. Filling a hole would take room that nobody has counted."""
    with suppress(OSError), open(path, "r+b", buffering=0) as file:
        if file.seek(offset, os.SEEK_HOLE) >= offset + len(data):
            os.pwrite(file.fileno(), data, offset)
