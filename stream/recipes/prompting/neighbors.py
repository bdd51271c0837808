"""What lies near a sample: by its stored list, or by time in its recording."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream.catalog.table import Arrays, Table, narrow
from stream.plan.arrays import Floats


def stored_neighbors(table: Table) -> Arrays:
    """Sample r's list is rows[offsets[r] : offsets[r + 1]], with NaN `distances` where none was stored."""

    def build() -> Arrays:
        lists = pa.chunked_array(list(table.pieces("neighbors")))
        entries = pc.list_flatten(lists)
        ids = pa.chunked_array(list(table.pieces("id"))).cast(pa.large_string()).combine_chunks()
        rows = pc.index_in(pc.struct_field(entries, "id").cast(pa.large_string()), ids).fill_null(-1).to_numpy()
        known = rows >= 0
        offsets = np.concatenate([[0], np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy())])
        if not known.all():
            warnings.warn(
                f"{table.store}: {np.count_nonzero(~known):,} listed neighbours aren't in the dataset, and go unused.",
                stacklevel=1,
            )
        return {
            "has_list": pc.is_valid(lists).to_numpy(),
            "offsets": np.concatenate([[0], np.cumsum(known)])[offsets],
            "rows": narrow(rows[known]),
            "distances": pc.struct_field(entries, "distance").fill_null(np.nan).to_numpy()[known],
        }

    return table.derive("neighbors", build)


def start_times(table: Table) -> Floats:
    """Seconds into the recording. Utterances with a position but no time are taken to lie end to end."""

    def build() -> Arrays:
        starts, positions = np.array(table.numbers("start")), table.numbers("position")
        rows = np.flatnonzero(np.isnan(starts) & ~np.isnan(positions))
        recordings = table.labels("recording", rows)
        order = np.lexsort((positions[rows], recordings))
        rows, recordings = rows[order], recordings[order]
        microseconds = np.rint(table.seconds(rows) * 1e6).astype(np.int64)
        before = np.cumsum(microseconds) - microseconds
        starts[rows] = (before - before[np.searchsorted(recordings, recordings)]) / 1e6
        return {"values": starts}

    return table.derive("start times", build)["values"]
