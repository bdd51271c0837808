"""`shardwriter.remove`: taking samples out of a dataset."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from shardwriter.corpora.tree.files import Files
from shardwriter.errors import UsageError
from shardwriter.format.manifest import read_generation
from shardwriter.format.removed import Removed, digest_of
from shardwriter.format.where import Fields
from shardwriter.jobs.editing.edit import Edit
from shardwriter.jobs.editing.patches import taken, whole_field
from shardwriter.jobs.editing.running import open_for_edit, run_edit
from shardwriter.jobs.execution.runner import Workers
from shardwriter.jobs.packing.speakers import shared_name
from shardwriter.jobs.splits.membership import Rows
from shardwriter.jobs.transaction.part import PartChoice, parse_part
from shardwriter.jobs.transaction.records import EditPlan
from shardwriter.jobs.transaction.recovery import OpenDataset
from shardwriter.jobs.transaction.summary import EditSummary
from shardwriter.storage.store import Store
from shardwriter.storage.urls import StorageOptions, Url, absolute, redact
from shardwriter.text.files import compose

_EXAMPLES = 10

# Each id or speaker, with where the user gave it.
Named = dict[str, str]


def remove(
    url: Url,
    *,
    ids: Iterable[str] | str | None = None,
    ids_file: Url | None = None,
    speakers: Iterable[str] | str | None = None,
    where: str | None = None,
    dry_run: bool = False,
    part: PartChoice | None = None,
    dask: Any = None,
    storage_options: StorageOptions | None = None,
    progress: bool = False,
) -> EditSummary:
    """Remove the samples that are named, or are by those speakers, or else those that match `where`.

    `ids_file` has an id on each line. Earlier generations keep the samples until `purge`.
    """
    store, workers, own_part = Store(url, storage_options), Workers(1, "cpu", dask, progress), parse_part(part)
    named = {"id": _named(ids) | _listed(ids_file, storage_options), "speaker": _named(speakers)}
    if (where is None) == all(given is None for given in (ids, ids_file, speakers)):
        raise UsageError("Say what to remove: with --id, --ids-file and --speaker, or else with --where alone.")
    _, manifest, _ = dataset = open_for_edit(store, dry_run)
    fields, notes = Fields(store, manifest), list[str]()
    found = {field: _stored_names(dataset, field, names, notes) for field, names in named.items()}
    chosen = np.zeros(manifest.samples, bool) if where is None else fields.matching(where)
    rows = np.flatnonzero(np.any([chosen, *(fields.among(field, names) for field, names in found.items() if names)], 0))
    if len(rows) == manifest.samples:
        raise UsageError(f"That is every sample of {store}, and a dataset can't be empty. Delete its folder instead.")
    examples = taken(whole_field(store, manifest, "id"), rows[:_EXAMPLES]).to_pylist()
    if len(rows) and not dry_run:
        notes.append(f"Earlier generations keep them until `shardwriter purge {store}`")
    summary = EditSummary(str(store), dry_run, removed=len(rows), examples=examples, notes=notes)
    names = found["speaker"] | _former_names(dataset, found["speaker"], rows)
    digests = {digest_of("speaker", name) for name in names}
    digests |= {digest_of("namesake", shared) for shared in map(shared_name, names) if shared}
    plan = EditPlan(summary, speakers=sorted(digests))
    return run_edit("remove", dataset, Edit(manifest, removed=rows), plan, workers, own_part)


def _former_names(dataset: OpenDataset, speakers: set[str], removed: Rows) -> set[str]:
    """What their samples were called before an `update`, as their corpus still calls them. Not a name that stays."""
    store, manifest, _ = dataset
    updated = [earlier.number for earlier in manifest.generations if earlier.before == "update"]
    if not (speakers and updated):
        return set()
    fields = Fields(store, manifest)
    ids = taken(whole_field(store, manifest, "id"), np.flatnonzero(fields.among("speaker", speakers))).to_pylist()
    names, seen = set[str](), [None, manifest.catalog["speaker"]]
    for number in updated:
        before = read_generation(store, manifest, number)
        if (files := before.catalog.get("speaker")) not in seen:
            seen.append(files)
            theirs = np.flatnonzero(Fields(store, before).among("id", ids))
            names.update(taken(whole_field(store, before, "speaker"), theirs).drop_null().unique().to_pylist())
    staying = np.delete(np.arange(manifest.samples), removed)
    return names - set(taken(whole_field(store, manifest, "speaker"), staying).unique().to_pylist())


def _named(names: Iterable[str] | str | None) -> Named:
    listed = () if names is None else [names] if isinstance(names, str | int) else names
    return dict.fromkeys(map(str, listed), "")


def _listed(path: Url | None, options: StorageOptions | None) -> Named:
    if path is None:
        return {}
    files, name = Files(options, [path]), redact(os.fspath(path))
    if not files.is_file(absolute(path)):
        raise UsageError(f"The file of ids {name} doesn't exist. Check its path.")
    return {line: f"{name}:{number}: " for number, line in files.lines(absolute(path)) if line.strip()}


def _stored_names(dataset: OpenDataset, field: str, named: Named, notes: list[str]) -> set[str]:
    """As the dataset spells them. One that was removed before is no error, so that a command can be run twice."""
    if not named:
        return set()
    store, manifest, _ = dataset
    spellings = {name: (name, name.strip(), compose(name.strip())) for name in named}
    wanted = {one for own in spellings.values() for one in own}
    rows = np.flatnonzero(Fields(store, manifest).among(field, [one for one in wanted if _is_text(one)]))
    stored = set(taken(whole_field(store, manifest, field), rows).unique().to_pylist())
    found = {name: next((one for one in own if one in stored), None) for name, own in spellings.items()}
    if absent := [name for name, spelled in found.items() if spelled is None]:
        removed = Removed(store, manifest)
        if unknown := [name for name in absent if not any(removed.has(field, one) for one in spellings[name])]:
            raise UsageError(
                f"{named[unknown[0]]}{store} has no sample with the {field} {unknown[0]!r}. Unknown in all: "
                f"{len(unknown):,}. Nothing was removed. `shardwriter list` shows the ids and speakers."
            )
        notes.append(f"{field.capitalize()}s that were removed before: {len(absent):,}")
    return set(filter(None, found.values()))


def _is_text(name: str) -> bool:
    """A command line's bytes may be no Unicode."""
    return name.encode(errors="ignore").decode() == name
