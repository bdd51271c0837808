"""Every speaker of a dataset, with how much each has said."""

from functools import cache
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

Order = Literal["seconds", "samples", "name"]


class Speakers:
    def __init__(self, names: pa.ChunkedArray, seconds: pa.ChunkedArray) -> None:
        groups = pa.table({"name": names, "seconds": seconds}).drop_null().group_by("name", use_threads=False)
        totals = groups.aggregate([("seconds", "sum"), ([], "count_all")])
        self._totals = totals.rename_columns({"seconds_sum": "seconds", "count_all": "samples"})
        self._sorted = cache(self._sort)

    def page(self, part: str, order: Order, page: slice) -> dict[str, Any]:
        """Of those whose name holds `part`, in any case."""
        found = self._sorted(order)
        if part:
            found = found.filter(pc.match_substring(found["name"], part, ignore_case=True))
        most = pc.max(self._totals["seconds"]).as_py()
        return {"total": len(found), "most_seconds": most, "speakers": found[page].to_pylist()}

    def _sort(self, order: Order) -> pa.Table:
        return self._totals.sort_by([(order, "descending")] * (order != "name") + [("name", "ascending")])
