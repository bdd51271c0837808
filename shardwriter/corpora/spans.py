"""Times under a table's less usual names, and rows that need times and have none."""

import re

import soundfile

from shardwriter.corpora.columns import Columns, in_milliseconds, plain_name
from shardwriter.corpora.finder import AudioFinder, plain_path
from shardwriter.corpora.source import Source
from shardwriter.corpora.tables import Table, open_table
from shardwriter.errors import CorpusError
from shardwriter.storage.store import redact
from shardwriter.utterance import Utterance

_UNIT = r"(?:time)?(?:in)?(?:s|secs?|seconds|ms|msecs?|millis|milliseconds)?"
_NAMES = {
    "start": re.compile(rf"(?:seg|segment|t)?(?:start|begin|offset|onset|from){_UNIT}|tmin|xmin"),
    "end": re.compile(rf"(?:seg|segment|t)?(?:end|stop|to|finish){_UNIT}|tmax|xmax"),
    "duration": re.compile(rf"(?:duration|dur|length|len){_UNIT}"),
}
_MOST_PROBED = 10
_SLACK_SECONDS = 0.1
_MOST_REMEMBERED = 100_000


def with_times(source: Source, table: Table) -> Table:
    """These names also mean other things, or say where a clip was cut from, so the rows must bear them out."""
    given, chosen = source.options.columns, table.columns.chosen
    if not table.lists_audio or chosen["audio"] in table.blobs:
        return table
    times = {field: chosen[field] for field in _NAMES if field in chosen}
    for field, pattern in _NAMES.items():
        if field not in times and field not in given and not (field == "duration" and "end" in times):
            free = [name for name in table.names if name not in chosen.values() and pattern.fullmatch(plain_name(name))]
            if free:
                times[field] = free[0]
    last = "end" if "end" in times else "duration"
    added = {field: times[field] for field in ("start", last) if field in times and field not in chosen}
    if not added or not {"start", last} <= times.keys():
        return table
    # Beside start_ms, a bare "length" could be in either unit.
    if in_milliseconds(times["start"]) and not re.search(r"(s|sec)\W*$", times[last], re.IGNORECASE):
        return table
    if not (spans := _spans(table, Columns({**chosen, **added}, mark=table.columns.mark))):
        return table
    if len({path for path, _ in spans}) < len(spans) or _lie_within(source, table, spans[:_MOST_PROBED]):
        return open_table(source, table.path, {**given, **added}) or table
    flags = " ".join(f"--column {field}={name}" for field, name in added.items())
    source.note(
        f"kept as metadata, since each row has a file of its own: {', '.join(added.values())}. To cut, give {flags}"
    )
    return table


def _spans(table: Table, columns: Columns) -> list[tuple[str, float]]:
    """The first rows' paths and ends, where those are times."""
    spans = []
    for record in table.sample:
        try:
            end = columns.span(record, table.path)[1]
        except (ValueError, CorpusError):
            continue
        if end is not None and isinstance(path := columns.value(record, "audio"), str):
            spans.append((plain_path(path.strip()), end))
    return spans


def _lie_within(source: Source, table: Table, spans: list[tuple[str, float]]) -> bool:
    """A clip that is cut already is shorter than its end in the recording."""
    finder, fits = AudioFinder(source, table.path), []
    for path, end in spans:
        if audio := finder.find(path):
            try:
                with source.files.open(audio, 2**16) as file:
                    fits.append(end <= soundfile.info(file).duration + _SLACK_SECONDS)
            except (CorpusError, soundfile.SoundFileError):
                continue
    return bool(fits) and all(fits)


class OpenEnds:
    """Refuses rows that would each get the rest of one recording."""

    def __init__(self, source: Source, table: Table) -> None:
        self._table, self._is_meant = table, source.options.columns.get("end") == ""
        self._seen: dict[int, tuple[int, int, int, int]] = {}

    def check(self, item: Utterance, number: int) -> None:
        if self._is_meant or item.end is not None or not isinstance(item.audio, str):
            return
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.clear()
        numbers = [
            one for name, one in (item.metadata or {}).items() if name != "duration" and isinstance(one, int | float)
        ]
        row = (number, hash((item.text, item.start or 0)), hash(item.id), hash(repr(numbers)))
        first = self._seen.setdefault(hash((item.audio, item.channel)), row)
        # A repeated id, with nothing that could be a time, is a duplicate and is rejected as one.
        if first[1] != row[1] and first[2:] != row[2:]:
            raise CorpusError(
                f"{redact(self._table.path)}:{number}: this row and row {first[0]} are different utterances of "
                f"{redact(item.audio)}, but have no end. The columns are {', '.join(self._table.names)}. "
                "Choose the times with --column start=NAME and --column end=NAME or duration=NAME, "
                "or give --column end= if each row does run to the file's end."
            )
