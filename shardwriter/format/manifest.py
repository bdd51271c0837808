"""dataset.json: what a dataset holds and where. It is written last, and is the commit."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from shardwriter.common.limits import MAX_JSON_DEPTH, MAX_MANIFEST_BYTES, nests_too_deep
from shardwriter.errors import DatasetError, UsageError, require_integer
from shardwriter.format.members import CODES, VECTOR
from shardwriter.storage.store import Store
from shardwriter.storage.urls import redact

MANIFEST = "dataset.json"
REJECTED = "rejected.jsonl"
FORMAT = "speechshards"
VERSION = 2
DEFAULT_LANGUAGE = "en-us"

_ENDING = b',\n "checksum": "%s"\n}\n'
_ENDING_SIZE = len(_ENDING % bytes(64))
_INSIDE = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9_.-]*(/[A-Za-z0-9_-][A-Za-z0-9_.-]*)*")
# fsspec reads "::" as a chain of protocols, some of which write to local disk.
_ADOPTABLE = re.compile(r"(?!.*::.*://)(/|[a-z][a-z0-9+]*://)[^\0]*\.(tar(\.(gz|bz2|xz))?|tgz)", re.I | re.S)
_REWRITTEN_INDEX = re.compile(r"index/[0-9]+-")
_MOST_SAMPLES = 1 << 48


def is_adoptable(path: str) -> bool:
    """Whether a manifest may name this file outside its folder: only a tar, by its absolute path or URL."""
    return bool(_ADOPTABLE.fullmatch(path))


class File(msgspec.Struct, frozen=True):
    """An adopted tar has an absolute path or a URL, and no checksum: its members' are in the index."""

    path: str
    size: int
    sha256: str | None

    def __post_init__(self) -> None:
        if not (is_adoptable(self.path) if self.sha256 is None else _INSIDE.fullmatch(self.path)):
            raise ValueError(f"the path {self.path[:200]!r} is not a plain name within the dataset's folder")
        if not 0 <= self.size < 1 << 62:
            raise ValueError(f"the size of {self.path!r} is impossible")


class CodecInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What made a column of codes. `source` and `fingerprint` are None for codes that came ready-made.

    `precision` is unset for float32. `needs_all_codebooks` is unset if the first few mean something alone.
    """

    name: str
    source: str | None = None
    fingerprint: str | None = None
    sample_rate: int | None = None
    hop_length: int | None = None
    frame_rate: float
    codebooks: int
    codebook_size: int
    precision: Literal["tf32", "bfloat16"] | msgspec.UnsetType = msgspec.UNSET
    needs_all_codebooks: bool | msgspec.UnsetType = msgspec.UNSET

    def __post_init__(self) -> None:
        sizes = (self.frame_rate, self.codebook_size, self.sample_rate, self.hop_length)
        if not all(size is None or 0 < size < 1 << 32 for size in sizes) or not 0 <= self.codebooks < 1 << 16:
            raise ValueError("a codec's rates and sizes must be above 0, and of a real codec's scale")

    def frames(self, num_samples: int) -> int:
        """What the encoder makes of so many samples at its own rate."""
        return int(-(-num_samples // (self.hop_length or (self.sample_rate or 0) / self.frame_rate)))

    def with_codebooks(self, codebooks: int) -> "CodecInfo":
        """Only the first so many."""
        require_integer("codebooks", codebooks, 1)
        if codebooks > self.codebooks:
            raise UsageError(f"{self.name} has {self.codebooks} codebooks, not {codebooks}. Ask for fewer.")
        if codebooks < self.codebooks and self.needs_all_codebooks:
            raise UsageError(
                f"The first {codebooks} codebooks of {self.name} mean nothing without the others. "
                f"Keep all {self.codebooks}."
            )
        return msgspec.structs.replace(self, codebooks=codebooks)

    def same_codes(self, other: "CodecInfo") -> bool:
        """Whether codes mean the same, wherever the weights lie, at any precision and with any number of codebooks."""
        alike = msgspec.structs.replace(other, source=self.source, codebooks=self.codebooks, precision=self.precision)
        return alike == self

    def describe(self) -> str:
        weights = f"weights {self.fingerprint[:12]}" if self.fingerprint else "unknown weights"
        weights += f" in {self.precision}" if self.precision else ""
        return f"{self.name} ({weights}, {self.codebook_size} entries, {self.frame_rate:g} frames a second)"


class Column(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One member of the samples, and what made it. `samples` counts those that have it.

    Where the `vocabulary` began as a fixed table, `used` lists the symbols that some sample has.
    `settings` and `statistics` are those of a kind from outside the package, and `needs` the columns that it reads.
    """

    kind: str
    samples: int
    codec: CodecInfo | None = None
    phonemizer: str | None = None
    language: str | None = None
    vocabulary: list[str] | None = None
    used: list[str] | None = None
    feature: str | None = None
    frame_rate: float | None = None
    mean: float | None = None
    std: float | None = None
    settings: dict[str, Any] | None = None
    statistics: dict[str, Any] | None = None
    needs: list[str] | None = None

    def replace(self, **changes: Any) -> "Column":
        return msgspec.structs.replace(self, **changes)

    @property
    def symbols(self) -> list[str]:
        """Those that its samples have."""
        return (self.vocabulary or []) if self.used is None else self.used

    def describe(self) -> str:
        details = (
            f"{self.samples:,} samples",
            self.codec and f"{self.codec.codebooks} codebooks of {self.codec.describe()}",
            self.symbols and f"{len(self.symbols)} symbols from {self.phonemizer or 'the corpus'}",
            self.language,
            self.feature and f"{self.feature} at {self.frame_rate:g} frames a second",
            *(f"{name} {value}" for facts in (self.settings, self.statistics) for name, value in (facts or {}).items()),
        )
        return ", ".join(detail for detail in details if isinstance(detail, str))


