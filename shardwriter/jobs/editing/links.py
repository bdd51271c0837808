"""What ties samples to each other in the catalog, once some are removed or have another speaker."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.jobs.editing.edit import Edit
from shardwriter.jobs.editing.patches import NO_ROW, Patch, patched, taken, whole_field
from shardwriter.jobs.splits.membership import Labels
from shardwriter.storage.store import Store


def mended_links(store: Store, edit: Edit) -> dict[str, Patch]:
    """For the fields `neighbors` and `order`, where they change."""
    manifest, moved = edit.manifest, edit.fields.get("speaker")
    has_lists = "neighbors" in manifest.catalog and bool(moved or len(edit.removed))
    has_order = bool(moved) and "recording" in manifest.catalog
    if not (has_lists or has_order):
        return {}
    old = whole_field(store, manifest, "speaker")
    speakers = Labels(old.to_pylist()), Labels((patched(old, moved) if moved else old).to_pylist())
    patches = {"neighbors": _neighbors(store, edit, speakers[1])} if has_lists else {}
    patches |= {"order": _order(store, edit, *speakers)} if has_order else {}
    return {field: patch for field, patch in patches.items() if len(patch.rows)}


def _neighbors(store: Store, edit: Edit, speakers: Labels) -> Patch:
    """A listed neighbour is a prompt whatever its speaker, so a pair that a correction has parted is struck too."""
    lists, ids = (whole_field(store, edit.manifest, field) for field in ("neighbors", "id"))
    listed = pc.struct_field(pc.list_flatten(lists), "id")
    others = pc.index_in(listed.cast(pa.large_string()), ids.cast(pa.large_string()).combine_chunks())
    others, lengths = others.fill_null(NO_ROW).to_numpy(), pc.list_value_length(lists).fill_null(0).to_numpy()
    owners, is_moved = np.repeat(np.arange(len(lists)), lengths), np.zeros(len(lists), bool)
    if "speaker" in edit.fields:
        is_moved[edit.fields["speaker"].rows] = True
    is_parted = (is_moved[owners] | is_moved[others]) & (speakers.of[owners] != speakers.of[others])
    is_struck = (others != NO_ROW) & (is_parted | np.isin(others, edit.removed))
    rows = np.unique(owners[is_struck])
    entries = pc.list_flatten(taken(lists, rows)).filter(~is_struck[np.isin(owners, rows)]).combine_chunks()
    left = lengths[rows] - np.bincount(owners[is_struck], minlength=len(lists))[rows]
    # With no list, a sample takes its prompts from its new speaker.
    has_none = pa.array(is_moved[rows] & (left == 0))
    offsets = pa.array(np.concatenate([[0], np.cumsum(left)]), pa.int32())
    return Patch(rows, pa.ListArray.from_arrays(offsets, entries, lists.type, mask=has_none))


def _order(store: Store, edit: Edit, before: Labels, after: Labels) -> Patch:
    """A speaker who gains samples has the same numbers dealt anew, so that they rise through each recording."""
    pairs = np.unique(after.of.astype(np.int64) << 32 | before.of) >> 32
    rows = np.flatnonzero(np.isin(after.of, pairs[1:][pairs[1:] == pairs[:-1]]))
    fields = "recording", "start", "position", "order"
    recordings, starts, positions, old = (taken(whole_field(store, edit.manifest, f), rows).to_pylist() for f in fields)
    places: defaultdict[int, list[int]] = defaultdict(list)
    firsts: dict[tuple[int, str], int] = {}
    for place, speaker in enumerate(after.of[rows].tolist()):
        places[speaker].append(place)
        firsts[speaker, recordings[place]] = min(old[place], firsts.get((speaker, recordings[place]), old[place]))
    new = list(old)
    for speaker, own in places.items():
        keys = {
            place: (
                firsts[speaker, recordings[place]] if recordings[place] else old[place],
                starts[place] or 0,
                positions[place] or 0,
                old[place],
            )
            for place in own
        }
        for place, order in zip(sorted(own, key=keys.__getitem__), sorted(old[place] for place in own), strict=True):
            new[place] = order
    differ = np.flatnonzero(np.not_equal(old, new))
    return Patch(rows[differ], pa.array(new, pa.int64()).take(differ))
