"""Speakers as ids."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from shardwriter.errors import UsageError
from shardwriter.format.catalog import read_catalog
from shardwriter.format.manifest import Manifest
from shardwriter.storage.store import Store
from stream.catalog.selection import Selection

Speakers = Mapping[str, int] | Sequence[str]

# The name under which samples with no speaker have their id.
NOBODY = ""


def checked_speakers(given: Any) -> dict[str, int] | None:
    if given is None:
        return None
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        if len(set(given)) == len(given):
            return {name: id for id, name in enumerate(given)}
    elif isinstance(given, Mapping) and all(
        isinstance(name, str) and isinstance(id, Integral) and int(id) >= 0 for name, id in given.items()
    ):
        return {name: int(id) for name, id in sorted(given.items())}
    raise UsageError("speakers takes a mapping from names, as text, to ids of 0 or more, or a list of distinct names.")


def speaker_table(selections: Sequence[Selection], given: Speakers | None) -> dict[str, int]:
    """A given table must have every speaker that the run can meet."""
    table = checked_speakers(given)
    if table is None:
        tables = dict.fromkeys(selection.table for selection in selections)
        return numbered_speakers((one.store, one.manifest) for one in tables)
    for selection in selections:
        if lacking := sorted(_selected_names(selection) - table.keys()):
            raise UsageError(
                f"speakers lacks {len(lacking)} of the names in {selection.table.store}: "
                f"{', '.join(map(repr, lacking[:10]))}. Add them to it, or leave them out with exclude_speakers=."
                + (" '' stands for samples with no speaker." if NOBODY in lacking else "")
            )
    return table


def numbered_speakers(datasets: Iterable[tuple[Store, Manifest]]) -> dict[str, int]:
    names: set[str] = set()
    for store, manifest in datasets:
        if "speaker" not in manifest.catalog:
            names.add(NOBODY)
            continue
        for piece in read_catalog(store, manifest, "speaker"):
            names.update(name or NOBODY for name in piece.unique().to_pylist())
    return {name: id for id, name in enumerate(sorted(names, key=lambda name: (name == NOBODY, name)))}


def _selected_names(selection: Selection) -> set[str]:
    if not selection.table.has("speaker"):
        return {NOBODY}
    names: set[str] = set()
    first = 0
    for piece in selection.table.pieces("speaker"):
        rows = selection.rows[slice(*selection.rows.searchsorted([first, first + len(piece)]))].astype(int) - first
        names.update(name or NOBODY for name in piece.take(rows).unique().to_pylist())
        first += len(piece)
    return names
