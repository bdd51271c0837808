"""The one reader of tar members: from files on this node or with joined requests, and each one checked."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from zlib_ng.zlib_ng import crc32

from shardwriter.errors import DatasetError
from shardwriter.format.spans import Ints, Span, join_ranges
from shardwriter.storage.store import Range, Store
from shardwriter.storage.urls import is_outside, is_remote

_OPEN_TARS = 64


@dataclass(frozen=True)
class Wanted:
    """Members to read. `extents` has a row for each: its span's number, offset in the tar, size and crc32."""

    extents: Ints
    spans: Mapping[int, Span]
    ids: Sequence[str]
    columns: Sequence[str]

    @classmethod
    def in_tars(
        cls, tars: Mapping[int, tuple[int, str]], extents: Ints, ids: Sequence[str], columns: Sequence[str]
    ) -> Self:
        """From `extents` that begin with a number in `tars`, which has each tar's source and path."""
        numbers, joined = join_ranges(*extents[:, :3].T)
        spans = {n: Span(*tars[tar], offset, size) for n, (tar, offset, size) in enumerate(joined.tolist())}
        return cls(np.column_stack([numbers, extents[:, 1:]]), spans, ids, columns)


class _OpenFile:
    """Closed when its last user lets go, which may be another thread. `base` is where in its tar it starts."""

    def __init__(self, descriptor: int, base: int) -> None:
        self.descriptor, self.base = descriptor, base

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.descriptor)


class MemberReader:
    """It keeps local tars open. A cache of remote ones plugs in by overriding `copies` and `mend`."""

    def __init__(self, stores: Sequence[Store]) -> None:
        self.stores = stores
        self._local_tars: dict[tuple[int, str], _OpenFile] = {}

    def copies(self, span: Span) -> list[tuple[str, int]]:
        """Local files that may hold a remote span, each with the offset in the tar at which it starts."""
        return []

    def mend(self, span: Span, offset: int, data: bytes) -> None:
        """Called with the sound bytes of a member that was damaged on this node."""

    def read(self, wanted: Wanted) -> list[bytes]:
        extents = wanted.extents.tolist()
        members = self._read_on_this_node(wanted.spans, extents)
        lacking = [n for n, data in enumerate(members) if not data or crc32(data) != extents[n][3]]
        # The store is asked twice, since bytes can also go bad on their way.
        for last in (False, True):
            found, lacking = zip(lacking, self._read_from_stores(wanted, lacking), strict=True), []
            for n, data in found:
                number, offset, size, checksum = extents[n]
                if len(data) == size and crc32(data) == checksum:
                    if members[n]:
                        self.mend(wanted.spans[number], offset, data)
                    members[n] = data
                elif last:
                    fault = "is cut short" if len(data) != size else "fails its checksum"
                    raise DatasetError(
                        f"{self._tar_of(wanted, n)}: the {wanted.columns[n]} member of sample {wanted.ids[n]!r} "
                        f"{fault}. Restore that file."
                    )
                else:
                    lacking.append(n)
        return members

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
        store = self.stores[span.source]
        remote = is_remote(span.path) or (store.remote and not is_outside(span.path))
        for path, base in self.copies(span) if remote else [(store.locate(span.path), 0)]:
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
                pieces.update(zip(own.tolist(), self.stores[source].read_ranges(ranges), strict=True))
            except FileNotFoundError as error:
                lost = (wanted.ids[n] for n in members if self._tar_of(wanted, n) == error.filename)
                raise missing_file(error.filename, next(lost, None)) from None
        starts = extents[:, 1] - joined[owners, 1]
        slices = zip(owners.tolist(), starts.tolist(), (starts + extents[:, 2]).tolist(), strict=True)
        return [pieces[owner][start:stop] for owner, start, stop in slices]

    def _tar_of(self, wanted: Wanted, member: int) -> str:
        span = wanted.spans[wanted.extents[member, 0]]
        return self.stores[span.source].describe(span.path)


def missing_file(file: str, id: str | None = None) -> DatasetError:
    lost = f", and with it sample {id!r}" if id else ""
    return DatasetError(f"{file} is missing{lost}. Restore that file, or pack again.")
