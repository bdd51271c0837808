"""A run's extras: what each name means in each source, and what a window of steps needs for them."""

from collections.abc import Mapping, Sequence

import numpy as np

from shardwriter.errors import UsageError
from shardwriter.format.index import METADATA_PREFIX
from shardwriter.format.samples import Samples
from stream.catalog.selection import Selection
from stream.catalog.table import Arrays, Table
from stream.plan.arrays import slices
from stream.plan.order import Picks
from stream.recipes.base import NO_ROW, Read
from stream.run.extras.columns import ColumnExtra, Stacking, column_names
from stream.run.extras.fields import FieldExtra, field_names
from stream.run.options import Options

# Before the name of a read, which a recipe's own then can't have.
READ_PREFIX = "extra "
_COMMON_KEYS = ("ids", "source", "repeated", "global_frames", "epoch", "step", "type", "skipped")


class Extras:
    def __init__(self, options: Options, tables: Sequence[Table]) -> None:
        self._names, self._masks = options.extra_names, options.missing_extra == "mask"
        self._by_key = {key: _extra(name, tables) for key, name in self._names.items()}
        self._columns = {key: one for key, one in self._by_key.items() if isinstance(one, ColumnExtra)}
        for key, name in self._names.items():
            stem, _, ending = key.rpartition("_")
            if key in _COMMON_KEYS or (stem in self._names and ending in ("lengths", "present")):
                raise key_clash(key, name)

    @property
    def columns(self) -> list[str]:
        return [one.column for one in self._columns.values()]

    def stackings(self, samples: Sequence[Samples]) -> dict[str, Stacking]:
        for one in self._columns.values():
            if self._masks and one.is_tensor and one.stacking.stand_in is None:
                one.find_stand_in(samples)
        return {key: one.stacking for key, one in self._columns.items()}

    def require_complete(self, selections: Mapping[int, Selection]) -> None:
        """A tensor has no None, so a value may only be lacking if the user asked for masks."""
        for key, one in self._by_key.items():
            for source, selection in selections.items() if one.is_tensor and not self._masks else ():
                rows, name = selection.rows, self._names[key]
                if lacking := sum(np.count_nonzero(~one.has(source, rows[part])) for part in slices(len(rows))):
                    can_filter = isinstance(one, FieldExtra) and lacking < len(rows) and name.isidentifier()
                    can_filter = can_filter and name in selection.table.fields.named()
                    raise UsageError(
                        f"extra= names {name}, which {lacking:,} of the {len(rows):,} samples of "
                        f'{selection.table.store} lack. Pass missing_extra="mask" to keep them, with {key}_present in '
                        "each batch" + (f', or where="{name} is not None" to leave them out.' if can_filter else ".")
                    )

    def look_up(self, picks: Picks) -> tuple[Arrays, dict[str, Read]]:
        """What the catalog has for these rows, and the reads for the rest."""
        values: Arrays = {}
        reads = {}
        for key, one in self._by_key.items():
            present = np.empty(len(picks), bool)
            for source, own in picks.by_source():
                present[own] = one.has(source, picks.rows[own])
            if isinstance(one, FieldExtra):
                values[key] = one.values(picks, present)
            else:
                reads[READ_PREFIX + key] = Read(one.column, np.where(present, picks.rows.astype(np.int64), NO_ROW))
            if self._masks and one.is_tensor:
                values[f"{key}_present"] = present
        return values, reads


def key_clash(key: str, name: str) -> UsageError:
    return UsageError(
        f"extra= would give the key {key!r}, which these batches have already. Leave it out, or choose the keys "
        f'yourself, as in extra={{"stored_{key}": "{name}"}}.'
    )


def _extra(name: str, tables: Sequence[Table]) -> FieldExtra | ColumnExtra:
    """A column hides a field of its name."""
    columns = [column_names(table).get(name) for table in tables]
    if column := next(filter(None, columns), None):
        return ColumnExtra(column, tables)
    if any(fields := [field_names(table).get(name) for table in tables]):
        return FieldExtra(name, tables, fields)
    known = {other for table in tables for other in (*column_names(table), *field_names(table))}
    listed = ", ".join(sorted(other for other in known if not other.startswith(METADATA_PREFIX)))
    raise UsageError(f"extra= names {name!r}, which no source has. Choose from {listed}.")
