"""Opening a table of any kind, and choosing its columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from shardwriter.corpora.names import are_ids, is_audio, is_text_path
from shardwriter.corpora.tabular.columns import USUAL, Columns, RecordColumns, choose_columns, require_columns, uncut
from shardwriter.corpora.tabular.header import Sheet, find_sheet
from shardwriter.corpora.tabular.json_rows import Record, Rows, first_records, is_json, json_rows
from shardwriter.corpora.tabular.nested import refuse_unread_text, unread_text
from shardwriter.corpora.tabular.time_names import Unit
from shardwriter.corpora.tree.source import CorpusSource
from shardwriter.errors import CorpusError
from shardwriter.storage.urls import redact
from shardwriter.text.symbols import are_ipa_words


@dataclass(frozen=True)
class TableFile:
    """`audio_rows` gives only the audio's paths, faster than `rows`. `blobs` are columns of files.

    `unit` is that of its spans' times, where their columns' names don't settle it.
    """

    source: CorpusSource
    path: str
    form: str
    names: list[str]
    sample: list[Record]
    columns: Columns
    rows: Callable[[], Rows]
    audio_rows: Callable[[], Rows] | None = None
    line: int = 1
    blobs: list[str] = field(default_factory=list)
    by_record: RecordColumns | None = None
    unit: Unit = "seconds"

    def columns_of(self, record: Record, place: str) -> Columns:
        return self.by_record.of(record, place) if self.by_record else self.columns

    @property
    def lists_audio(self) -> bool:
        return "audio" in self.columns.chosen

    @property
    def has_text(self) -> bool:
        chosen = self.columns.chosen
        unread = (unread_text(record, chosen.values()) for record in self.sample)
        return bool({"text", "phonemes"} & chosen.keys() or self._prose() or any(unread))

    def check(self) -> None:
        place, chosen, given = f"{redact(self.path)}:{self.line}", self.columns.chosen, self.source.options.columns
        require_columns(given, self.names, place, is_flat=self.columns.textual)
        lacking = None if self.lists_audio or {"id", "text"} <= chosen.keys() else "audio"
        if not lacking and not {"text", "phonemes"} & {*chosen, *given} and self._prose():
            lacking = "text"
        if lacking:
            none = ", or none with --column text=" if lacking == "text" else ""
            raise CorpusError(
                f"{place}: can't tell which column is the {lacking}. Its columns are {', '.join(self.names)}. "
                f"Choose one with --column {lacking}=NAME{none}."
            )

    def check_row(self, record: Record, place: str) -> None:
        """For a row that gave no text."""
        if not {"text", "phonemes"} & {*self.columns.chosen, *self.source.options.columns}:
            refuse_unread_text(record, [*self.columns.chosen.values(), *self.blobs], place)

    def _prose(self) -> bool:
        """Whether a column that no field takes could be the transcripts."""
        return any(
            isinstance(value, str) and (" " in value.strip() or not value.isascii() or name.isdecimal())
            for record in self.sample
            for name, value in record.items()
            if name not in self.columns.chosen.values()
        )


def open_table(source: CorpusSource, path: str, given: Mapping[str, str]) -> TableFile | None:
    if source.form_of(path) == "parquet":
        return _parquet_table(source, path, given)
    if is_json(source, path):
        return _json_table(source, path, given)
    sheet = find_sheet(source, path, given)
    return _text_table(sheet, given) if sheet else None


def _text_table(sheet: Sheet, given: Mapping[str, str]) -> TableFile:
    sample = [dict(zip(sheet.names, row, strict=False)) for row in sheet.sample]
    place = f"{redact(sheet.path)}:{sheet.line}"
    given = _with_paths(sheet.names, sample, given, place)
    if not sheet.has_header:
        given = _by_place(sheet.names, sample, given) | given
    chosen = choose_columns(sheet.names, given, USUAL, place)
    columns = Columns(chosen, textual=True, mark=sheet.mark, in_words=_in_words(chosen, sample))
    form = sheet.describe(f", header on line {sheet.line}" if sheet.has_header else ", no header")
    rows = partial(sheet.records, chosen)
    return TableFile(sheet.source, sheet.path, form, sheet.names, sample, columns, rows, line=sheet.line)


def _json_table(source: CorpusSource, path: str, given: Mapping[str, str]) -> TableFile | None:
    sample = first_records(source, path, 200)
    if not sample:
        return None
    names = list(dict.fromkeys(name for record in sample for name in record))
    place = f"{redact(path)}:{source.head(path)[0][0]}"
    given = _with_paths(list(sample[0]), sample, given, place)
    known = RecordColumns(given, USUAL)
    chosen = {field: name for record in sample for field, name in known.of(record, place).chosen.items()}
    by_record = RecordColumns(given, USUAL, _in_words(chosen, sample))
    rows = partial(json_rows, source, path)
    return TableFile(source, path, "JSON", names, sample, Columns(chosen), rows, by_record=by_record)


def _parquet_table(source: CorpusSource, path: str, given: Mapping[str, str]) -> TableFile:
    from shardwriter.corpora.tabular.parquet import parquet_columns, parquet_paths, parquet_rows

    names, blobs = parquet_columns(source, path)
    light = parquet_rows(source, path, [name for name in names if name not in blobs])
    sample = [record for _, record in islice(light, 20) if isinstance(record, dict)]
    embedded = choose_columns(blobs, {}, ["audio"], redact(path)) or ({"audio": blobs[0]} if len(blobs) == 1 else {})
    given = uncut(given) if embedded else given
    given = _with_paths(names, sample, {**embedded, **given}, redact(path))
    chosen = choose_columns(names, given, USUAL, redact(path))
    columns = Columns(chosen, in_words=_in_words(chosen, sample))
    rows, paths = partial(parquet_rows, source, path), partial(parquet_paths, source, path, chosen.get("audio", ""))
    return TableFile(source, path, "Parquet", names, sample, columns, rows, paths, blobs=blobs)


def _in_words(chosen: Mapping[str, str], sample: list[Record]) -> bool | None:
    return are_ipa_words(Columns(chosen).value(record, "phonemes") for record in sample)


def _with_paths(names: list[str], sample: list[Record], given: Mapping[str, str], place: str) -> dict[str, str]:
    """If no column has a usual name for the audio or the text, the only one that holds such files' names is taken."""
    found = dict(given)
    for role, is_path in (("audio", is_audio), ("text", is_text_path)):
        if role not in given and not choose_columns(names, given, [role], place):
            holding = [name for name in names if any(is_path(str(record.get(name))) for record in sample[:20])]
            # Beside sentences, such a file is where they were taken from.
            has_sentences = role == "text" and any(unread_text(record, holding) for record in sample[:20])
            if len(holding) == 1 and not has_sentences:
                found[role] = holding[0]
    return found


def _by_place(names: list[str], sample: list[Record], given: Mapping[str, str]) -> dict[str, str]:
    """With no header: a path and a text, and perhaps a speaker's number, as in Tacotron's and VITS's file lists."""
    rest = [name for name in names if name not in given.values()]
    whole = [record for record in sample if len(record) >= len(names)]
    numbers = [name for name in rest if all(record[name].isdecimal() for record in whole)]
    texts = [name for name in rest if not all(record[name].replace(".", "").isdecimal() for record in whole)]
    if len(texts) != 1 or "text" in given or are_ids([record[texts[0]] for record in whole]):
        return {}
    is_vits = len(rest) == 2 and len(numbers) == 1 and len({record[numbers[0]] for record in whole}) < len(whole)
    return {"text": texts[0]} | ({"speaker": numbers[0]} if is_vits else {})
