"""From a table to an edit: only the values that differ from the dataset's own."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.errors import CorpusError
from shardwriter.format.index import METADATA_PREFIX, METADATA_TYPES, read_parquet
from shardwriter.format.manifest import Column
from shardwriter.format.members import JSON, VECTOR, decode_record, decode_text, encode_array
from shardwriter.format.removed import Removed
from shardwriter.format.samples import Samples
from shardwriter.jobs.columns.registry import require_column_name
from shardwriter.jobs.editing.edit import Edit
from shardwriter.jobs.editing.patches import NO_ROW, Patch, first_rows, rows_of, taken, whole_field
from shardwriter.jobs.editing.table import Table
from shardwriter.jobs.splits.membership import Rows
from shardwriter.jobs.transaction.records import for_each
from shardwriter.jobs.transaction.recovery import OpenDataset
from shardwriter.text.files import compose

_EXAMPLES = 10
_MEMBERS_A_READ = 4096
_WORDS = {"bool": "a boolean", "int": "a number", "float": "a number", "str": "a text"}


class Comparison:
    """`changed` counts the samples by the name of what changes. `columns` are the new ones, of vectors."""

    def __init__(self, dataset: OpenDataset, table: Table) -> None:
        self._store, self._manifest, self._table = dataset.store, dataset.manifest, table
        self.edit, self.changed = Edit(dataset.manifest), Counter[str]()
        self.columns: dict[str, Column] = {}
        self.examples: list[str] = []
        self.ids = whole_field(dataset.store, dataset.manifest, "id")
        self._rows = self._find_rows()
        for name, labels in table.labels.items():
            if name == "text":
                self._compare_texts(labels)
            else:
                self._compare_labels(name, labels)
        for name, values in table.metadata.items():
            if values:
                self._compare_metadata(name, values)
        for name, vectors in table.vectors.items():
            self._compare_vectors(name, vectors)

    def _find_rows(self) -> dict[str, int]:
        ids = list(self._table.lines)
        rows = dict(zip(ids, rows_of(self.ids, ids).tolist(), strict=True))
        if unknown := [id for id, row in rows.items() if row == NO_ROW]:
            # A Mac saves accents apart from their letters.
            composed = {id: compose(id) for id in unknown if compose(id) not in rows}
            rows.update(zip(composed, rows_of(self.ids, list(composed.values())).tolist(), strict=True))
        if unknown := [id for id in unknown if rows[id] == NO_ROW]:
            was_removed = Removed(self._store, self._manifest).has("id", unknown[0])
            raise CorpusError(
                f"{self._table.place(unknown[0])}: {self._store} has no sample {unknown[0]!r}"
                f"{', since it was removed' if was_removed else ''}. Unknown ids in all: {len(unknown):,}. "
                "Mend or delete those rows. `shardwriter list` shows the ids."
            )
        return rows

    def _in_order(self, values: Mapping[str, Any]) -> tuple[Rows, list[str]]:
        ids = sorted(values, key=self._rows.__getitem__)
        return np.array([self._rows[id] for id in ids], np.intp), ids

    def _members(self, rows: Rows, column: str) -> Iterator[bytes | None]:
        samples = Samples(self._store, self._manifest, [column])
        for start in range(0, len(rows), _MEMBERS_A_READ):
            yield from samples.members(rows[start : start + _MEMBERS_A_READ], column)

    def _show(self, id: str, name: str, old: Any, new: Any) -> None:
        self.examples.append(f"{id}: {name} {old!r} -> {new!r}")

    def _compare_texts(self, texts: Mapping[str, str]) -> None:
        rows, ids = self._in_order(texts)
        for row, id, old in zip(rows.tolist(), ids, map(decode_text, self._members(rows, JSON)), strict=True):
            # A table's cells are trimmed and composed, which alone is no correction.
            if compose((old or "").strip()) != texts[id]:
                self._table.require_meant("text", id)
                self.edit.facts[row]["text"] = texts[id]
                self.changed["text"] += 1
                if self.changed["text"] <= _EXAMPLES:
                    self._show(id, "text", old, texts[id])

    def _patch(self, field: str, values: Mapping[str, Any], kind: pa.DataType) -> Patch:
        rows, ids = self._in_order(values)
        old = taken(whole_field(self._store, self._manifest, field, kind), rows)
        new = pa.array([values[id] for id in ids], old.type)
        differ = np.flatnonzero(pc.not_equal(old, new).fill_null(True).to_numpy())
        patch, name = Patch(rows[differ], new.take(differ)), field.removeprefix(METADATA_PREFIX)
        for place in differ[:_EXAMPLES].tolist():
            self._show(ids[place], name, old[place].as_py(), new[place].as_py())
        if len(differ):
            self.edit.fields[field], self.changed[name] = patch, len(differ)
        return patch

    def _compare_labels(self, field: str, labels: Mapping[str, str]) -> None:
        patch = self._patch(field, labels, pa.string())
        rows, ids = self._in_order(labels)
        for place in np.searchsorted(rows, patch.rows).tolist():
            self._table.require_meant(field, ids[place])
        if field != "split":  # That is the catalog's alone.
            for row, label in zip(patch.rows.tolist(), patch.values.to_pylist(), strict=True):
                self.edit.facts[row][field] = label

    def _compare_metadata(self, name: str, values: Mapping[str, Any]) -> None:
        field, kinds = METADATA_PREFIX + name, {id: _kind_of(value) for id, value in values.items()}
        if field in self._manifest.catalog:
            stored = whole_field(self._store, self._manifest, field).type
            wanted = next(_WORDS[kind] for kind, arrow in METADATA_TYPES.items() if arrow == stored)
        else:
            wanted = _WORDS[Counter(kinds.values()).most_common(1)[0][0]]
        if name in self._table.vectors or name in self._manifest.of_kind(VECTOR):
            wanted = "a vector"
        if odd := next((id for id, kind in kinds.items() if _WORDS[kind] != wanted), None):
            raise CorpusError(
                f"{self._table.place(odd)}: its {name} is {values[odd]!r}, where other samples have {wanted}. "
                "Mend it, or give the column another name."
            )
        # Kinds can be mixed only as "float" and "int", of which the first wins.
        patch = self._patch(field, values, METADATA_TYPES[min(kinds.values())])
        for place in self._packed(field, patch.rows):
            self.edit.facts[int(patch.rows[place])].setdefault("metadata", {})[name] = patch.values[place].as_py()

    def _packed(self, field: str, rows: Rows) -> list[int]:
        """Which of the rows have the field in their JSON too, where recipes would go on reading the old value."""
        firsts = first_rows(self._manifest)
        starts = np.searchsorted(rows, firsts)

        def of_shard(number: int) -> Rows:
            index = read_parquet(self._store, self._manifest.shards[number].files["index"])
            places = np.arange(starts[number], starts[number + 1])
            has = index[field].is_valid().to_numpy() if field in index.column_names else np.zeros(len(index), bool)
            return np.compress(has[rows[places] - firsts[number]], places)

        touched = np.flatnonzero(np.diff(starts)).tolist() if field in self._manifest.catalog else []
        indexed = [place for places in for_each(self._store, of_shard, touched) for place in places.tolist()]
        # A copy of a dataset has attached values in its index too.
        records = map(decode_record, self._members(rows[indexed], JSON))
        name = field.removeprefix(METADATA_PREFIX)
        return [place for place, record in zip(indexed, records, strict=True) if name in record.metadata]

    def _compare_vectors(self, name: str, vectors: Mapping[str, bytes]) -> None:
        require_column_name(name, VECTOR, "Rename the table's column")
        (rows, ids), stored = self._in_order(vectors), self._manifest.columns.get(name)
        if (stored and stored.kind != VECTOR) or METADATA_PREFIX + name in self._manifest.catalog:
            raise CorpusError(f"{self._store} has a {name} that is no vector. Rename the table's column.")
        usual = Counter(map(len, vectors.values())).most_common(1)[0][0] // 4
        size = stored.settings["size"] if stored and stored.settings else usual
        olds = self._members(rows, name) if stored else [None] * len(rows)
        for row, id, old in zip(rows.tolist(), ids, olds, strict=True):
            if len(vector := np.frombuffer(vectors[id], "<f4")) != size:
                raise CorpusError(
                    f"{self._table.place(id)}: its {name} has {len(vector):,} numbers, where other samples have "
                    f"{size:,}. Mend it, or give the column another name."
                )
            if (member := encode_array(vector)) != old:
                self.edit.vectors[row][name] = member
                self.changed[name] += 1
        if not stored:
            self.columns[name] = Column(kind=VECTOR, samples=0, settings={"size": size})


def _kind_of(value: Any) -> str:
    return next(kind.__name__ for kind in (bool, int, float, str) if isinstance(value, kind))
