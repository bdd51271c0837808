"""The table that `update` is given: for each of its columns, the values by id."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardwriter.corpora.names import plain_name
from shardwriter.corpora.options import ReadOptions
from shardwriter.corpora.tabular.columns import USUAL, Columns, choose_columns, metadata_name
from shardwriter.corpora.tabular.delimited import DELIMITERS, Dialect, choose_dialect
from shardwriter.corpora.tabular.header import Sheet
from shardwriter.corpora.tabular.json_rows import Rows, is_json, json_rows
from shardwriter.corpora.tabular.numbers import typed
from shardwriter.corpora.tabular.parquet import parquet_rows
from shardwriter.corpora.tree.source import CorpusSource
from shardwriter.errors import CorpusError, UsageError, first_line
from shardwriter.format.index import METADATA_PREFIX
from shardwriter.storage.urls import StorageOptions, absolute, redact
from shardwriter.text.files import compose

LABELS = ("text", "speaker", "language", "split")

# What `list` and `open().table()` give beside the labels, so that their output can be corrected and handed back.
_FIXED = re.compile(
    r"|key|shard|audio|codes|phonemes|alignment|frames|duration|num_samples|sample_rate|recording|position|start|order"
    r"|run_start|neighbors|__index_level_\d+__|unnamed:_\d+|(?!metadata\.).*\.(length|word_ends)"
)
# What R, pandas, databases and spreadsheets write for a missing value.
_GAPS = {"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"}
_FAILED_FORMULA = re.compile(r"#(NAME\?|(VALUE|REF|DIV/0|NUM|NULL)!)")
# Such as 1e-3 and .5, but not 007.
_FLOAT = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*|(?=[eE]))|[.,]\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_LIST = re.compile(r"\[[-+.,;\seE\d]*\d[-+.,;\seE\d]*\]")


class Table:
    """`labels`, `metadata` and `vectors` have each column's values by id. An empty cell gives none.

    `fixed` are the columns that weren't read, since no update can change them.
    """

    def __init__(self, given: Any, text_fields: Iterable[str], options: StorageOptions | None) -> None:
        """`text_fields` are the dataset's metadata of text, in which a cell stays text even if it is a number."""
        self.labels: dict[str, dict[str, str]] = defaultdict(dict)
        self.metadata: dict[str, dict[str, Any]] = defaultdict(dict)
        self.vectors: dict[str, dict[str, Any]] = defaultdict(dict)
        self.lines: dict[str, int] = {}
        self.fixed: set[str] = set()
        self._known: dict[tuple[str, ...], _Header] = {}
        self.name, rows, self._sheet = _open(given, options)
        for line, record in rows:
            try:
                if isinstance(record, str):
                    raise ValueError(record)
                self._take(record, line)
            except (ValueError, OverflowError) as error:
                fault = "a text is not valid Unicode" if isinstance(error, UnicodeError) else error
                raise CorpusError(f"{self.name}:{line}: {fault}. Mend that row.") from None
        if not self.lines:
            raise CorpusError(f"{self.name} has no rows. Give one for each sample to change.")
        for name in self.metadata.keys() - set(text_fields) if self._sheet else ():
            self.metadata[name] = self._typed(name, self.metadata[name])

    def place(self, id: str) -> str:
        return f"{self.name}:{self.lines[id]}"

    def require_meant(self, field: str, id: str) -> None:
        """For a label that differs from the stored one. Delimited text can't tell the word NA from no value."""
        label = self.labels[field][id]
        if self._sheet and (label.lower() in _GAPS or _FAILED_FORMULA.fullmatch(label)):
            raise CorpusError(
                f"{self.place(id)}: its {field} is {label!r}, which may stand for no value. To keep the stored "
                f"{field}, leave the cell empty. To store that very word, save the table as JSON Lines or Parquet."
            )

    def _take(self, record: dict[str, Any], line: int) -> None:
        if isinstance(nested := record.get("metadata", ""), Mapping | None):
            record = {**record, **{METADATA_PREFIX + name: value for name, value in (nested or {}).items()}}
            del record["metadata"]
        if (names := tuple(record)) not in self._known:
            self._known[names] = _Header.of(names, self._sheet is not None, f"{self.name}:{line}")
            self.fixed.update(self._known[names].fixed)
        header = self._known[names]
        if (id := header.labels.label(record, "id")) is None:
            raise ValueError("it has no id")
        id.encode()
        self.lines.setdefault(id, line)
        for field in header.labels.chosen:
            if field != "id" and (label := header.labels.label(record, field)):
                self._note(self.labels, field, id, label)
        for column, name in header.others.items():
            value = record[column]
            value = value.tolist() if hasattr(value, "tolist") else value
            if self._sheet and _LIST.fullmatch(value):
                value = [float(number) for number in re.split(r"[\s,;]+", value[1:-1].strip())]
            if isinstance(value, list | tuple):
                self._note(self.vectors, name, id, _vector(name, value))
            elif not isinstance(value, str | int | float | None):
                raise ValueError(f"its {name} is a {type(value).__name__}, and not a number, a text or a vector")
            elif isinstance(value, int) and abs(value) > 2**53:
                raise ValueError(f"its {name} is too large a number; give it as text")
            elif value not in (None, "") and not (isinstance(value, float) and math.isnan(value)):
                self._note(self.metadata, name, id, compose(value) if isinstance(value, str) else value)

    def _note(self, columns: dict[str, dict[str, Any]], name: str, id: str, value: Any) -> None:
        if isinstance(value, str):
            value.encode()
        if columns[name].setdefault(id, value) != value:
            raise ValueError(f"it gives {id!r} another {name} than an earlier row does")

    def _typed(self, name: str, cells: dict[str, str]) -> dict[str, Any]:
        """Numbers or booleans if most cells are. Any other cell among those is a gap, or else a mistake."""
        mark = self._sheet.mark if self._sheet else None
        values = {id: _number(cell, mark) for id, cell in cells.items() if cell.lower() not in _GAPS}
        texts = [id for id, value in values.items() if isinstance(value, str)]
        if 2 * len(texts) > len(values):
            return cells
        if texts:
            raise CorpusError(
                f"{self.place(texts[0])}: its {name} is {cells[texts[0]]!r}, among numbers or booleans. Write it as "
                "a plain number, or leave it empty. For a column of text, save the table as JSON Lines or Parquet."
            )
        return values


