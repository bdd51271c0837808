"""dataset.json: what a dataset holds and where. It is written last, and is the commit."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from shardwriter.errors import DatasetError
from shardwriter.storage.store import Store, is_outside

MANIFEST = "dataset.json"
REJECTED = "rejected.jsonl"
FORMAT = "speechshards"
VERSION = 1


class File(msgspec.Struct, frozen=True):
    """An adopted tar has an absolute path or a URL, and no checksum: its members' are in the index."""

    path: str
    size: int
    sha256: str | None

    def __post_init__(self) -> None:
        outside = is_outside(self.path) or ".." in self.path.split("/") or "\\" in self.path
        if outside and self.sha256 is not None:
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

    def same_codes(self, other: "CodecInfo") -> bool:
        """Wherever the weights lie, and however many codebooks are kept."""
        return msgspec.structs.replace(other, source=self.source, codebooks=self.codebooks) == self

    def describe(self) -> str:
        weights = f"weights {self.fingerprint[:12]}" if self.fingerprint else "unknown weights"
        return f"{self.name} ({weights}, {self.codebook_size} entries, {self.frame_rate:g} frames a second)"


class Column(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One member of the samples, and what made it. `samples` counts those that have it."""

    kind: str
    samples: int
    codec: CodecInfo | None = None
    phonemizer: str | None = None
    language: str | None = None
    vocabulary: list[str] | None = None
    feature: str | None = None
    frame_rate: float | None = None
    mean: float | None = None
    std: float | None = None

    def describe(self) -> str:
        details = (
            f"{self.samples:,} samples",
            self.codec and f"{self.codec.codebooks} codebooks of {self.codec.describe()}",
            self.vocabulary and f"{len(self.vocabulary)} symbols from {self.phonemizer or 'the corpus'}",
            self.language,
            self.feature and f"{self.feature} at {self.frame_rate:g} frames a second",
        )
        return ", ".join(detail for detail in details if isinstance(detail, str))


class AudioSettings(msgspec.Struct, frozen=True):
    format: str | None = None
    channel: int | None = None
    loudness: float | None = None
    trim_silence: bool = False


class PackSettings(msgspec.Struct, frozen=True):
    """What an append keeps to, unless it is told otherwise."""

    language: str = "en-us"
    audio: AudioSettings = AudioSettings()
    phonemizes: bool = True


class Shard(msgspec.Struct, frozen=True):
    samples: int
    files: dict[str, File]


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """Each change makes a new `generation`. `superseded` are files that only earlier ones use."""

    format: str = FORMAT
    version: int = VERSION
    generation: int = 0
    samples: int
    seconds: float
    speakers: int
    splits: dict[str, int]
    languages: dict[str, int]
    rejected: dict[str, int]
    settings: PackSettings
    columns: dict[str, Column]
    catalog: dict[str, list[File]]
    rejected_files: list[File]
    superseded: list[File] = []
    shards: list[Shard]

    def __post_init__(self) -> None:
        if not self.shards or sum(shard.samples for shard in self.shards) != self.samples:
            raise ValueError("the shards' sample counts don't add up to the total")
        if any({"main", "tokens", "index"} - shard.files.keys() for shard in self.shards):
            raise ValueError("a shard lacks one of its files")

    def own_files(self) -> Iterator[File]:
        """All but adopted tars."""
        groups = (
            self.rejected_files,
            self.superseded,
            *self.catalog.values(),
            *(s.files.values() for s in self.shards),
        )
        return (file for group in groups for file in group if file.sha256 is not None)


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
        raise DatasetError(f"{place} is damaged: {error}. Restore it, or pack again with --overwrite.") from error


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
