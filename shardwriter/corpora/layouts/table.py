"""CSV, TSV, pipe-separated text, JSON Lines and Parquet: a row for each utterance."""

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import msgspec
import numpy as np

from shardwriter.corpora.durations import probe
from shardwriter.corpora.names import hub_split_of, is_audio, less_audio_ending, name_of, some, split_ending, split_of
from shardwriter.corpora.tabular.columns import USUAL, check_fields
from shardwriter.corpora.tabular.json_rows import Record
from shardwriter.corpora.tabular.open import TableFile, open_table
from shardwriter.corpora.tabular.times import OpenEnds, with_times
from shardwriter.corpora.tree.audio_finder import AudioFinder, plain_path
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError, UsageError
from shardwriter.storage.urls import redact
from shardwriter.text.files import compose
from shardwriter.utterance import Rejected, TarMember, Utterance

EXPECTS = "CSV, TSV, JSON Lines or Parquet with a column of audio"
OPTIONS = ("audio_root", "columns")
OPEN_FORM = True


def find(source: CorpusSource) -> list[str]:
    check_fields(source.options.columns, USUAL)
    tables = [table for path in source.manifests if (table := open_table(source, path, source.options.columns))]
    if source.named:
        return [table.path for table in tables]
    tables = [table for table in tables if _lists_audio(source, table)]
    # Lists of durations and the like lie beside the real manifests.
    return [table.path for table in [table for table in tables if table.has_text] or tables]


def has_text(source: CorpusSource, paths: list[str]) -> bool:
    table = open_table(source, paths[0], source.options.columns)
    return bool(table and table.has_text)


def has_loose_audio(source: CorpusSource, paths: list[str]) -> bool:
    """Whether the first table's audio is within it or in files."""
    table = open_table(source, paths[0], source.options.columns)
    if table is None or table.blobs:
        return True
    name, finder = table.columns.chosen.get("audio") or table.columns.chosen.get("id"), AudioFinder(source, paths[0])
    cells = [record.get(name or "") for record in table.sample]
    return any(isinstance(cell, dict) or finder.finds_audio(str(cell)) for cell in cells)


def _lists_audio(source: CorpusSource, table: TableFile) -> bool:
    chosen = table.columns.chosen
    name = chosen.get("audio") or ("text" in chosen and chosen.get("id"))
    if not name:
        # It still counts if only a mistyped --column hides its audio.
        usual = open_table(source, table.path, {}) if source.options.columns else None
        return bool(usual and usual.lists_audio)
    cells = [record.get(name) for record in table.sample]
    if name in table.blobs or sum(isinstance(cell, dict) or is_audio(str(cell)) for cell in cells) * 2 > len(cells):
        return True
    if "text" in chosen and not name.isdecimal() and not source.has_audio:
        return True
    finder = AudioFinder(source, table.path)
    return any(finder.finds_audio(str(cell)) for cell in cells)


def read(source: CorpusSource, paths: list[str], reader: Callable[..., "RowReader"] | None = None) -> Items:
    splits = list(map(split_of, paths))
    if any(splits):
        splits = [split or hub_split_of(path) for split, path in zip(splits, paths, strict=True)]
    if not source.named and len({split is None for split in splits}) > 1:
        raise UsageError(
            f"{source.name} has tables of splits and others, which may repeat them: "
            f"{some([source.relative(path) for path in paths])}. Give the paths of those to pack."
        )
    tables = []
    forms: dict[str, list[str]] = defaultdict(list)
    for opened in filter(None, (open_table(source, path, source.options.columns) for path in paths)):
        table = with_times(opened)
        table.check()
        # There may be thousands of tables.
        tables.append(replace(table, sample=table.sample[:1]))
        text = "" if {"text", "phonemes"} & table.columns.chosen.keys() else "; no text"
        forms[f"{table.form}; {table.columns}{text}"].append(source.relative(table.path))
    for form, names in forms.items():
        source.note(f"{some(names)}: {form}")
    # Tables in several folders, as train/metadata.csv and test/metadata.csv, may each list a 1.wav.
    folders = [source.relative(table.path).removesuffix(name_of(table.path)) for table in tables]
    prefixes = folders if len(set(folders)) > 1 else [""] * len(tables)
    shared = _shared_stems(tables, prefixes)
    split_by_path = dict(zip(paths, splits, strict=True))
    for table, prefix in zip(tables, prefixes, strict=True):
        yield from (reader or RowReader)(table, prefix, shared, split_by_path[table.path]).items()


