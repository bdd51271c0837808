"""Reading a step's members, from the cache where it has them, and checking each."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from shardwriter.errors import DatasetError
from shardwriter.format.stored import check_member
from shardwriter.storage.store import Range, Store, is_outside, is_remote
from stream.fetch.spans import Span, join_ranges
from stream.fetch.sparse_copy import mend
from stream.plan.arrays import Ints

_OPEN_TARS = 64


@dataclass(frozen=True)
class Wanted:
    """Members to read. `extents` has a row for each: its span's number, offset in the tar, size and crc32."""

    extents: Ints
    spans: Mapping[int, Span]
    ids: Sequence[str]
    columns: Sequence[str]


class _OpenFile:
    """Closed when its last user lets go, which may be another thread. `base` is where in its tar it starts."""

    def __init__(self, descriptor: int, base: int) -> None:
        self.descriptor, self.base = descriptor, base

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.descriptor)


class Reader:
    def __init__(self, stores: Sequence[Store], cache: Path | None) -> None:
        self._stores, self._cache = stores, cache
        self._local_tars: dict[tuple[int, str], _OpenFile] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self._stores, self._cache)

    def read(self, wanted: Wanted) -> list[bytes]:
        extents = wanted.extents.tolist()
        members = self._read_on_this_node(wanted.spans, extents)
        lacking = [n for n, data in enumerate(members) if not data or crc32(data) != extents[n][3]]
        # The store is asked twice, since bytes can also go bad on their way.
        for last in (False, True):
            found, lacking = zip(lacking, self._read_from_stores(wanted, lacking), strict=True), []
            for n, data in found:
                number, offset, size, checksum = extents[n]
                if not last and crc32(data) != checksum:
                    lacking.append(n)
                    continue
                span = wanted.spans[number]
                place = self._stores[span.source].describe(span.path)
                check_member(data, size, checksum, place, wanted.columns[n], wanted.ids[n])
                for path, base in self._cached_copies(span) if members[n] else ():
                    mend(path, offset - base, data)
                members[n] = data
        return members

    def _cached_copies(self, span: Span) -> list[tuple[str, int]]:
        """Files that may hold a span, each with the offset in the tar at which it starts."""
        if self._cache is None:
            return []
        return [(f"{self._cache}/{span.name}", span.offset), (f"{self._cache}/{span.kept_name}", 0)]

    def _read_on_this_node(self, spans: Mapping[int, Span], extents: list[list[int]]) -> list[bytes]:
        members = [b""] * len(extents)
        last, file = None, None
        for n, (number, offset, size, _) in enumerate(extents):
            if number != last:
                last, file = number, self._open(spans[number])
            # A try costs nothing, and this loop is a good part of a batch's time.
            try:  # noqa: SIM105
                members[n] = os.pread(file.descriptor, size, offset - file.base) if file else b""
            except OSError:
                pass
        return members

    def _open(self, span: Span) -> _OpenFile | None:
        key = span.source, span.path
        if file := self._local_tars.get(key):
            return file
        store = self._stores[span.source]
        remote = is_remote(span.path) or (store.remote and not is_outside(span.path))
        for path, base in self._cached_copies(span) if remote else [(store.locate(span.path), 0)]:
            try:
                file = _OpenFile(os.open(path, os.O_RDONLY), base)
            except OSError:
                continue
            # A cached file isn't kept open, since its room must be free once it is deleted.
            if not remote:
                if len(self._local_tars) >= _OPEN_TARS:
                    self._local_tars = {}
                self._local_tars[key] = file
            return file
        return None

    def _read_from_stores(self, wanted: Wanted, members: list[int]) -> list[bytes]:
        if not members:
            return []
        extents, spans = wanted.extents[members], wanted.spans
        owners, joined = join_ranges(extents[:, 0], extents[:, 1], extents[:, 2])
        sources = np.array([spans[number].source for number in joined[:, 0].tolist()])
        pieces: dict[int, bytes] = {}
        for source in np.unique(sources).tolist():
            own = np.flatnonzero(sources == source)
            ranges = [Range(spans[number].path, offset, size) for number, offset, size in joined[own].tolist()]
            try:
                pieces.update(zip(own.tolist(), self._stores[source].read_ranges(ranges), strict=True))
            except FileNotFoundError as error:
                raise self._missing(error.filename, wanted, members) from None
        starts = extents[:, 1] - joined[owners, 1]
        slices = zip(owners.tolist(), starts.tolist(), (starts + extents[:, 2]).tolist(), strict=True)
        return [pieces[owner][start:stop] for owner, start, stop in slices]

    def _missing(self, file: str, wanted: Wanted, members: list[int]) -> DatasetError:
        spans = ((wanted.ids[n], wanted.spans[wanted.extents[n, 0]]) for n in members)
        lost = next((id for id, span in spans if self._stores[span.source].describe(span.path) == file), None)
        return DatasetError(f"{file} is missing{f', and with it sample {lost!r}' if lost else ''}. Restore that file.")
