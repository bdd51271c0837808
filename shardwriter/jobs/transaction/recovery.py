"""Carrying out a commit, and clearing up after it. Each step can be done again, by any job, after a kill."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from shardwriter.errors import DatasetError, StorageError
from shardwriter.format.manifest import MANIFEST, Manifest, decode_manifest, manifest_bytes, no_dataset
from shardwriter.jobs.transaction import records
from shardwriter.jobs.transaction.records import CLAIMS, DECISION, FOLDER, OUTCOME, STARTED, Decision, Outcome, for_each
from shardwriter.jobs.transaction.safe_paths import REPLACEMENT, is_own_name, require_no_linked_folders
from shardwriter.storage.store import Store

_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial$")


def base_of(manifest: bytes | None) -> str | None:
    return None if manifest is None else hashlib.sha256(manifest).hexdigest()


class OpenDataset(NamedTuple):
    """`base` is that of a job that starts from this manifest."""

    store: Store
    manifest: Manifest
    base: str | None


def open_dataset(store: Store) -> OpenDataset:
    data = manifest_bytes(store)
    if data is None:
        raise no_dataset(store)
    return OpenDataset(store, decode_manifest(data, store.describe(MANIFEST)), base_of(data))


def recover(store: Store) -> Outcome | None:
    """What every job does first. Gives the outcome of one that was committed but didn't reach its end."""
    store.require_writable()
    require_no_linked_folders(store)
    if decision := records.read(store, DECISION, Decision):
        carry_out(store, decision)
    outcome = records.read(store, OUTCOME, Outcome)
    return outcome if outcome and store.exists(MANIFEST) else None


def carry_out(store: Store, decision: Decision) -> bool:
    """False if the dataset has become something else meanwhile."""
    new, now = decision.manifest.encode(), manifest_bytes(store)
    if base_of(now) == decision.job.base or (now is None and decision.job.replaces):
        manifest = decode_manifest(new, store.describe(DECISION))
        if decision.job.replaces:
            _replace(store, decision.replaced, {file.path for file in manifest.own_files()})
        try:
            store.write(MANIFEST, new)
        except StorageError:
            if manifest_bytes(store) != new:  # Else another job has carried it out, and cleared up.
                raise
        now = new
    if now == new and store.exists(DECISION):
        clear_up(store)
        if decision.outcome:
            records.write(store, OUTCOME, decision.outcome)
    store.remove(DECISION)
    return now == new


def _replace(store: Store, old: list[str], new: set[str]) -> None:
    """The manifests go first and last, so no mixture looks whole."""
    store.remove(MANIFEST)
    _do(store, store.remove, [path for path in old if path not in new and is_own_name(path)])
    waiting = [path.removeprefix(f"{REPLACEMENT}/") for path in store.files(REPLACEMENT)]
    _do(store, partial(_move_into_place, store), [path for path in waiting if path in new and is_own_name(path)])


def _move_into_place(store: Store, path: str) -> None:
    try:
        store.rename(f"{REPLACEMENT}/{path}", path)
    except StorageError:
        if store.exists(f"{REPLACEMENT}/{path}"):  # Else another job has moved it.
            raise


def clear_up(store: Store) -> None:
    """Delete what jobs have written and the manifest doesn't name, and their records."""
    # Claims go first: a job that is still running then stops, and clears up whatever it writes later.
    _do(store, store.remove, records.paths_in(store, CLAIMS))
    half_written = () if store.remote else Path(store.url, FOLDER).glob("*.partial")
    _do(store, store.remove, [f"{FOLDER}/{path.name}" for path in half_written])
    clear_up_if_idle(store)


def clear_up_if_idle(store: Store) -> None:
    """A job that has lost does this while the winner may still be at its commit."""
    left = [path for path in store.files(FOLDER) if not path.startswith((DECISION, OUTCOME))]
    if any(path.startswith(CLAIMS) and path.endswith(".json") for path in left):
        return  # That job will, when it commits.
    if (decision := records.read(store, DECISION, Decision)) and manifest_bytes(store) != decision.manifest.encode():
        return  # Its files are in no manifest yet.
    notices = [path for path in left if path.startswith(STARTED) and path.endswith(".json")]
    begun: set[str] = set()
    for paths in for_each(store, lambda path: records.read(store, path, list[str]), notices):
        for path in paths or ():
            is_folder = path.endswith("/") and is_own_name(f"{path}0-.parquet")
            begun.update([f"{path}0-.parquet", *store.files(path)] if is_folder else [path])
    begun = set(filter(is_own_name, begun))
    try:
        data = manifest_bytes(store)
        leftovers = begun - {file.path for file in decode_manifest(data, MANIFEST).own_files()} if data else begun
    except DatasetError:  # What a damaged manifest names can't be told.
        leftovers = {path for path in begun if path.startswith(f"{REPLACEMENT}/")}
    _do(store, store.remove, [*_partial_files(store, begun), *sorted(leftovers)])
    _do(store, store.remove, left)
    for top in () if store.remote else (FOLDER, REPLACEMENT):
        for folder, _, _ in os.walk(store.locate(top), topdown=False):
            with suppress(OSError):  # It isn't empty.
                os.rmdir(folder)


def _partial_files(store: Store, begun: set[str]) -> list[str]:
    """On disk, a file has a name of this kind until it is whole."""
    paths = {*begun, *(path.removeprefix(f"{REPLACEMENT}/") for path in begun), MANIFEST}
    folders = () if store.remote else {Path(store.url, path).parent for path in paths}
    found = (str(file.relative_to(store.url)) for folder in folders for file in folder.glob("*.partial"))
    return [path for path in found if (whole := _PARTIAL.sub("", path)) == MANIFEST or is_own_name(whole)]


def _do(store: Store, request: Callable[[str], None], paths: Iterable[str]) -> None:
    for _ in for_each(store, request, paths):
        pass
