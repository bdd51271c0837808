"""Times under a table's less usual names, and rows that need times and have none."""

import re
from dataclasses import replace
from typing import NamedTuple

from shardwriter.corpora.durations import Length, agree, probe
from shardwriter.corpora.names import plain_name
from shardwriter.corpora.tabular.columns import Columns
from shardwriter.corpora.tabular.json_rows import Record
from shardwriter.corpora.tabular.open import TableFile, open_table
from shardwriter.corpora.tabular.time_names import Unit, common_name, rare_name, unit_of
from shardwriter.corpora.tree.audio_finder import AudioFinder, plain_path
from shardwriter.errors import CorpusError
from shardwriter.storage.urls import redact
from shardwriter.utterance import Utterance

_MOST_PROBED = 10
_SLACK_SECONDS = 0.1
# Less than this is left out by times that only mark the speech within a clip.
_MARGIN_SECONDS = 1.0
_MOST_REMEMBERED = 100_000
_PAIR = re.compile("time|span|segment|interval", re.IGNORECASE)


class _Row(NamedTuple):
    path: str
    start: float
    end: float
    stated: float | None


def with_times(table: TableFile) -> TableFile:
    """These names also mean other things, or say where a clip was cut from, so the rows must bear them out."""
    source, chosen = table.source, table.columns.chosen
    if not table.lists_audio or chosen["audio"] in table.blobs:
        return table
    times, is_common = _time_columns(table)
    added = {field: name for field, name in times.items() if chosen.get(field) != name}
    rows = _rows(table, Columns({**chosen, **added}, mark=table.columns.mark)) if times else []
    if not rows:
        return table
    finder = AudioFinder(source, table.path)
    is_plain = not added and all(row.stated is None or agree(row.stated, row.end - row.start) for row in rows)
    probed = [
        (row, length)
        for row in ([] if is_plain else rows[:_MOST_PROBED])
        if (length := probe(source.files, finder.find(row.path)))
    ]
    unit = "samples" if unit_of(times["start"]) == "samples" else _unit_shown(probed)
    if not added:
        return replace(table, unit=unit)
    spans = [(row.start / _per_second(unit, one), row.end / _per_second(unit, one), row, one) for row, one in probed]
    # A clip that is cut already is shorter than its end in the recording.
    lie_within = bool(spans) and all(end <= one.seconds + _SLACK_SECONDS for _, end, _, one in spans)
    share_files = len({row.path for row in rows}) < len(rows)
    are_stated = "end" not in times or {agree(row.stated, b - a) for a, b, row, _ in spans if row.stated} == {True}
    if (share_files or lie_within) if is_common else lie_within and (share_files or are_stated):
        return replace(open_table(source, table.path, {**source.options.columns, **added}) or table, unit=unit)
    flags = " ".join(f"--column {field}={name}" for field, name in added.items())
    doubt = f"{redact(table.path)}:{table.line}: {' and '.join(times.values())} may be the times of spans"
    whole = "To take the whole files, give --column start= --column end=."
    if lie_within and any(one.seconds - (b - a) > _MARGIN_SECONDS for a, b, _, one in spans):
        raise CorpusError(f"{doubt}. To cut, give {flags}. {whole}")
    if not lie_within and _are_spans_in_other_unit(probed):
        raise CorpusError(
            f"{doubt}, but not in seconds. To cut, put their unit in their names, as in start_ms and end_ms, or "
            f"start_sample and end_sample. {whole}"
        )
    source.note(
        f"kept as metadata, since each row has a file of its own: {', '.join(added.values())}. To cut, give {flags}"
    )
    return table


def _are_spans_in_other_unit(probed: list[tuple[_Row, Length]]) -> bool:
    """Not so if they last about as long as their files in some unit: those are cut already."""
    fit = False
    for per_second in (1, 1000, None):
        spans = [(row.start, row.end, per_second or one.sample_rate, one.seconds) for row, one in probed]
        if all(abs(seconds - (end - start) / rate) <= _MARGIN_SECONDS for start, end, rate, seconds in spans):
            return False
        fit |= all(end / rate <= seconds + _SLACK_SECONDS for _, end, rate, seconds in spans)
    return fit


def _nested_times(record: Record) -> dict[str, str]:
    """As "segment": {"start": 1, "end": 2}, or "timestamp": [1, 2]."""
    for name, value in record.items():
        if isinstance(value, dict):
            inner = {field: common_name(field, map(str, value)) for field in ("start", "end")}
            if all(inner.values()):
                return {field: f"{name}.{key}" for field, key in inner.items()}
        elif isinstance(value, list) and len(value) == 2 and _PAIR.search(name):
            return {"start": f"{name}.0", "end": f"{name}.1"}
    return {}


def _time_columns(table: TableFile) -> tuple[dict[str, str], bool]:
    """A start with an end or a duration, if there are such, and whether their names are common ones."""
    given, chosen = table.source.options.columns, table.columns.chosen
    free = [name for name in table.names if name not in chosen.values()]
    onset = next((name for name in free if plain_name(name) == "onset"), None)
    if onset and plain_name(chosen.get("start", "")) == "offset" and "end" not in chosen and "start" not in given:
        # In phonetics, an offset is an end.
        return {"start": onset, "end": chosen["start"]}, True
    common = {field: chosen.get(field) or common_name(field, free) for field in ("start", "end", "duration")}
    names = {field: name or rare_name(field, free) for field, name in common.items() if given.get(field) != ""}
    last = "end" if common["end"] or (names.get("end") and not (common["start"] and common["duration"])) else "duration"
    first, second = names.get("start"), names.get(last)
    if not first and "start" not in given and table.sample:
        return _nested_times(table.sample[0]), False
    if not first or not second or (unit_of(first) == "samples") != (unit_of(second) == "samples"):
        return {}, False
    # Beside start_ms, a bare "length" could be in either unit.
    if unit_of(first) == "milliseconds" and not re.search(r"(s|sec)\W*$", second, re.IGNORECASE):
        return {}, False
    return {"start": first, last: second}, bool(common["start"] and common[last])


def _rows(table: TableFile, columns: Columns) -> list[_Row]:
    """The first rows, where their cells are times."""
    rows = []
    for record in table.sample:
        try:
            start, end = columns.span(record, table.path)
        except (ValueError, CorpusError):
            continue
        if end is not None and isinstance(path := columns.value(record, "audio"), str):
            rows.append(_Row(plain_path(path.strip()), start or 0.0, end, columns.stated_seconds(record)))
    return rows


def _unit_shown(probed: list[tuple[_Row, Length]]) -> Unit:
    """SpeechBrain's start and stop count samples, beside a duration in seconds."""
    units: tuple[Unit, ...] = ("milliseconds", "samples")
    for unit in units if probed else ():
        if all(row.stated and agree((row.end - row.start) / _per_second(unit, one), row.stated) for row, one in probed):
            return unit
    return "seconds"


def _per_second(unit: Unit, length: Length) -> int:
    return {"seconds": 1, "milliseconds": 1000, "samples": length.sample_rate}[unit]


class OpenEnds:
    """Refuses rows that would each get the rest of one recording."""

    def __init__(self, table: TableFile) -> None:
        self._table, self._is_meant = table, table.source.options.columns.get("end") == ""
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
