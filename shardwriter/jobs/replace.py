"""Replacing a dataset. The new one is finished beside the old, so a job that fails leaves the old one whole."""

from contextlib import suppress

from shardwriter.errors import DatasetError, UsageError
from shardwriter.format.manifest import MANIFEST, Manifest, read_manifest
from shardwriter.storage.store import Store

_FOLDER = "replacement"


def staging_store(store: Store) -> Store:
    if not store.exists("index/000000.parquet"):
        try:
            read_manifest(store)
        except DatasetError:
            raise UsageError(f"{store.describe(MANIFEST)} is not a dataset's manifest. Choose another --out.") from None
    return Store(store.locate(_FOLDER), store.options)


def replace_dataset(store: Store, new: Manifest) -> None:
    """Only files that a manifest names are deleted. The manifests go first and last, so no mixture looks whole."""
    old_files = []
    with suppress(DatasetError):  # A damaged manifest names nothing.
        old_files = list(read_manifest(store).own_files())
    store.remove(MANIFEST)
    for file in old_files:
        store.remove(file.path)
    for path in [*(file.path for file in new.own_files()), MANIFEST]:
        store.rename(f"{_FOLDER}/{path}", path)
