"""The small files by which an unfinished job is known. docs/clusters.md explains how they work together."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Annotated, Any, TypeVar

import msgspec

from shardwriter.errors import DatasetError
from shardwriter.format.manifest import Column, File, PackSettings
from shardwriter.jobs.transaction.summary import ColumnSummary, CutSummary, EditSummary, Summary
from shardwriter.storage.store import Store

FOLDER = ".unfinished"
CLAIMS = f"{FOLDER}/claims"
STARTED = f"{FOLDER}/started"
CUTS = f"{FOLDER}/cuts"
DECISION = f"{FOLDER}/decision.json"
OUTCOME = f"{FOLDER}/outcome.json"

Record = TypeVar("Record")
Given = TypeVar("Given")

_REQUESTS_AT_ONCE = 16


def digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()[:20]


class JobRecord(msgspec.Struct, frozen=True):
    """Equal jobs write equal files. A part's claim is its job.

    Attributes:
        title: Such as "pack --append" or "add pitch".
        identity: What decides the result, under the words by which a difference is reported.
        base: A digest of the manifest that it started from.
        replaces: Whether its files wait beside a dataset that they will replace.
    """

    title: str
    identity: dict[str, str]
    base: str | None
    replaces: bool = False

    @property
    def folder(self) -> str:
        return f"{FOLDER}/{digest(self)}"

    def differences(self, other: "JobRecord") -> str:
        names = [name for name in self.identity | other.identity if self.identity.get(name) != other.identity.get(name)]
        if self.title != other.title:
            return f"another command ({self.title}, not {other.title})"
        return " and ".join(f"other {name}" for name in names) or "another state of the dataset"


class Rewritten(msgspec.Struct):
    """What an edit did to a shard. All are by column, but for the encoded `patches`, which are by catalog field.

    Attributes:
        gained: How many more samples have it, which may be below 0.
        dropped: By reason.
    """

    gained: dict[str, int] = {}
    symbols: dict[str, set[str]] = {}
    made_again: dict[str, int] = {}
    dropped: dict[str, dict[str, int]] = {}
    patches: dict[str, bytes] = {}


class Receipt(msgspec.Struct, kw_only=True):
    """A finished shard, with all that the commit needs to know of it. It has no files if it got no samples.

    Attributes:
        stamp: Changes when one of its audio files does.
        samples: Those stored, or for a column, those that got it.
        seconds: Of those stored, or for an edit, of those removed.
        rejected: A line of JSON for each input that was left out.
        without: By reason, the samples without phonemes, or without the column.
        copied_symbols: Those of each added column that was copied from a dataset.
        filled: The catalog's fields that a column gave values.
    """

    stamp: str = ""
    files: dict[str, File] = {}
    samples: int = 0
    seconds: float = 0.0
    copied: int = 0
    symbols: set[str] = set()
    copied_symbols: dict[str, set[str]] = {}
    filled: set[str] = set()
    rejected: list[str] = []
    without: dict[str, int] = {}
    without_word_ends: dict[str, int] = {}
    rewritten: Rewritten | None = None

    def note_gaps(self, why_not: str | None, why_no_word_ends: str | None) -> None:
        for counts, reason in ((self.without, why_not), (self.without_word_ends, why_no_word_ends)):
            if reason:
                counts[reason] = counts.get(reason, 0) + 1


class PackPlan(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """`listing_rejects` are those that were found before any shard was begun. Only part 0 has them,
    and the digests of what was `removed` from the datasets that are copied.

    `columns` are still without the new samples. There are `allowed_symbols` if the user gave a table of them.
    `copied_fields` are the catalog's fields of each added column that is copied. A copy of one dataset `keeps_splits`.
    """

    settings: PackSettings
    columns: dict[str, Column]
    allowed_symbols: list[str] | None
    metadata_types: dict[str, str]
    mixed_fields: list[str]
    inputs: int
    max_rejected: float
    listing_rejects: Annotated[str, msgspec.Meta(pattern=r"^\.unfinished/[0-9a-f]+/rejected\.jsonl$")] | None
    copied_fields: dict[str, list[str]] = {}
    removed: list[bytes] = []
    keeps_splits: bool = False
    cut: CutSummary | None = None


class ColumnPlan(msgspec.Struct, frozen=True, tag=True):
    name: str
    column: Column


class EditPlan(msgspec.Struct, frozen=True, tag=True):
    """`columns` are the new ones, and `speakers` the digests of those who are removed by name."""

    summary: EditSummary
    columns: dict[str, Column] = {}
    speakers: list[bytes] = []


class FinishedPart(msgspec.Struct, frozen=True):
    shards: list[int]
    plan: PackPlan | ColumnPlan | EditPlan


class Outcome(msgspec.Struct, frozen=True):
    """Kept from a job's commit to its end, so that the same command, run again, doesn't do it twice."""

    job: JobRecord
    pack: Summary | None = None
    column: ColumnSummary | None = None

    def is_of(self, job: JobRecord) -> bool:
        """A recording isn't cut again once it is committed, so the cuts don't count."""
        ours, theirs = (one.identity | {"cuts": ""} for one in (self.job, job))
        return (self.job.title, ours) == (job.title, theirs)


class Decision(msgspec.Struct, frozen=True):
    """A commit that can no longer fail to happen: whoever finds it carries it out. `replaced` are the old files."""

    job: JobRecord
    manifest: str
    replaced: list[str]
    outcome: Outcome | None


def read(store: Store, path: str, kind: type[Record]) -> Record | None:
    try:
        return msgspec.json.decode(store.read(path), type=kind)
    except FileNotFoundError:
        return None
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise DatasetError(
            f"{store.describe(path)} is damaged, or of another release: {error}. Delete it, and run again."
        ) from error


def write(store: Store, path: str, record: Any) -> None:
    store.write(path, msgspec.json.encode(record))


def paths_in(store: Store, folder: str) -> list[str]:
    """Without those that are still being written."""
    return [path for path in store.files(folder) if path.endswith(".json")]


def for_each(store: Store, request: Callable[[Given], Record], given: Iterable[Given]) -> Iterator[Record]:
    """In order, and several at a time if the store is remote."""
    if not store.remote:
        yield from map(request, given)
        return
    waiting = iter(given)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        while some := list(islice(waiting, 4 * _REQUESTS_AT_ONCE)):
            yield from pool.map(request, some)
