"""Keeping a job from touching files that aren't the dataset's: its own input, a user's other tars, or a link's."""

import os
import re
from functools import lru_cache

from shardwriter.errors import DatasetError, UsageError
from shardwriter.format.manifest import MANIFEST, read_manifest
from shardwriter.jobs.transaction.records import FOLDER
from shardwriter.storage.store import Range, Store
from shardwriter.storage.urls import is_remote, redact

REPLACEMENT = "replacement"

_FOLDERS = ("shards", "tokens", "index", "columns", "catalog", "generations", "removed", REPLACEMENT, FOLDER)
_OWN_NAME = re.compile(
    rf"({REPLACEMENT}/)?((shards|tokens)/\d+(-\d+)?\.tar|(index|removed)/\d+(-\d+)?\.parquet|generations/\d+\.json"
    r"|columns/[a-z0-9_-]+/\d+(-\d+)?\.(tar|parquet)|catalog/\d+/\d+-\w*\.parquet|rejected(-\d+)?\.jsonl)"
)


def is_own_name(path: str) -> bool:
    """Whether a job could have written it. No other file is deleted, whatever a stranger's manifest names."""
    return bool(_OWN_NAME.fullmatch(path))


def require_outside(out: Store, path: str) -> None:
    """`path` is an input's audio or tar."""
    if _lies_in(out.url, path.rpartition("/")[0]):
        raise UsageError(f"{redact(path)} lies where the dataset at {out} keeps its own files. Choose another --out.")


@lru_cache(1024)
def _lies_in(out: str, folder: str) -> bool:
    def real(url: str) -> str:
        return (url if is_remote(url) else os.path.realpath(url)) + "/"

    return real(folder).startswith(tuple(real(f"{out}/{name}") for name in _FOLDERS))


def require_no_linked_folders(store: Store) -> None:
    """Through one, a stranger's dataset could have a job write or delete anywhere."""
    for top in () if store.remote else map(store.locate, _FOLDERS):
        inner = (os.path.join(folder, name) for folder, names, _ in os.walk(top) for name in names)
        if link := top if os.path.islink(top) else next(filter(os.path.islink, inner), None):
            raise UsageError(f"{link} is a link, and no job writes through one. Put the folder itself there.")


def require_dataset(store: Store) -> None:
    """One whose manifest is damaged may be replaced too."""
    if not store.exists("index/000000.parquet"):
        try:
            read_manifest(store)
        except DatasetError:
            raise UsageError(f"{store.describe(MANIFEST)} is not a dataset's manifest. Choose another --out.") from None


def require_replaceable(store: Store, path: str) -> None:
    """A shard's tar may be written over only if an interrupted job left it, which its first member's name shows."""
    if not (found := re.fullmatch(r"(?:shards|tokens)/(\d+)\.tar", path)):
        return
    first_key = f"{found[1]}-".encode()
    try:
        (start,) = store.read_ranges([Range(path, 0, len(first_key))])
    except FileNotFoundError:
        return
    if not first_key.startswith(start):
        raise UsageError(f"{store.describe(path)} is there already, and isn't this dataset's. Choose another --out.")
