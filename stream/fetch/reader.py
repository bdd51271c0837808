"""Reading a step's members through the rank's cache."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardwriter.format.reader import MemberReader
from shardwriter.format.spans import Span
from shardwriter.storage.store import Store
from stream.fetch.copies import kept_name, own_name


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
