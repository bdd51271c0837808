"""Reading a step's members, from the cache where it has them, and checking each."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardwriter.errors import DatasetError
from shardwriter.format.stored import check_member
from shardwriter.storage.disk import read_extents
from shardwriter.storage.store import Range, Store, is_remote
from stream.fetch.kept import mend
from stream.fetch.spans import Span, join_ranges
from stream.plan.arrays import Ints


@dataclass(frozen=True)
class Wanted:
    """Members to read. `extents` has a row for each: its span's number, offset in the tar, size and crc32."""

    extents: Ints
    spans: Mapping[int, Span]
    ids: Sequence[str]
    columns: Sequence[str]


class Reader:
    def __init__(self, stores: Sequence[Store], cache: Path | None) -> None:
        self._stores, self._cache = stores, cache

    def read(self, wanted: Wanted) -> list[bytes]:
        extents = wanted.extents.tolist()
        members = self._read_on_this_node(wanted.spans, extents)
        lacking = [n for n, data in enumerate(members) if not data or zlib.crc32(data) != extents[n][3]]
        # The store is asked twice, since bytes can also go bad on their way.
        for last in (False, True):
            found, lacking = zip(lacking, self._read_from_stores(wanted, lacking), strict=True), []
            for n, data in found:
                number, offset, size, crc32 = extents[n]
                if not last and zlib.crc32(data) != crc32:
                    lacking.append(n)
                    continue
                span = wanted.spans[number]
                place = self._stores[span.source].describe(span.path)
                check_member(data, size, crc32, place, wanted.columns[n], wanted.ids[n])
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
        by_span: dict[int, list[int]] = {}
        for n, extent in enumerate(extents):
            by_span.setdefault(extent[0], []).append(n)
        for number, own in by_span.items():
            span = spans[number]
            url = self._stores[span.source].locate(span.path)
            for path, base in self._cached_copies(span) if is_remote(url) else [(url, 0)]:
                try:
                    found = read_extents(path, [(extents[n][1] - base, extents[n][2]) for n in own])
                except OSError:
                    continue
                for n, data in zip(own, found, strict=True):
                    members[n] = data
                break
        return members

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
