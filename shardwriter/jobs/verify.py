"""`shardwriter.verify`: every byte of a dataset, checked against its manifest."""

import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from shardwriter.errors import DatasetError, require_integer
from shardwriter.format.catalog import read_catalog
from shardwriter.format.code_rules import stored_codes_fault
from shardwriter.format.forms import FORMS
from shardwriter.format.index import BASE_COLUMNS, added_roles
from shardwriter.format.manifest import MANIFEST, File, Manifest, Shard, read_manifest
from shardwriter.format.members import AUDIO
from shardwriter.format.stored import StoredSample, stored_samples
from shardwriter.format.tar import BLOCK, padded
from shardwriter.jobs.execution.progress import show_progress
from shardwriter.storage.store import Store
from shardwriter.storage.urls import StorageOptions, Url

_FILES_AT_ONCE = 8


@dataclass(frozen=True)
class Fault:
    """`samples` gives, by id, what is wrong with each sample that the fault touches."""

    path: str
    problem: str
    samples: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return "\n".join([self.problem, *(f"  sample {id!r}: {what}" for id, what in self.samples.items())])


@dataclass(frozen=True)
class Verification:
    """True if the dataset is whole. The `unknown` columns are of kinds that aren't registered, and weren't decoded."""

    url: str
    files: int
    samples: int
    faults: list[Fault]
    unknown: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.faults

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.ok:
            note = f"\nOf a kind that isn't registered, so checked only by checksum: {', '.join(self.unknown)}"
            whole = f"{self.url} is whole: {self.samples:,} samples in {self.files:,} files"
            return whole + note if self.unknown else whole
        files, ids = {fault.path for fault in self.faults}, {id for fault in self.faults for id in fault.samples}
        total = f"{self.url} is damaged. Files at fault: {len(files):,}. Samples named: {len(ids):,}"
        return "\n".join([*map(str, self.faults), total])


def verify(
    url: Url, *, jobs: int | None = None, storage_options: StorageOptions | None = None, progress: bool = False
) -> Verification:
    """Read all of a dataset, `jobs` files at a time. Damage is reported, not raised."""
    if jobs is not None:
        require_integer("--jobs", jobs, 1)
    store = Store(url, storage_options)
    try:
        manifest = read_manifest(store)
    except DatasetError as error:
        return Verification(str(store), 0, 0, [Fault(MANIFEST, str(error))])
    faults: list[Fault] = []
    counts: Counter[str] = Counter()
    pool = ThreadPoolExecutor(jobs or _FILES_AT_ONCE)
    try:
        with show_progress("Verifying", manifest.samples, progress) as advance:
            checked = pool.map(partial(_check_shard, store, manifest), manifest.shards)
            for shard, (found, own_counts) in zip(manifest.shards, checked, strict=True):
                faults += found
                counts += own_counts
                advance(shard.samples)
        others = [file for role, file in manifest.files() if role in ("rejected", "removed", "superseded", "catalog")]
        faults += filter(None, pool.map(partial(_check_file, store), others))
    finally:
        pool.shutdown(cancel_futures=True)
    faults = faults or list(_check_totals(store, manifest, counts))
    unknown = [name for name, column in manifest.columns.items() if column.kind not in FORMS]
    return Verification(str(store), 1 + sum(1 for _ in manifest.files()), manifest.samples, faults, unknown)


class _Member(NamedTuple):
    offset: int
    size: int
    crc32: int
    column: str
    id: str
    decode: Callable[[bytes], Any] | None = None
    fault_of: Callable[[Any], str | None] | None = None


