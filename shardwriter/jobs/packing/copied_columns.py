"""The added columns that a `pack` copies from datasets: whether they can be joined, and writing them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from shardwriter.corpora.tree.source import PackedDataset
from shardwriter.errors import DatasetError, UsageError
from shardwriter.format.forms import FORMS, ColumnForm
from shardwriter.format.index import BASE_COLUMNS, WORD_ENDS, added_roles, extent_fields, open_parquet, write_index
from shardwriter.format.manifest import Column, Shard
from shardwriter.format.members import ALIGNMENT, PHONEMES
from shardwriter.format.stored import member_suffix
from shardwriter.format.tar import TarWriter
from shardwriter.jobs.columns.kind import ColumnKind
from shardwriter.jobs.columns.phonemizing.conventions import Convention, difference
from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer
from shardwriter.jobs.columns.registry import known_kind
from shardwriter.jobs.transaction.workspace import LocalFiles
from shardwriter.text.styles import recorded_style


class CopiedColumn(NamedTuple):
    """`column` still counts the samples of its one source, or 0 if it has several."""

    column: Column
    form: ColumnForm
    schema: pa.Schema

    def catalogued(self, name: str) -> list[str]:
        """Its metadata reaches the catalog with the rest of the samples' own."""
        return [field for field in (f"{name}.length", f"{name}.word_ends") if field in self.schema.names]


def copied_columns(datasets: Sequence[PackedDataset], earlier: PackedDataset | None) -> dict[str, CopiedColumn]:
    """A kind needn't be registered, since its members are copied as they are."""
    copied = {}
    for name in dict.fromkeys(name for one in datasets for name in one.columns):
        having = [one for one in (earlier, *datasets) if one and name in one.columns]
        # TextGrids go with any alignment, but two models' scores don't go together.
        first, *others = [one for one in having if name != ALIGNMENT or one.columns[name].settings] or having
        for other in others if name in (PHONEMES, ALIGNMENT) or name not in BASE_COLUMNS else ():
            if why := _difference(name, first, other):
                raise UsageError(
                    f"The column {name} of {first.store} can't be joined with that of {other.store}. {why}. "
                    f"Leave it behind with --column {name}=."
                )
        if name not in BASE_COLUMNS:
            column = _joined([one.columns[name] for one in having], first is earlier)
            copied[name] = CopiedColumn(column, _form(first, name), _joined_schema(name, having))
    return copied


def _difference(name: str, one: PackedDataset, other: PackedDataset) -> str | None:
    ours, theirs = one.columns[name], other.columns[name]
    if ours.kind == theirs.kind == PHONEMES and ours.language == theirs.language:
        conventions = [Convention.of_column(dataset.store, dataset.manifest, name) for dataset in (one, other)]
        if ours.phonemizer == theirs.phonemizer and ours.phonemizer and not recorded_style(ours.phonemizer):
            # Any two lambdas have the same name, so only their symbols can tell.
            conventions = [replace(convention, phonemizer=None) for convention in conventions]
        elif name == PHONEMES:
            return None  # All of its symbols are surveyed as they are read.
        return difference(conventions[0], conventions[1], Phonemizer.choose(None), is_stored=True)
    if (known_kind(ours) or ColumnKind).continues(ours, theirs):
        return None
    return f"One is {ours.kind} ({ours.describe()}), and the other {theirs.kind} ({theirs.describe()})"


def _joined(columns: Sequence[Column], is_appended_to: bool) -> Column:
    """The first one's symbols keep their ids. Which phonemes are used is found as they are written."""
    column = columns[0].replace(mean=None, std=None, samples=0 if columns[1:] else columns[0].samples)
    if column.vocabulary is None:
        return column
    vocabulary = list(dict.fromkeys(symbol for one in columns for symbol in one.vocabulary or ()))
    using = columns if column.kind != PHONEMES else columns[:is_appended_to]
    used = {symbol for one in using for symbol in one.symbols}
    return column.replace(vocabulary=vocabulary, used=[symbol for symbol in vocabulary if symbol in used])


def _first_shard(dataset: PackedDataset, name: str) -> Shard:
    shard = next((shard for shard in dataset.manifest.shards if added_roles(name)[0] in shard.files), None)
    if shard is None or not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise DatasetError(f"{dataset.store} has a column {name[:100]!r} that no job could have written. Restore it.")
    return shard


def column_schema(dataset: PackedDataset, name: str) -> pa.Schema:
    with open_parquet(dataset.store, _first_shard(dataset, name).files[added_roles(name)[1]]) as parquet:
        return parquet.schema_arrow


def _joined_schema(name: str, datasets: Sequence[PackedDataset]) -> pa.Schema:
    fields: dict[str, pa.DataType] = {}
    for dataset in datasets:
        for field in column_schema(dataset, name):
            if fields.setdefault(field.name, field.type) != field.type:
                raise UsageError(
                    f"The field {field.name} has another type in {dataset.store} than in {datasets[0].store}. "
                    f"Leave its column behind with --column {name}=."
                )
        if (word_ends := f"{name}.word_ends") in dataset.manifest.catalog:
            fields[word_ends] = WORD_ENDS
    return pa.schema(fields)


def _form(dataset: PackedDataset, name: str) -> ColumnForm:
    kind, tar = dataset.columns[name].kind, _first_shard(dataset, name).files[added_roles(name)[0]]
    return FORMS.get(kind) or ColumnForm(kind, member_suffix(dataset.store, tar, name))


class CopiedColumnWriter:
    """One column's tar and index for one new shard."""

    def __init__(self, name: str, copied: CopiedColumn, number: int, scratch: Path) -> None:
        self.symbols: set[str] = set()
        self._name, self._copied, self._number = name, copied, number
        self._tar = TarWriter(scratch / f"column-{name}-{number}")
        self._rows: list[Mapping[str, Any]] = []

    def add(self, key: str, member: bytes | None, fields: Mapping[str, Any]) -> None:
        if member is not None:
            self.symbols.update(self._copied.form.symbols(member))
            extent = self._tar.add(f"{key}.{self._name}.{self._copied.form.suffix}", member)
            fields = {**fields, **dict(zip(extent_fields(self._name), extent, strict=True))}
        self._rows.append(fields)

    def finish(self) -> LocalFiles:
        self._tar.finish()
        if not any(self._rows):
            self._tar.path.unlink()
            return {}  # `add` may yet give the shard this column.
        index, stem = self._tar.path.with_suffix(".index"), f"columns/{self._name}/{self._number:06d}"
        write_index(self._rows, self._copied.schema, index)
        files = (self._tar.path, f"{stem}.tar"), (index, f"{stem}.parquet")
        return dict(zip(added_roles(self._name), files, strict=True))

    def close(self) -> None:
        self._tar.close()