@dataclass(frozen=True)
class _Header:
    """`others` gives each further column's name in the dataset."""

    labels: Columns
    others: dict[str, str]
    fixed: list[str]

    @classmethod
    def of(cls, names: tuple[str, ...], is_textual: bool, place: str) -> "_Header":
        # Only by their own names: a column `transcription` may as well be a recogniser's guess, to filter on.
        own = {field: field for field in LABELS}
        chosen = choose_columns(names, own, ("id", *LABELS), place)
        if "id" not in chosen:
            raise CorpusError(f"{place} has no column id. It has {', '.join(names)}. Name the samples in one.")
        others = {name: metadata_name(name) if is_textual else name for name in names if name not in chosen.values()}
        fixed = [column for column, name in others.items() if _FIXED.fullmatch(name)]
        kept = {column: name.removeprefix(METADATA_PREFIX) for column, name in others.items() if column not in fixed}
        return cls(Columns(chosen), kept, fixed)


def _number(cell: str, mark: str | None) -> Any:
    """Scores come in more forms than a corpus's metadata, where 1e3 may be a name."""
    if _FLOAT.fullmatch(cell) and math.isfinite(number := float(cell.replace(",", "."))):
        return number
    return typed(cell.removeprefix("+"), mark)


def _vector(name: str, numbers: Any) -> bytes:
    """As float32."""
    values = np.asarray(numbers) if all(isinstance(number, int | float) for number in numbers[:1]) else np.zeros(0)
    if values.ndim != 1 or not values.size or values.dtype.kind not in "fiu":
        raise ValueError(f"its {name} is a list, but not a flat one of numbers")
    if not (np.abs(values) <= np.finfo(np.float32).max).all():
        raise ValueError(f"its {name} holds a number that is not finite")
    return values.astype("<f4").tobytes()


def _open(given: Any, options: StorageOptions | None) -> tuple[str, Rows, Sheet | None]:
    if not isinstance(given, str | os.PathLike):
        return "the table", enumerate(_records(given), 1), None
    source, path = CorpusSource(given, ReadOptions(storage_options=options)), absolute(given)
    if source.named != [path]:
        raise UsageError(f"{redact(path)} is not a table. Give one file of CSV, JSON Lines or Parquet.")
    if source.form_of(path) == "parquet":
        return redact(path), parquet_rows(source, path), None
    if is_json(source, path):
        return redact(path), json_rows(source, path), None
    sheet = _sheet(source, path)
    return redact(path), sheet.records({}), sheet


def _records(given: Any) -> Iterator[Any]:
    """Of an Arrow table, a data frame, a dict of columns, or dicts for the rows."""
    try:
        if isinstance(given, Mapping):
            rows = (dict(zip(given, values, strict=True)) for values in zip(*given.values(), strict=True))
        elif hasattr(given, "__arrow_c_stream__"):
            rows = (row for batch in pa.table(given).to_batches(4096) for row in batch.to_pylist())
        else:
            rows = given
        yield from (row if isinstance(row, Mapping) else "it is not a dict" for row in rows)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise UsageError(
            f"The table can't be read: {first_line(error)}. Give a file, a data frame, or a dict for each row."
        ) from error


def _sheet(source: CorpusSource, path: str) -> Sheet:
    """Its header is the first line that names an id and something else."""
    head = source.head(path)
    for index, (number, line) in enumerate(head):
        for delimiter in DELIMITERS:
            names = Dialect(delimiter).split(line)
            if len(list(filter(None, names))) > 1 and set(map(plain_name, names)) & set(USUAL["id"]):
                while not names[-1]:
                    names.pop()
                known = [metadata_name(name) for name in names if name]
                if twice := next((name for name in known if known.count(name) > 1), None):
                    raise CorpusError(f"{redact(path)}:{number} has the column {twice} twice. Rename or delete one.")
                dialect = choose_dialect(delimiter, [line for _, line in head[index:]])
                rows = [cells for _, cells in dialect.rows(head[index + 1 :]) if isinstance(cells, list)]
                return Sheet(source, path, dialect, number, names, True, rows)
    raise CorpusError(f"{redact(path)} has no header with id and a column to change. Begin it with one, as in id,text.")
