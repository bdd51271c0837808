"""Reading a step's members, from the cache where it has them, and checking each."""

import os
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardwriter.format.stored import check_member, read_stored_ranges
from shardwriter.storage.store import Range, Store, is_remote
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
        # What is absent or damaged here is asked of the store, whose answer is final.
        lacking = [n for n, data in enumerate(members) if not data or zlib.crc32(data) != extents[n][3]]
        if lacking:
            for n, data in zip(lacking, self._read_from_stores(wanted.spans, wanted.extents[lacking]), strict=True):
                number, _, size, crc32 = extents[n]
                span = wanted.spans[number]
                place = self._stores[span.source].describe(span.path)
                check_member(data, size, crc32, place, wanted.columns[n], wanted.ids[n])
                members[n] = data
        return members

    def _read_on_this_node(self, spans: Mapping[int, Span], extents: list[list[int]]) -> list[bytes]:
        members = [b""] * len(extents)
        by_span: dict[int, list[int]] = {}
        for n, extent in enumerate(extents):
            by_span.setdefault(extent[0], []).append(n)
        for number, own in by_span.items():
            span = spans[number]
            url = self._stores[span.source].locate(span.path)
            if is_remote(url) and self._cache is None:
                continue
            path, base = (f"{self._cache}/{span.name}", span.offset) if is_remote(url) else (url, 0)
            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    for n in own:
                        members[n] = os.pread(descriptor, extents[n][2], extents[n][1] - base)
                finally:
                    os.close(descriptor)
        return members

    def _read_from_stores(self, spans: Mapping[int, Span], extents: Ints) -> list[bytes]:
        owners, joined = join_ranges(extents[:, 0], extents[:, 1], extents[:, 2])
        sources = np.array([spans[number].source for number in joined[:, 0].tolist()])
        pieces: dict[int, bytes] = {}
        for source in np.unique(sources).tolist():
            own = np.flatnonzero(sources == source)
            ranges = [Range(spans[number].path, offset, size) for number, offset, size in joined[own].tolist()]
            pieces.update(zip(own.tolist(), read_stored_ranges(self._stores[source], ranges), strict=True))
        starts = extents[:, 1] - joined[owners, 1]
        slices = zip(owners.tolist(), starts.tolist(), (starts + extents[:, 2]).tolist(), strict=True)
        return [pieces[owner][start:stop] for owner, start, stop in slices]
