"""Keeping a job from writing over files that aren't the dataset's: its own input, or a user's other tars."""

import os
from functools import lru_cache

from shardwriter.errors import UsageError
from shardwriter.storage.store import Range, Store, is_remote, redact

_FOLDERS = ("shards", "tokens", "index", "columns", "catalog", "replacement")


def require_outside(out: Store, path: str) -> None:
    """`path` is an input's audio or tar."""
    if _lies_in(out.url, path.rpartition("/")[0]):
        raise UsageError(f"{redact(path)} lies where the dataset at {out} keeps its own files. Choose another --out.")


@lru_cache(1024)
def _lies_in(out: str, folder: str) -> bool:
    def real(url: str) -> str:
        return (url if is_remote(url) else os.path.realpath(url)) + "/"

    return real(folder).startswith(tuple(real(f"{out}/{name}") for name in _FOLDERS))


def require_replaceable(store: Store, path: str, first_key: str) -> None:
    """A tar may be written over only if an interrupted job left it, which its first member's name shows."""
    try:
        (start,) = store.read_ranges([Range(path, 0, len(first_key))])
    except FileNotFoundError:
        return
    if start != first_key.encode():
        raise UsageError(f"{store.describe(path)} is there already, and isn't this dataset's. Choose another --out.")
