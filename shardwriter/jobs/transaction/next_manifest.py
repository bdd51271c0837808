"""A dataset's next generation."""

from typing import Any

import msgspec

from shardwriter.format.catalog import Catalog
from shardwriter.format.manifest import (
    Manifest,
)


def next_generation(earlier: Manifest | None) -> int:
    return earlier.generation + 1 if earlier else 0


def catalog_folder(earlier: Manifest | None) -> str:
    return f"catalog/{next_generation(earlier):06d}/"


def changed_manifest(earlier: Manifest, fields: Catalog, **changes: Any) -> Manifest:
    """The dataset's next generation, with these catalog fields. Files that it no longer needs stay for running jobs."""
    replaced = [file for name in fields for file in earlier.catalog.get(name, ()) if file not in fields[name]]
    for before, now in zip(earlier.shards, changes.get("shards", ()), strict=False):
        replaced += [file for role, file in before.files.items() if now.files[role] != file]
    return msgspec.structs.replace(
        earlier,
        generation=next_generation(earlier),
        catalog=earlier.catalog | fields,
        superseded=earlier.superseded + replaced,
        **changes,
    )
