"""A dataset's catalog as numpy arrays. For a large dataset, one process of a node builds each and all map it."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from filelock import FileLock
from numpy.typing import NDArray

from shardwriter.errors import StorageError
from shardwriter.format.catalog import read_catalog
from shardwriter.format.manifest import CodecInfo, Manifest
from shardwriter.format.members import CODES, PHONEMES
from shardwriter.format.where import Fields
from shardwriter.storage.store import Store
from shardwriter.storage.urls import Url
from stream.fetch.cache import cache_root
from stream.plan.arrays import Floats, Ints, slices

Arrays = dict[str, NDArray[Any]]

SHARED_FROM_SAMPLES = 500_000
# Part of each stored array's name. Raise it when the meaning of one changes.
_VERSION = 2
# Lists the rows whose members were damaged. Arrays that have it aren't stored, so that a restored file counts.
UNREAD = "unread rows"


def digest(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]


class Table:
    """Arrays are stored in the narrowest type that holds them, and are widened as rows are taken."""

    def __init__(self, store: Store, manifest: Manifest, cache_dir: Url | None, columns: Mapping[str, str]) -> None:
        """`columns` names the recipe's column of each kind, where that isn't the kind's own name."""
        self.store, self.manifest, self._cache_dir = store, manifest, cache_dir
        self.codes_column, self.phonemes_column = columns.get(CODES, CODES), columns.get(PHONEMES, PHONEMES)
        codes = manifest.columns.get(self.codes_column)
        self.codec: CodecInfo | None = codes.codec if codes else None
        self.fields = Fields(store, manifest, self.codes_column, self.phonemes_column)
        self._derived: dict[str, Arrays] = {}

    def __len__(self) -> int:
        return self.manifest.samples

    def has(self, field: str) -> bool:
        return field in self.manifest.catalog

    def pieces(self, field: str) -> Iterator[pa.Array]:
        yield from read_catalog(self.store, self.manifest, field)

    def derive(self, key: str, build: Callable[[], Arrays]) -> Arrays:
        """Build arrays once. `key` must name everything that they depend on, other than the dataset."""
        if key not in self._derived:
            self._derived[key] = build() if len(self) < SHARED_FROM_SAMPLES else self._shared(key, build)
        return self._derived[key]

    def joined(self, key: str, parts: Iterable[NDArray[Any]]) -> NDArray[Any]:
        """`derive` for one array, from a generator of its parts."""
        return self.derive(key, lambda: {"values": np.concatenate(list(parts))})["values"]

    def counts(self, field: str, rows: Ints) -> Ints:
        """A field of whole numbers that aren't negative, with 0 for null."""
        if not self.has(field):
            return np.zeros(len(rows), np.int64)
        parts = (narrow(piece.fill_null(0).to_numpy()) for piece in self.pieces(field))
        return self.joined(field, parts)[rows].astype(np.int64)

    def numbers(self, field: str) -> Floats:
        """A whole field, with NaN for null."""
        if not self.has(field):
            return np.broadcast_to(np.nan, len(self))
        parts = (piece.cast(pa.float64(), safe=False).fill_null(np.nan).to_numpy() for piece in self.pieces(field))
        return self.joined(f"{field} as floats", parts)

    def labels(self, field: str, rows: Ints) -> Ints:
        """A field of names, each numbered from 1 by its first appearance, with 0 for null."""
        if not self.has(field):
            return np.zeros(len(rows), np.int64)

        def parts() -> Iterator[NDArray[Any]]:
            numbers: dict[str | None, int] = {None: 0}
            for piece in self.pieces(field):
                coded = piece.dictionary_encode(null_encoding="encode")
                known = [numbers.setdefault(name, len(numbers)) for name in coded.dictionary.to_pylist()]
                yield narrow(np.array(known))[coded.indices.to_numpy()]

        return self.joined(f"{field} as labels", parts())[rows].astype(np.int64)

    def frames(self, rows: Ints) -> Ints:
        return self.counts(f"{self.codes_column}.length", rows)

    def phoneme_counts(self, rows: Ints) -> Ints:
        return self.counts(f"{self.phonemes_column}.length", rows)

    def seconds(self, rows: Ints) -> Floats:
        """Of the audio, or of the codes where there is none."""
        rates = self.counts("sample_rate", rows)
        seconds: Floats = self.counts("num_samples", rows) / np.maximum(rates, 1)
        if self.codec and not rates.all():
            return np.where(rates > 0, seconds, self.frames(rows) / self.codec.frame_rate)
        return seconds

    def microseconds(self, rows: Ints) -> int:
        """Of these rows together. Whole numbers add up alike on every machine."""
        return int(np.ceil(self.seconds(rows) * 1e6).astype(np.int64).sum())

    @property
    def run_starts(self) -> Ints:
        """The first row of each run, and then the number of rows."""

        def build() -> Arrays:
            flags = [piece.to_numpy(zero_copy_only=False) for piece in self.pieces("run_start")]
            return {"values": np.flatnonzero(np.concatenate([*flags, [True]]))}

        return self.derive("run starts", build)["values"]

    def row_pieces(self) -> Iterator[Ints]:
        return (np.arange(piece.start, piece.stop) for piece in slices(len(self)))

    @cached_property
    def fingerprint(self) -> str:
        """Follows the catalog, and the samples' members too, whose checksums are in the indexes."""
        return digest(self.manifest.catalog, [shard.files["index"].sha256 for shard in self.manifest.shards])

    @property
    def cache_root(self) -> Path:
        return cache_root(self._cache_dir)

    def _shared(self, key: str, build: Callable[[], Arrays]) -> Arrays:
        dataset = digest(_VERSION, self.fingerprint, self.codec, self.codes_column, self.phonemes_column)
        folder = self.cache_root / "tables" / dataset / digest(key)
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not (folder / "names").exists():
                    shutil.rmtree(folder, ignore_errors=True)
                    folder.mkdir()
                    if UNREAD in (arrays := build()):
                        return arrays
                    for number, values in enumerate(arrays.values()):
                        np.save(folder / f"{number}.npy", values)
                    # Last, and in one move, so that a killed builder leaves nothing that looks whole.
                    (folder / "partial").write_bytes(msgspec.json.encode(list(arrays)))
                    (folder / "partial").replace(folder / "names")
                names = msgspec.json.decode((folder / "names").read_bytes())
                return {name: np.asarray(np.load(folder / f"{n}.npy", mmap_mode="r")) for n, name in enumerate(names)}
        except (OSError, EOFError) as error:
            raise StorageError(
                f"Can't keep the planning table in {folder.parent}: {error}. Delete that folder and free its disk, "
                "or set cache_dir=."
            ) from error


def narrow(values: NDArray[Any]) -> NDArray[Any]:
    largest = int(values.max(initial=0))
    return values.astype(np.min_scalar_type(largest) if largest < 2**32 else np.int64)