class AudioSettings(msgspec.Struct, frozen=True):
    format: str | None = None
    channel: int | None = None
    loudness: float | None = None
    trim_silence: bool = False


class PackSettings(msgspec.Struct, frozen=True):
    """What an append keeps to, unless it is told otherwise."""

    language: str = DEFAULT_LANGUAGE
    audio: AudioSettings = AudioSettings()
    phonemizes: bool = True
    names_language: bool = False
    style: str | None = None  # The built-in phonemizer, while no column tells it.
    segment_seconds: tuple[float, float] | None = None

    @property
    def assumes_english(self) -> bool:
        """Whether `language` is English only because nobody named one."""
        return self.language == DEFAULT_LANGUAGE and not self.names_language

    @property
    def assumed_language(self) -> str | None:
        """What the samples that were given no language are stored with, if that is only a guess."""
        return self.language if self.assumes_english else None


class Shard(msgspec.Struct, frozen=True):
    samples: int
    files: dict[str, File]


class Generation(msgspec.Struct, frozen=True):
    """An earlier state of a dataset: as it was `before` that job. `file` is its manifest."""

    number: int
    samples: int
    before: str
    file: File


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """Each change makes a new `generation`. `superseded` are files that only the earlier `generations` use.

    `removed_files` list what was removed, so that no append brings it back.
    """

    format: str = FORMAT
    version: int = 1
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
    removed_files: list[File] = []
    superseded: list[File] = []
    generations: list[Generation] = []
    shards: list[Shard]

    def __post_init__(self) -> None:
        if not self.shards or sum(shard.samples for shard in self.shards) != self.samples:
            raise ValueError("the shards' sample counts don't add up to the total")
        if not all(0 < shard.samples < _MOST_SAMPLES for shard in self.shards) or self.generation < 0:
            raise ValueError("a shard's sample count or the generation is impossible")
        for shard in self.shards:
            added = [role.partition("/")[2] for role in shard.files if "/" in role]
            needed = {"main", "tokens", "index", *(f"{kind}/{name}" for name in added for kind in ("tar", "index"))}
            if needed - shard.files.keys():
                raise ValueError("a shard lacks one of its files")
        if any(file.sha256 is None for role, file in self.files() if role != "main"):
            raise ValueError("a file that is not an adopted tar lies outside the dataset's folder")
        for name, column in self.columns.items():
            if (column.kind == CODES and not column.codec) or (column.feature and not (column.frame_rate or 0) > 0):
                raise ValueError(f"the column {name!r} lacks its codec or its frame rate")
        if not all(self.catalog.values()):
            raise ValueError("a field of the catalog has no files")

    def versioned(self) -> "Manifest":
        """As version 2, once it has something that a writer of version 1 would damage."""
        is_rewritten = any(_REWRITTEN_INDEX.match(file.path) for file in self.own_files())
        is_edited = is_rewritten or self.removed_files or self.of_kind(VECTOR)
        return msgspec.structs.replace(self, version=2) if is_edited else self

    def of_kind(self, kind: str) -> dict[str, Column]:
        return {name: column for name, column in self.columns.items() if column.kind == kind}

    def files(self) -> Iterator[tuple[str, File]]:
        """Each with its role in its shard, or else "rejected", "removed", "superseded" or "catalog"."""
        yield from (("rejected", file) for file in self.rejected_files)
        yield from (("removed", file) for file in self.removed_files)
        yield from (("superseded", earlier.file) for earlier in self.generations)
        yield from (("superseded", file) for file in self.superseded)
        yield from (("catalog", file) for files in self.catalog.values() for file in files)
        yield from (pair for shard in self.shards for pair in shard.files.items())

    def own_files(self) -> Iterator[File]:
        """All but adopted tars."""
        return (file for _, file in self.files() if file.sha256 is not None)

    def changed(self, fields: dict[str, list[File]], **changes: Any) -> "Manifest":
        """The next generation, with these catalog fields. One with no files is left out."""
        catalog = {name: files for name, files in (self.catalog | fields).items() if files}
        return self.followed_by(msgspec.structs.replace(self, catalog=catalog, **changes))

    def followed_by(self, content: "Manifest") -> "Manifest":
        """`content` as the next generation. Files that it no longer needs stay, for running jobs and for going back."""
        new = msgspec.structs.replace(
            content, version=self.version, generation=self.generation + 1, generations=self.generations, superseded=[]
        )
        needed = set(new.own_files())
        return msgspec.structs.replace(new, superseded=[file for file in self.own_files() if file not in needed])