def _shared_stems(tables: list[TableFile], prefixes: list[str]) -> set[int]:
    """Hashes of the paths, less their endings, that several files share. A million fit in 8 MB."""
    by_ending: dict[str, array[int]] = defaultdict(lambda: array("q"))
    # An embedded file's path may be any name, and the same in every row. These hash a tuple, to stay apart.
    embedded = array("q")
    for table, prefix in zip(tables, prefixes, strict=True):
        if "id" not in table.columns.chosen:
            name = table.columns.chosen["audio"]
            for _, record in (table.audio_rows or table.rows)():
                cell = record.get(name) if isinstance(record, dict) else None
                if isinstance(path := cell.get("path") if isinstance(cell, dict) else cell, str):
                    stem, ending = split_ending(compose(plain_path(path.strip())))
                    by_ending[ending].append(hash(prefix + stem))
                    if name in table.blobs:
                        embedded.append(hash((prefix + stem,)))
    stems = [np.asarray(embedded), *(np.unique(one) for one in by_ending.values())]
    hashes, counts = np.unique(np.concatenate(stems), return_counts=True)
    return set(hashes[counts > 1].tolist())


class RowReader:
    WAY_OUT: str | None = None

    def __init__(self, table: TableFile, prefix: str, shared: set[int], split: str | None) -> None:
        self._source, self._table, self._prefix, self._shared, self._split = table.source, table, prefix, shared, split
        self._finder, self._open_ends = AudioFinder(table.source, table.path), OpenEnds(table)
        self._probe = lru_cache(maxsize=64)(partial(probe, table.source.files))

    def items(self) -> Items:
        items = self._source.read_rows(self._table.path, self._table.rows(), self._read_row)
        return self._finder.require_some(items, self.WAY_OUT)

    def _read_row(self, record: Record, place: str, number: int) -> Items:
        if record and self._is_wanted(record):
            try:
                item = self._item(record, place)
            except ValueError as error:
                item = Rejected(place, place, "malformed row", str(error))
            if isinstance(item, Utterance):
                if item.text is None and item.phonemes is None:
                    self._table.check_row(record, place)
                self._open_ends.check(item, number)
            yield item

    def _is_wanted(self, record: Record) -> bool:
        return True

    def _locate(self, path: str, record: Record) -> str | TarMember | None:
        return self._finder.find(path)

    def _item(self, record: Record, place: str) -> Utterance | Rejected:
        table = self._table
        columns = table.columns_of(record, place)
        id = columns.label(record, "id")
        data, path = _audio(columns.value(record, "audio") if table.lists_audio else id)
        start, end = columns.span(record, place)
        id = id or self._id(path, start, record if data else None) or place
        if not data and not path:
            return Rejected(id, place, "missing", "it names no audio")
        audio = data or self._locate(path, record)
        if audio is None:
            return self._finder.missing(id, place, path)
        if table.unit != "seconds":
            per_second = 1000 if table.unit == "milliseconds" else columns.sample_rate(record) or self._rate(audio)
            start, end = (None if time is None else round(time / per_second, 9) for time in (start, end))
        fields = columns.fields(record)
        fields["split"] = fields.get("split") or self._split
        for name in table.blobs:
            fields["metadata"].pop(name, None)
        return Utterance(id, audio, start=start, end=end, source=place, **fields)

    def _rate(self, audio: str | bytes | TarMember) -> int:
        if (length := self._probe(audio)) is None:
            raise ValueError("its times count samples, and its audio's header gives no rate; add a column sample_rate")
        return length.sample_rate

    def _id(self, path: str, start: float | None, embedded: Record | None) -> str | None:
        if not path:
            return None
        path = self._prefix + compose(redact(path))
        stem = path if hash(split_ending(path)[0]) in self._shared and not embedded else less_audio_ending(path)
        if embedded and hash((split_ending(path)[0],)) in self._shared:
            # By content and not by row, so that it stays when more tables are appended.
            stem += "-" + hashlib.sha256(msgspec.msgpack.encode(embedded, enc_hook=str)).hexdigest()[:16]
        return f"{stem}@{start:.12g}" if start else stem


def _audio(cell: Any) -> tuple[bytes | None, str]:
    """A file's bytes and its path. Either may be empty."""
    if isinstance(cell, bytes):
        return cell, ""
    data, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (None, cell)
    if isinstance(cell, dict) and "array" in cell and not path:
        raise CorpusError("The table holds audio as lists of samples. Save it with the audio as files or bytes.")
    if not isinstance(path, str | int | None) or not isinstance(data, bytes | None):
        raise ValueError("its audio is neither a path nor a file's bytes")
    return data, "" if path is None else plain_path(str(path).strip())
