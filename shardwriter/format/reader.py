"""The one reader of tar members: from files on this node or with joined requests, and each one checked."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Self, overload

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from shardwriter.errors import DatasetError
from shardwriter.format.spans import Ints, Span, join_ranges, spans_in_tars
from shardwriter.storage.store import Range, Store
from shardwriter.storage.urls import is_remote

NO_SPAN = -1
_OPEN_TARS = 128


class Wanted(NamedTuple):
    """Members to read. `extents` has a row for each: its place in `spans`, its offset, its size and its crc32.

    Where no member is wanted, the row is NO_SPAN and then zeros.
    """

    extents: Ints
    spans: Sequence[Span]
    ids: Sequence[str | None]
    columns: Sequence[str]

    @classmethod
    def in_tars(
        cls, tars: Mapping[int, tuple[int, str]], extents: Ints, ids: Sequence[str], columns: Sequence[str]
    ) -> Self:
        """From `extents` that begin with a number in `tars`, which has each tar's source and path."""
        numbers, spans = spans_in_tars(tars, extents)
        return cls(np.column_stack([numbers, extents[:, 1:]]), spans, ids, columns)


class Members(Sequence[bytes | None]):
    """Checked members in one `buffer`. `bounds` has each one's start and stop, which are -1 where there is none."""

    def __init__(self, buffer: NDArray[np.uint8], bounds: Ints) -> None:
        self.buffer, self.bounds = buffer, bounds

    @property
    def are_all_absent(self) -> bool:
        return self.bounds.tobytes() == b"\xff" * self.bounds.nbytes  # numpy's `all` is slow to start.

    def __len__(self) -> int:
        return len(self.bounds)

    @overload
    def __getitem__(self, place: int) -> bytes | None: ...
    @overload
    def __getitem__(self, place: slice) -> list[bytes | None]: ...
    def __getitem__(self, place: int | slice) -> bytes | list[bytes | None] | None:
        if isinstance(place, slice):
            return list(Members(self.buffer, self.bounds[place]))
        return self._between(*self.bounds[place].tolist())

    def __iter__(self) -> Iterator[bytes | None]:
        data = self.buffer.data
        return (None if start < 0 else data[start:stop].tobytes() for start, stop in self.bounds.tolist())

    def _between(self, start: int, stop: int) -> bytes | None:
        return None if start < 0 else self.buffer[start:stop].tobytes()


class _OpenFile:
    """Closed when its last user lets go, which may be another thread. Its descriptor is -1 if it can't be opened."""

    def __init__(self, path: str | None) -> None:
        self.descriptor = -1
        with suppress(OSError):
            self.descriptor = -1 if path is None else os.open(path, os.O_RDONLY)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self.descriptor >= 0:
            close(self.descriptor)


_NO_FILE = _OpenFile(None), 0


class MemberReader:
    """It keeps local tars open. A cache of remote ones plugs in by overriding `copy` and `mend`."""

    def __init__(self, stores: Sequence[Store]) -> None:
        self.stores = stores
        self._local_tars: dict[tuple[int, str], tuple[_OpenFile, int]] = {}

    def copy(self, span: Span) -> tuple[str, int] | None:
        """A local file that may hold a `cached` span, and the offset in the tar at which it starts."""
        return None

    def mend(self, span: Span, offset: int, data: bytes) -> None:
        """Called with the sound bytes of a member that was damaged on this node."""

    def read(self, wanted: Wanted) -> Members:
        from shardwriter.format import gather  # Only now, since numba is slow to import.

        extents, spans = wanted.extents, wanted.spans
        bounds = np.empty((len(extents), 2), np.int64)
        members = Members(np.empty(gather.lay_out(extents, bounds), np.uint8), bounds)
        failures, opened = 0, []
        for first in range(0, len(spans) or 1, _OPEN_TARS):
            # A cached file isn't kept open, since its room must be free once it is deleted.
            copies: dict[str, _OpenFile] = {}
            files = [self._open(span, copies) for span in spans[first : first + _OPEN_TARS]]
            numbers = [number for file, base in files for number in (file.descriptor, base)]
            failures += gather.gather(extents, bounds, first, np.array(numbers, np.int64), members.buffer)
            opened += [descriptor >= 0 for descriptor in numbers[::2]]
            del files, copies
        if failures or not gather.are_sound(extents, bounds, members.buffer):
            self._complete(wanted, members, opened)
        return members

    def _complete(self, wanted: Wanted, members: Members, opened: list[bool]) -> None:
        """Asks the stores for the members that were absent or damaged on this node."""
        extents, buffer = wanted.extents.tolist(), members.buffer.data
        places = [buffer[start:stop] for start, stop in members.bounds.tolist()]
        lacking = [
            n
            for n, (span, _, _, checksum) in enumerate(extents)
            if span != NO_SPAN and not (opened[span] and crc32(places[n]) == checksum)
        ]
        # The store is asked twice, since bytes can also go bad on their way.
        for last in (False, True):
            found, lacking = zip(lacking, self._read_from_stores(wanted, lacking), strict=True), []
            for n, data in found:
                span, offset, size, checksum = extents[n]
                if len(data) == size and crc32(data) == checksum:
                    if opened[span]:
                        self.mend(wanted.spans[span], offset, data)
                    places[n][:] = data
                elif last:
                    fault = "is cut short" if len(data) != size else "fails its checksum"
                    raise DatasetError(
                        f"{self._tar_of(wanted, n)}: the {wanted.columns[n]} member of sample {wanted.ids[n]!r} "
                        f"{fault}. Restore that file."
                    )
                else:
                    lacking.append(n)

    def _open(self, span: Span, copies: dict[str, _OpenFile]) -> tuple[_OpenFile, int]:
        """The file on this node that has a span, and where in the tar it starts."""
        if span.cached and (copy := self.copy(span)):
            path, base = copy
            return copies.get(path) or copies.setdefault(path, _OpenFile(path)), base
        key = span.source, span.path
        if found := self._local_tars.get(key):
            return found
        path = self.stores[span.source].locate(span.path)
        if is_remote(path) or (file := _OpenFile(path)).descriptor < 0:
            return _NO_FILE
        if len(self._local_tars) >= _OPEN_TARS:
            self._local_tars = {}
        self._local_tars[key] = file, 0
        return file, 0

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
        span = wanted.spans[int(wanted.extents[member, 0])]
        return self.stores[span.source].describe(span.path)


def missing_file(file: str, id: str | None = None) -> DatasetError:
    lost = f", and with it sample {id!r}" if id else ""
    return DatasetError(f"{file} is missing{lost}. Restore that file, or pack again.")
