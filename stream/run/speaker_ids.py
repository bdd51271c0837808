"""The speakers' ids that a run over some datasets would have, without making the run."""

from shardwriter.format.manifest import read_manifest
from shardwriter.storage.store import Store
from shardwriter.storage.urls import StorageOptions
from stream.recipes.speakers import numbered_speakers
from stream.run.options import Data, as_sources


def speaker_ids(data: Data, storage_options: StorageOptions | None = None) -> dict[str, int]:
    """The ids that recipes give by default: the sorted names of all splits, then "" if a sample has no speaker."""
    stores = [Store(source.url, source.storage_options or storage_options) for source in as_sources(data)]
    return numbered_speakers((store, read_manifest(store)) for store in stores)
