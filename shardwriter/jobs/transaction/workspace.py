"""One job's hold on a dataset's URL: its claim, its shards' receipts, and its commit.

Nothing here waits or expires. Equal jobs write equal files, so any number of them may run at once, and a job that was
killed needs no telling from one that is slow.
"""

import hashlib
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import pyarrow as pa

from shardwriter.common.version import release
from shardwriter.errors import CorpusError, DatasetError, ModelError, SpeechShardsError, UsageError
from shardwriter.format.catalog import Catalog, write_catalog
from shardwriter.format.manifest import (
    MANIFEST,
    File,
    Generation,
    Manifest,
    decode_manifest,
    describe_file,
    encode_manifest,
    manifest_bytes,
    read_manifest,
)
from shardwriter.format.removed import Remnant, write_removed
from shardwriter.jobs.transaction import records
from shardwriter.jobs.transaction.part import WHOLE, Part
from shardwriter.jobs.transaction.records import Decision, FinishedPart, JobRecord, Outcome, Receipt, for_each
from shardwriter.jobs.transaction.recovery import base_of, carry_out, clear_up_if_idle
from shardwriter.jobs.transaction.safe_paths import REPLACEMENT, require_replaceable
from shardwriter.storage.store import Store

RELEASE = {"release of speechshards": release()}

# By role: a finished local file, and its path in the dataset.
LocalFiles = Mapping[str, tuple[Path, str]]


class RaceError(DatasetError):
    """Another job has the URL."""


def _path_of(part: Part, folder: str = records.CLAIMS) -> str:
    return f"{folder}/{part.number:06d}-of-{part.total:06d}.json"


