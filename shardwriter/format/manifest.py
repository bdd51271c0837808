"""dataset.json: what a dataset holds and where. It is written last, and is the commit."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from shardwriter.errors import DatasetError
from shardwriter.storage.store import Store

MANIFEST = "dataset.json"
REJECTED = "rejected.jsonl"
FORMAT = "speechshards"
VERSION = 1


class File(msgspec.Struct, frozen=True):
    path: str
    size: int
    sha256: str

    def __post_init__(self) -> None:
        if self.path.startswith("/") or ".." in self.path.split("/") or "\\" in self.path:
            raise ValueError(f"the path {self.path!r} leaves the dataset's folder")


class CodecInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What made a column of codes. `source` and `fingerprint` are None for codes that came ready-made."""

    name: str
    source: str | None = None
    fingerprint: str | None = None
    sample_rate: int | None = None
    hop_length: int | None = None
    frame_rate: float
    codebooks: int
    codebook_size: int


class Column(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One member of every sample. `tar` and `index` say which of a shard's files hold it and its ranges."""

    kind: str
    tar: str
    index: str
    samples: int
    codec: CodecInfo | None = None
    phonemizer: str | None = None
    vocabulary: list[str] | None = None


class Shard(msgspec.Struct, frozen=True):
    samples: int
    files: dict[str, File]


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    samples: int
    seconds: float
    speakers: int
    splits: dict[str, int]
    languages: dict[str, int]
    rejected: dict[str, int]
    columns: dict[str, Column]
    catalog: dict[str, list[File]]
    rejected_file: File
    shards: list[Shard]

    def __post_init__(self) -> None:
        if sum(shard.samples for shard in self.shards) != self.samples:
            raise ValueError("the shards' sample counts don't add up to the total")
        needed = {role for column in self.columns.values() for role in (column.tar, column.index)}
        if any(needed - shard.files.keys() for shard in self.shards):
            raise ValueError("a column names a file that a shard lacks")

    def files(self) -> Iterator[File]:
        yield self.rejected_file
        for parts in self.catalog.values():
            yield from parts
        for shard in self.shards:
            yield from shard.files.values()


class _Heading(msgspec.Struct):
    format: str
    version: int


def read_manifest(store: Store) -> Manifest:
    place = store.describe(MANIFEST)
    try:
        data = store.read(MANIFEST)
    except FileNotFoundError:
        raise DatasetError(
            f"No dataset at {store}: {MANIFEST} is missing. Check the URL, or make one with `shardwriter pack`."
        ) from None
    try:
        heading = msgspec.json.decode(data, type=_Heading)
        if heading.format != FORMAT:
            raise DatasetError(f"{place} is of the format {heading.format!r}, not {FORMAT!r}. Check the URL.")
        if heading.version > VERSION:
            raise DatasetError(
                f"{place} has format version {heading.version}, and this release reads up to {VERSION}. "
                "Upgrade speechshards."
            )
        return msgspec.json.decode(data, type=Manifest)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise DatasetError(f"{place} is damaged: {error}. Restore it, or pack the corpus again.") from error


def write_manifest(store: Store, manifest: Manifest) -> None:
    store.write(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n")


def read_file(store: Store, file: File) -> bytes:
    """The whole of a file that the manifest names, checked against it."""
    try:
        data = store.read(file.path)
    except FileNotFoundError:
        raise DatasetError(f"{store.describe(file.path)} is missing. Restore it, or pack again.") from None
    if hashlib.sha256(data).hexdigest() != file.sha256:
        raise DatasetError(f"{store.describe(file.path)} fails its checksum. Restore it, or pack again.")
    return data


def publish_file(store: Store, local: Path, path: str) -> File:
    """Move a finished local file into the dataset, and describe it for the manifest."""
    with local.open("rb") as stream:
        file = File(path, local.stat().st_size, hashlib.file_digest(stream, "sha256").hexdigest())
    store.move_in(local, path)
    return file