def _check_file(store: Store, file: File, inside: Iterable[_Member] = ()) -> Fault | None:
    """One pass over the file gives both its own checksum and its members'."""
    waiting = sorted(inside, key=lambda member: member.offset + member.size, reverse=True)
    damaged: dict[str, list[str]] = defaultdict(list)
    digest, size, held, problem = hashlib.sha256(), 0, bytearray(), None
    try:
        for chunk in store.chunks(file.path):
            digest.update(chunk)
            size += len(chunk)
            held += chunk
            while waiting and waiting[-1].offset + waiting[-1].size <= size:
                member = waiting.pop()
                start = member.offset - (size - len(held))
                if fault := _member_fault(member, bytes(held[start : start + member.size])):
                    damaged[member.id].append(f"its {member.column} member {fault}")
            del held[: max(min((member.offset for member in waiting), default=size) - (size - len(held)), 0)]
    except FileNotFoundError:
        problem = "is missing"
    for member in reversed(waiting):
        damaged[member.id].append(f"its {member.column} member {problem or 'is cut short'}")
    if not problem and size != file.size:
        problem = f"has {size:,} bytes, not {file.size:,}"
    if not problem and file.sha256 not in (None, digest.hexdigest()):
        problem = "fails its checksum"
    if not problem and not damaged:
        return None
    samples = {id: "; ".join(faults) for id, faults in damaged.items()}
    return Fault(file.path, f"{store.describe(file.path)} {problem or 'has damaged members'}", samples)


def _member_fault(member: _Member, data: bytes) -> str | None:
    if zlib.crc32(data) != member.crc32:
        return "fails its checksum"
    try:
        value = member.decode and member.decode(data)
    except Exception:  # noqa: BLE001  A kind from outside the package may raise anything.
        return "is malformed"
    return f"is wrong: {fault}" if member.fault_of and (fault := member.fault_of(value)) else None


def _check_shard(store: Store, manifest: Manifest, shard: Shard) -> tuple[list[Fault], Counter[str]]:
    """Also gives the number of samples that have each column."""
    indexes = {role: _check_file(store, file) for role, file in shard.files.items() if role.startswith("index")}
    faults = list(filter(None, indexes.values()))
    readable = [name for name in manifest.columns if not indexes.get(added_roles(name)[1])]
    inside: dict[str, list[_Member]] = defaultdict(list)
    counts: Counter[str] = Counter()
    try:
        samples = [] if indexes["index"] else list(stored_samples(store, shard, readable))
    except DatasetError as error:
        samples = []
        faults.append(Fault(shard.files["index"].path, str(error)))
    decoders = {name: FORMS[column.kind].decode for name, column in manifest.columns.items() if column.kind in FORMS}
    for sample in samples:
        counts.update(sample.places.keys())
        for column, (path, offset, size, crc32) in sample.places.items():
            codec, facts = manifest.columns[column].codec, sample.facts
            rule = partial(stored_codes_fault, codec, facts["num_samples"], facts["sample_rate"]) if codec else None
            inside[path].append(_Member(offset, size, crc32, column, facts["id"], decoders.get(column), rule))
    if shard.files["main"].sha256 is not None:
        inside[shard.files["main"].path] += _twins_in_main(shard, samples)
    tars = [file for role, file in shard.files.items() if role not in indexes]
    return faults + list(filter(None, (_check_file(store, file, inside[file.path]) for file in tars))), counts


def _twins_in_main(shard: Shard, samples: list[StoredSample]) -> list[_Member]:
    """The index places tokens only in their own tar. The main one has them again, in a fixed order."""
    twins, end = [], 0
    for sample in samples:
        for column in BASE_COLUMNS:
            if (place := sample.places.get(column)) and added_roles(column)[0] not in shard.files:
                if column != AUDIO:
                    twins.append(_Member(end + BLOCK, place.size, place.crc32, column, sample.facts["id"]))
                end += BLOCK + padded(place.size)
    # They are left to the file's checksum if a column has since been completed in a tar of its own.
    return twins if end + 2 * BLOCK == shard.files["main"].size else []


def _check_totals(store: Store, manifest: Manifest, counts: Counter[str]) -> Iterator[Fault]:
    """Files that are each as they were written may still not fit together."""
    for name, column in manifest.columns.items():
        if counts[name] != column.samples:
            problem = f"says that {column.samples:,} samples have {name}, but {counts[name]:,} do"
            yield Fault(MANIFEST, f"{store.describe(MANIFEST)} {problem}")
    for name, files in manifest.catalog.items():
        try:
            for _ in read_catalog(store, manifest, name):
                pass
        except DatasetError as error:
            yield Fault(files[-1].path, str(error))