class Workspace:
    """`target` is where the job's files go: the dataset's folder, or one within it if they replace a dataset.

    A job that was given a part leaves its commit to another command.
    """

    def __init__(self, store: Store, job: JobRecord, part: Part | None = None) -> None:
        self.store, self.job, self.part, self.is_part = store, job, part or WHOLE, part is not None
        self._prefix = f"{REPLACEMENT}/" if job.replaces else ""
        self.target = Store(store.locate(REPLACEMENT), store.options) if job.replaces else store
        self._folder, self._claim_path = job.folder, _path_of(self.part)
        self._given_up, self._part_path = f"{self._folder}/given-up.json", _path_of(self.part, f"{self._folder}/parts")

    @contextmanager
    def claimed(self, take_over: bool = False) -> Iterator[None]:
        self._claim(take_over)
        try:
            with self.guarded():
                is_decided = self.store.exists(records.DECISION)
                if base_of(manifest_bytes(self.store)) != self.job.base:
                    self.store.remove(self._claim_path)
                    raise self._lost()
                if is_decided:
                    raise self._lost()  # That commit will delete this claim.
                if self.store.exists(self._given_up):
                    self.store.remove(self._given_up)
                yield
        except (CorpusError, ModelError, UsageError):
            # The user has been asked to change something, so the next job will differ.
            with suppress(SpeechShardsError):
                self._give_up()
            raise

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A job that loses its claim can fail in any way, as its files vanish. It says what really happened."""
        try:
            yield
        except SpeechShardsError as error:
            held = True
            with suppress(SpeechShardsError):
                held = self.holds_claim()
                if not held:
                    clear_up_if_idle(self.store)
            if held or isinstance(error, RaceError):
                raise
            raise self._lost() from error

    def _give_up(self) -> None:
        if records.paths_in(self.store, records.STARTED):
            self.give_way()
        else:
            self.store.remove(self._claim_path)
            clear_up_if_idle(self.store)

    def give_way(self) -> None:
        """Let any other job take over without being told to. The same one still resumes."""
        records.write(self.store, self._given_up, True)

    def holds_claim(self) -> bool:
        return records.read(self.store, self._claim_path, JobRecord) == self.job

    def require_claim(self) -> None:
        if not self.holds_claim():
            raise self._lost()

    def _lost(self) -> RaceError:
        return RaceError(
            f"Another job has taken over or committed {self.store} meanwhile, so this one has stopped and committed "
            "nothing. See what is there with `shardwriter info` and `shardwriter verify`."
        )

    def _claim(self, take_over: bool) -> None:
        store, own, whole = self.store, self._claim_path, _path_of(WHOLE)
        for _ in range(3):
            paths = records.paths_in(store, records.CLAIMS)
            # Parts are many, so each looks at just one other. The commit compares them all.
            few = [own, whole, *[path for path in paths if path != own][:1]]
            rivals = {
                path: job
                for path in (paths if self.part == WHOLE else sorted(set(few) & set(paths)))
                if (job := records.read(store, path, JobRecord)) not in (None, self.job) and job
            }
            for path, rival in rivals.items():
                if whole not in (own, path) and rival.title == self.job.title and path != own:
                    warnings.warn(
                        f"Part {self.part} has {self.job.differences(rival)} than another part at {store}. "
                        "`shardwriter commit` needs all parts to agree.",
                        stacklevel=1,
                    )
                    continue
                corrects_part = path == own != whole and rival.title == self.job.title
                is_stale = rival.base != self.job.base or store.exists(f"{rival.folder}/given-up.json")
                if base_of(manifest_bytes(store)) != self.job.base:
                    raise self._lost()
                if not (take_over or corrects_part or is_stale):
                    raise RaceError(
                        f"Another job is writing {store}, or was stopped before its end, and this one has "
                        f"{self.job.differences(rival)}. Wait for that job, or run it again to finish it, "
                        f"or delete its work with `shardwriter discard {store}`."
                    )
                store.remove(path)
            if store.create(own, msgspec.json.encode(self.job)) or self.holds_claim():
                return
        raise self._lost()

    def _announce(self, label: str, paths: Iterable[str], content: object = None) -> None:
        """Say which files, or which folder of the catalog, are about to be written, so that none is ever orphaned."""
        listed = [self._prefix + path for path in paths]
        self.require_claim()
        records.write(self.store, f"{records.STARTED}/{label}-{records.digest([listed, content])}.json", listed)

    def publish(self, label: str, local: LocalFiles) -> dict[str, File]:
        files = {role: describe_file(*pair) for role, pair in local.items()}
        for file in files.values():
            require_replaceable(self.target, file.path)
        if files:
            self._announce(label, [file.path for file in files.values()], files)
        for source, path in local.values():
            self.require_claim()
            self.target.move_in(source, path)
        return files

    def publish_catalog(
        self, earlier: Manifest | None, tables: Iterable[pa.Table], scratch: Path, appends: bool = False
    ) -> Catalog:
        """Fields for the next generation. The tables have all of its rows, or just the new ones if it `appends`."""
        generation = earlier.generation + 1 if earlier else 0
        self._announce("catalog", [f"catalog/{generation:06d}/"])
        return write_catalog(self.target, tables, scratch, generation, earlier if appends else None)

    def publish_fields(
        self, earlier: Manifest, fields: Iterable[tuple[str, pa.ChunkedArray]], scratch: Path
    ) -> Catalog:
        """Like `publish_catalog`, for whole fields in turn. One that is null throughout gets no files."""
        generation, catalog = earlier.generation + 1, Catalog()
        self._announce("catalog", [f"catalog/{generation:06d}/"])
        for number, (name, values) in enumerate(fields):
            self.require_claim()
            tables = (pa.table({name: chunk}) for chunk in values.chunks)
            catalog[name] = write_catalog(self.target, tables, scratch, generation, first=number).get(name, [])
        return catalog

    def publish_removed(
        self,
        earlier: Manifest | None,
        samples: Iterable[tuple[str, Remnant | None]],
        digests: Iterable[bytes],
        scratch: Path,
    ) -> list[File]:
        """Gives the next generation's `removed_files`."""
        write_removed(samples, digests, scratch / "removed")
        local = scratch / "removed", f"removed/{earlier.generation + 1 if earlier else 0:06d}.parquet"
        return [*(earlier.removed_files if earlier else ()), *self.publish("removed", {"removed": local}).values()]

    def publish_shard(self, number: int, receipt: Receipt, local: LocalFiles) -> None:
        """If an equal job has finished the shard meanwhile, its files stand."""
        if (theirs := self.receipt(number)) and theirs.stamp == receipt.stamp:
            for source, _ in local.values():
                source.unlink()
            return
        receipt.files = receipt.files | self.publish(f"{number:06d}", local)
        records.write(self.store, self._receipt_path(number), receipt)

    def receipt(self, number: int) -> Receipt | None:
        return records.read(self.store, self._receipt_path(number), Receipt)

    def drop_receipt(self, number: int) -> None:
        self.store.remove(self._receipt_path(number))

    def receipts(self, numbers: Sequence[int]) -> Iterator[Receipt]:
        for receipt in for_each(self.store, self.receipt, numbers):
            if receipt is None:
                raise self._lost()
            yield receipt

    def sound_stamps(self, numbers: Iterable[int]) -> dict[int, str]:
        """The stamps of those of the shards that are finished. A receipt that its files belie is dropped."""
        present = set(records.paths_in(self.store, f"{self._folder}/shards"))
        versions = Counter(
            path.rpartition("/")[2].partition("-")[0] for path in records.paths_in(self.store, records.STARTED)
        )

        def stamp(number: int) -> str | None:
            if (receipt := self.receipt(number)) is None:
                return None
            # Jobs that made different bytes for one shard may have written over each other, so it is read back.
            contested = versions[f"{number:06d}"] > 1
            if all(self._is_intact(file, contested) for file in receipt.files.values() if file.sha256):
                return receipt.stamp
            self.drop_receipt(number)
            return None

        listed = [number for number in numbers if self._receipt_path(number) in present]
        stamps = zip(listed, for_each(self.store, stamp, listed), strict=True)
        return {number: found for number, found in stamps if found is not None}

    def _is_intact(self, file: File, read_back: bool) -> bool:
        try:
            checksum = hashlib.sha256()
            for chunk in self.target.chunks(file.path) if read_back else ():
                checksum.update(chunk)
            return checksum.hexdigest() == file.sha256 if read_back else self.target.size(file.path) == file.size
        except FileNotFoundError:
            return False

    def _receipt_path(self, number: int) -> str:
        return f"{self._folder}/shards/{number:06d}.json"

    def keep(self, name: str, local: Path) -> str:
        """Leave a file for the commit. Gives its path in the store."""
        self.require_claim()
        self.store.move_in(local, f"{self._folder}/{name}")
        return f"{self._folder}/{name}"

    def kept(self, name: str) -> bytes:
        try:
            return self.store.read(f"{self._folder}/{name}")
        except FileNotFoundError:
            raise self._lost() from None

    def finish_part(self, finished: FinishedPart) -> None:
        """A job that commits at once first does what `shardwriter commit` would: it checks the shards."""
        records.write(self.store, self._part_path, finished)
        intact = self.is_part or len(self.sound_stamps(finished.shards)) == len(finished.shards)
        self.require_claim()
        if not intact:
            raise RaceError(f"Another job wrote over some shards at {self.store}. Run this one again to mend them.")

    def finished_part(self) -> FinishedPart | None:
        return records.read(self.store, self._part_path, FinishedPart)

    def _with_last_generation(self, manifest: Manifest) -> Manifest:
        """The manifest that is about to be replaced is kept, and listed in the new one."""
        data = manifest_bytes(self.store)
        if data is None or base_of(data) != self.job.base:
            raise self._lost()
        last = decode_manifest(data, self.store.describe(MANIFEST))
        file = File(f"generations/{last.generation:06d}.json", len(data), self.job.base)
        self._announce("generation", [file.path])
        self.store.write(file.path, data)
        kept = Generation(last.generation, last.samples, self.job.title, file)
        return msgspec.structs.replace(manifest, generations=[*manifest.generations, kept])

    def commit(self, manifest: Manifest, outcome: Outcome | None = None) -> None:
        self._decide(
            self._with_last_generation(manifest) if self.job.base and not self.job.replaces else manifest, outcome
        )

    def commit_without_history(self, manifest: Manifest) -> None:
        """What is announced and not in the manifest gets deleted, even if this job is killed after its decision."""
        self._announce("history", [file.path for role, file in manifest.files() if role == "superseded"])
        self._decide(msgspec.structs.replace(manifest, superseded=[], generations=[]), None)

    def _decide(self, manifest: Manifest, outcome: Outcome | None) -> None:
        """Of the jobs that get here, the one that creates the decision wins."""
        store, replaced = self.store, []
        if self.job.replaces:
            with suppress(DatasetError):  # A damaged manifest names nothing.
                old = read_manifest(store)
                replaced = [file.path for file in old.own_files()]
                # The numbers go on, so that a URL with an old one can't read other data.
                manifest = msgspec.structs.replace(manifest, generation=old.generation + 1)
            for path in sorted({file.path for file in manifest.own_files()} - set(replaced)):
                require_replaceable(store, path)
        data = encode_manifest(manifest.versioned())
        decision = Decision(self.job, data.decode(), replaced, outcome)
        self.require_claim()
        if not store.create(records.DECISION, msgspec.json.encode(decision)):
            raise self._lost()
        if not self.holds_claim() and manifest_bytes(store) != data:
            store.remove(records.DECISION)
            raise self._lost()
        if not carry_out(store, decision):
            raise self._lost()