class _Heading(msgspec.Struct):
    format: str
    version: int


def read_manifest(store: Store) -> Manifest:
    data = manifest_bytes(store)
    if data is None:
        raise no_dataset(store)
    newest = decode_manifest(data, store.describe(MANIFEST))
    return newest if store.generation is None else read_generation(store, newest, store.generation)


def read_generation(store: Store, newest: Manifest, number: int) -> Manifest:
    if number == newest.generation:
        return newest
    files = {earlier.number: earlier.file for earlier in newest.generations}
    if number not in files:
        known = ", ".join(map(str, [*files, newest.generation]))
        raise UsageError(
            f"{redact(store.url)} has no generation {number}, or it was purged or overwritten. Choose from {known}."
        )
    data, place = manifest_bytes(store, files[number].path), store.describe(files[number].path)
    if data is None or hashlib.sha256(data).hexdigest() != files[number].sha256:
        raise DatasetError(f"{place} is missing or fails its checksum. Restore it, or choose another generation.")
    return decode_manifest(data, place)


def no_dataset(store: Store) -> DatasetError:
    return DatasetError(
        f"No dataset at {store}: {MANIFEST} is missing. Check the URL, or make one with `shardwriter pack`. "
        "A job that was stopped must be run again, and parts need `shardwriter commit`."
    )


def manifest_bytes(store: Store, path: str = MANIFEST) -> bytes | None:
    try:
        if store.size(path) > MAX_MANIFEST_BYTES:
            raise DatasetError(
                f"{store.describe(path)} is larger than the limit of {MAX_MANIFEST_BYTES:,} bytes. Check the URL."
            )
        return store.read(path)
    except FileNotFoundError:
        return None


def decode_manifest(data: bytes, place: str) -> Manifest:
    try:
        if nests_too_deep(data):
            raise msgspec.DecodeError(f"it nests deeper than the limit of {MAX_JSON_DEPTH}")
        heading = msgspec.json.decode(data, type=_Heading)
        if heading.format != FORMAT:
            raise DatasetError(f"{place} is of the format {heading.format!r}, not {FORMAT!r}. Check the URL.")
        if heading.version > VERSION:
            raise DatasetError(
                f"{place} has format version {heading.version}, and this release reads up to {VERSION}. "
                "Upgrade speechshards."
            )
        if data != _with_checksum(data[:-_ENDING_SIZE]):
            raise msgspec.DecodeError("it fails its checksum")
        return msgspec.json.decode(data, type=Manifest)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise DatasetError(f"{place} is damaged: {error}. Restore it, or pack again with --overwrite.") from error


def encode_manifest(manifest: Manifest) -> bytes:
    data = _with_checksum(msgspec.json.format(msgspec.json.encode(manifest), indent=1).removesuffix(b"\n}"))
    if len(data) > MAX_MANIFEST_BYTES:
        raise DatasetError(
            f"{MANIFEST} would pass its limit of {MAX_MANIFEST_BYTES:,} bytes. Use larger shards, or several datasets."
        )
    return data


def _with_checksum(start: bytes) -> bytes:
    return start + _ENDING % hashlib.sha256(start).hexdigest().encode()


def write_manifest(store: Store, manifest: Manifest) -> None:
    store.write(MANIFEST, encode_manifest(manifest))


def describe_file(local: Path, path: str) -> File:
    """A finished local file, as the manifest will name it."""
    with local.open("rb") as stream:
        return File(path, local.stat().st_size, hashlib.file_digest(stream, "sha256").hexdigest())
