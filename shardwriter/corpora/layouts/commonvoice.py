"""Common Voice: a folder for each locale, with clips/ and TSVs that overlap."""

from collections import defaultdict
from collections.abc import Iterator

from shardwriter.corpora.durations import DurationList
from shardwriter.corpora.names import join, less_audio_ending, name_of, parent_of, plain_name, stem_of
from shardwriter.corpora.tabular.columns import Columns, choose_columns
from shardwriter.corpora.tabular.header import Sheet, find_sheet
from shardwriter.corpora.tabular.json_rows import Record
from shardwriter.corpora.tree.audio_finder import AudioFinder, plain_path
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import UsageError
from shardwriter.storage.urls import redact
from shardwriter.text.files import compose
from shardwriter.utterance import Utterance

EXPECTS = "TSVs with client_id, path and sentence, beside clips/"
OPTIONS = ("audio_root", "split")
IS_TABLE = True
_DURATIONS = "clip_durations.tsv"
_SPLITS = ("train", "dev", "test")
_GIVEN = {"audio": "path", "text": "sentence", "speaker": "client_id", "language": "locale"}


def find(source: CorpusSource) -> list[str]:
    return [path for path in source.manifests if _sheet(source, path)]


def claims(source: CorpusSource, paths: list[str]) -> list[str]:
    return [join(parent_of(path), _DURATIONS) for path in paths]


def _sheet(source: CorpusSource, path: str) -> Sheet | None:
    if not any("client" in line.lower() for _, line in source.head(path)[:30]):
        return None
    sheet = find_sheet(source, path, {})
    return sheet if sheet and {"clientid", "path", "sentence"} <= set(map(plain_name, sheet.names)) else None


def read(source: CorpusSource, paths: list[str]) -> Items:
    locales: dict[str, dict[str, str]] = defaultdict(dict)
    for path in paths:
        locales[parent_of(path)][stem_of(path)] = path
    chosen = {folder: _choose(source, tables) for folder, tables in locales.items()}
    taken = [path for tables in chosen.values() for path in tables.values()]
    source.note_files("manifests", taken)
    source.note_files("not read (choose one with --split)", [path for path in paths if path not in taken])
    for tables in chosen.values():
        finder = AudioFinder(source, next(iter(tables.values())), prefer="clips")
        yield from finder.require_some(_read_locale(source, tables, finder))


def _choose(source: CorpusSource, tables: dict[str, str]) -> dict[str, str]:
    wanted = source.options.split
    if wanted is None and (source.named or len(tables) == 1):
        return tables
    chosen = {name: tables[name] for name in ([wanted] if wanted else (*_SPLITS, "validated")) if name in tables}
    if not chosen:
        folder = source.relative(parent_of(next(iter(tables.values()))))
        raise UsageError(f"{folder} has no {wanted or 'validated'}.tsv. Choose from {', '.join(tables)} with --split.")
    return chosen


def _read_locale(source: CorpusSource, tables: dict[str, str], finder: AudioFinder) -> Items:
    """validated.tsv repeats the rows of the splits, so it gives only the clips that they leave out."""
    in_splits: set[str] = set()
    durations = DurationList(_durations(source, parent_of(next(iter(tables.values())))))
    for name, path in sorted(tables.items(), key=lambda pair: pair[0] == "validated"):
        for item in _read_table(source, path, finder, durations):
            if name in _SPLITS:
                in_splits.add(item.id)
            if name != "validated" or item.id not in in_splits:
                yield item


def _durations(source: CorpusSource, folder: str) -> Iterator[tuple[str, float | None]]:
    path = join(folder, _DURATIONS)
    sheet = find_sheet(source, path, {}) if source.files.is_file(path) else None
    if sheet:
        columns = Columns(choose_columns(sheet.names, {}, ["audio"], redact(path)), True, sheet.mark)
        for _, record in sheet.records({}):
            if isinstance(record, dict):
                yield columns.value(record, "audio"), columns.stated_seconds(record)


def _read_table(source: CorpusSource, path: str, finder: AudioFinder, durations: DurationList) -> Items:
    sheet, split = _sheet(source, path), stem_of(path) if stem_of(path) in _SPLITS else None
    assert sheet
    chosen = choose_columns(sheet.names, _GIVEN, _GIVEN, f"{source.relative(path)}:{sheet.line}")
    columns = Columns(chosen, True, sheet.mark)

    def read_row(record: Record, place: str, _: int) -> Items:
        clip = plain_path(columns.value(record, "audio") or "")
        id = compose(less_audio_ending(name_of(clip))) or place
        if (audio := finder.find(clip)) is None:
            yield finder.missing(id, place, clip)
            return
        fields = columns.fields(record)
        # Early releases have no column for the locale.
        fields["language"] = fields.get("language") or _locale(id, name_of(parent_of(path)))
        fields["duration"] = fields["duration"] or durations.get(clip)
        yield Utterance(id, audio, split=split, source=place, **fields)

    return source.read_rows(path, sheet.records(chosen), read_row)


def _locale(id: str, folder: str) -> str | None:
    if id.startswith("common_voice_"):
        return id.split("_")[2]
    return folder if len(folder.partition("-")[0]) == 2 else None
