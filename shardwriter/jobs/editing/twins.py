"""Samples that a corrected text or speaker shows to be copies of each other, and that lie in different splits."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from shardwriter.format.manifest import Manifest, Shard
from shardwriter.format.members import PHONEMES
from shardwriter.jobs.editing.patches import Patch, first_rows, patched, whole_field
from shardwriter.jobs.splits.membership import NONE, Labels, Rows, training_splits
from shardwriter.jobs.splits.shared_speech import speech_groups
from shardwriter.storage.store import Store

_LENGTH = f"{PHONEMES}.length"


def leaking_rows(store: Store, earlier: Manifest, shards: Sequence[Shard], patches: Mapping[str, list[Patch]]) -> Rows:
    """Those that must leave their split: the copies in training, or else the corrected ones.

    `shards` are the new ones, with the same rows. Only those are read in which a corrected sample may have a twin.
    """
    corrected = [patch.rows for field in ("speaker", _LENGTH) for patch in patches.get(field, ())]
    if not corrected or not (earlier.splits or "split" in patches):
        return np.zeros(0, np.intp)

    def now(field: str, kind: pa.DataType) -> pa.ChunkedArray:
        return patched(whole_field(store, earlier, field, kind), *patches.get(field, ()))

    names, is_corrected = now("split", pa.string()).to_pylist(), np.zeros(earlier.samples, bool)
    splits, speakers = Labels(names).of, Labels(now("speaker", pa.string()).to_pylist()).of
    is_corrected[np.concatenate(corrected)] = True
    keys = speakers.astype(np.int64) << 32 | now(_LENGTH, pa.int64()).fill_null(0).to_numpy()
    alike = np.flatnonzero(np.isin(keys, keys[is_corrected]) & (splits != NONE) & (speakers != NONE))
    distinct, counts = np.unique(np.unique(np.stack([keys[alike], splits[alike]]), axis=1)[0], return_counts=True)
    firsts, suspects = first_rows(earlier), alike[np.isin(keys[alike], distinct[counts > 1])]
    if not (numbers := np.unique(np.searchsorted(firsts, suspects, "right") - 1).tolist()):
        return suspects
    rows = np.concatenate([np.arange(firsts[number], firsts[number + 1]) for number in numbers])
    old, new = (speech_groups(store, [own[n] for n in numbers], earlier.columns) for own in (earlier.shards, shards))
    groups: defaultdict[int, list[int]] = defaultdict(list)
    for place in np.flatnonzero(np.isin(new, new[is_corrected[rows]]) & (splits[rows] != NONE)).tolist():
        groups[new[place]].append(place)
    training, leaving = training_splits(Counter(filter(None, names))), []
    for places in groups.values():
        own = rows[places].tolist()
        evaluating = {names[row] for row in own} - training
        if evaluating and len(set(old[places])) > 1:
            leaving += [row for row in own if names[row] in training or (len(evaluating) > 1 and is_corrected[row])]
    return np.array(sorted(leaving), np.intp)
