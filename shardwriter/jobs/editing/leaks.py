"""Keeping splits apart while samples get another split or speaker. docs/editing.md has the rules."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwriter.errors import CorpusError
from shardwriter.jobs.editing.edit import Edit
from shardwriter.jobs.editing.patches import Patch
from shardwriter.jobs.splits.membership import NONE, Labels, Membership
from shardwriter.storage.store import Store

Mask = NDArray[np.bool_]


def keep_apart(store: Store, edit: Edit, ids: pa.ChunkedArray) -> list[str]:
    """Refuses a split that would leak. Takes a sample out of its split if its new speaker would, and gives a note."""
    if "split" not in edit.fields and ("speaker" not in edit.fields or len(edit.manifest.splits) < 2):
        return []
    members = Membership(store, edit.manifest)
    splits, speakers, old = members.splits.of, members.speakers.of, members.splits.of.copy()
    was_held_out = np.isin(speakers, list(members.held_out())) & (splits != NONE)
    is_placed = _apply(members.splits, edit.fields.get("split"))
    is_renamed = _apply(members.speakers, edit.fields.get("speaker"))
    trains = np.isin(splits, list(members.training()))
    if is_placed.any():
        _require_together(members, is_placed, trains, ids)
    # By samples and not by names, since a held-out speaker may be renamed as a whole.
    unseen = was_held_out & ~trains
    heard = trains & np.isin(speakers, speakers[unseen])
    if (asked := np.flatnonzero(heard & is_placed)).size:
        row = int(asked[0])
        raise CorpusError(
            f"{ids[row].as_py()!r} can't go into {members.splits.names[splits[row]]}, since its speaker "
            f"{members.speakers.names[speakers[row]]!r} is held out. Move all of that speaker's samples, or none."
        )
    stays_in_training = np.isin(speakers, speakers[heard & ~is_renamed])
    leaving = (heard & ~stays_in_training) | (unseen & is_renamed & stays_in_training)
    if not leaving.any():
        return []
    leaving = np.isin(members.groups, members.groups[leaving]) & (splits != NONE)
    splits[leaving] = NONE
    rows = np.flatnonzero(splits != old)
    edit.fields["split"] = Patch(rows, pa.array(members.splits.names, pa.string()).take(splits[rows]))
    return [
        f"Put into no split, as their speaker would be both held out and in training: {np.count_nonzero(leaving):,}. "
        "`shardwriter split --rest NAME` places those that can't leak."
    ]


def _apply(labels: Labels, patch: Patch | None) -> Mask:
    """Marks the rows that it changes."""
    changed = np.zeros(len(labels.of), bool)
    if patch:
        labels.of[patch.rows], changed[patch.rows] = list(map(labels.number, patch.values.to_pylist())), True
    return changed


def _require_together(members: Membership, is_placed: Mask, trains: Mask, ids: pa.ChunkedArray) -> None:
    """The splits for training count as one."""
    groups, splits = members.groups, members.splits.of
    sides = np.where(trains, -1, splits)
    rows = np.flatnonzero(np.isin(groups, groups[is_placed]) & (splits != NONE))
    rows = rows[np.argsort(groups[rows], kind="stable")]
    if (parted := np.flatnonzero((np.diff(groups[rows]) == 0) & (np.diff(sides[rows]) != 0))).size:
        one, other = (
            f"{ids[row].as_py()!r} in {members.splits.names[splits[row]]}" for row in rows[parted[0] :][:2].tolist()
        )
        raise CorpusError(f"The table would leave {one} and {other}, which share speech. Give both the same split.")
