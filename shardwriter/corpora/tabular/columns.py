"""Which of a record's columns is which field of an utterance."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from shardwriter.corpora.names import plain_name
from shardwriter.corpora.options import WAIVABLE
from shardwriter.corpora.tabular.json_rows import Record
from shardwriter.corpora.tabular.nested import cell_of
from shardwriter.corpora.tabular.numbers import parse_seconds, stated_number, typed
from shardwriter.corpora.tabular.time_names import length_names, unit_of
from shardwriter.errors import CorpusError, UsageError
from shardwriter.text.files import compose
from shardwriter.text.symbols import ready_symbols

# Earlier names win. A field with none is taken only from a column that the user names.
USUAL = {
    "id": "id uttid utteranceid segmentid key uid utt".split(),
    "audio": (
        "audiofilepath audiopath audiofile audiofilename audio wavpath wavfile wavfilename wavfilepath wav filepath "
        "filename file path audiourl clip"
    ).split(),
    "text": (
        "text normalizedtext textnormalized normalisedtext transcript transcription sentence txt wrd rawtext "
        "rawtranscription textoriginal"
    ).split(),
    "speaker": "speaker speakerid speakername spk spkid clientid".split(),
    "language": "language lang locale languagecode".split(),
    "phonemes": ["phonemes"],
    "split": ["split"],
    "start": "offset start starttime begintime begin".split(),
    "end": "end endtime".split(),
    "duration": ["duration"],
    "recording": ["recordingid"],
    "position": [],
    "channel": [],
}
LABELS = ("id", "text", "speaker", "language", "phonemes", "split", "recording", "position", "duration")


@lru_cache(maxsize=1024)
def metadata_name(header: str) -> str:
    """Both "Up Votes" and "up_votes" are up_votes, however a spreadsheet's header was retyped."""
    return re.sub(r"[\s-]+", "_", compose(header).lower())


def check_fields(given: Mapping[str, str], fields: Collection[str]) -> None:
    if unknown := [field for field in given if field not in fields and (given[field] or field not in WAIVABLE)]:
        raise UsageError(f"--column has no field {unknown[0]!r} here. Choose from {', '.join(fields)}.")


def require_columns(given: Mapping[str, str], names: Collection[str], place: str, is_flat: bool = False) -> None:
    known = set(map(plain_name, names))
    for field, name in given.items():
        if name and plain_name(name) not in known and (is_flat or not _is_within(name, names)):
            raise UsageError(f"--column {field}={name}: {place} has no such column. It has {', '.join(names)}.")


def _is_within(name: str, names: Collection[str]) -> bool:
    return name not in names and "." in name and name.partition(".")[0] in names


def uncut(given: Mapping[str, str]) -> dict[str, str]:
    """For audio that comes with its record. It is cut already, and its times say where it came from."""
    return dict(given) if given.get("start") or given.get("end") else {**given, "start": "", "end": ""}


def choose_columns(
    names: Collection[str], given: Mapping[str, str], fields: Iterable[str], place: str
) -> dict[str, str]:
    """Each field's column. `given` overrides the usual names, and an empty name in it leaves a field out."""
    by_plain: dict[str, list[str]] = {}
    for name in names:
        by_plain.setdefault(plain_name(name), []).append(name)
    claimed = set(map(plain_name, given.values()))
    chosen = {}
    for field in fields:
        if given.get(field) == "":
            continue
        if _is_within(given.get(field, ""), names):
            chosen[field] = given[field]
            continue
        wanted = [plain_name(given[field])] if field in given else [one for one in USUAL[field] if one not in claimed]
        found = next((by_plain[one] for one in wanted if one in by_plain), [])
        found = [name for name in found if name == given.get(field)] or found
        if len(found) > 1:
            raise CorpusError(
                f"{place}: the columns {' and '.join(map(repr, found))} could each be the {field}. "
                f"Rename one, or choose with --column {field}=NAME."
            )
        if found:
            chosen[field] = found[0]
    return chosen


@dataclass(frozen=True)
class Columns:
    """Reads records. `textual` says that every cell is text, and `mark` is then their decimal mark, if known.

    `in_words` says whether the phonemes' strings hold whole words, if known.
    """

    chosen: Mapping[str, str]
    textual: bool = False
    mark: str | None = None
    in_words: bool | None = None

    def __str__(self) -> str:
        return ", ".join(f"{field}={name}" for field, name in self.chosen.items())

    def value(self, record: Record, field: str) -> Any:
        value = cell_of(record, self.chosen[field]) if field in self.chosen else None
        return None if value == "" or (isinstance(value, float) and math.isnan(value)) else value

    def label(self, record: Record, field: str) -> str | None:
        value = self.value(record, field)
        if value is None or isinstance(value, str):
            return value if field == "id" or value is None else compose(value.strip())
        if not isinstance(value, int | float):
            raise ValueError(f"its {field} is a {type(value).__name__}, not text")
        # A column of integers with a gap in it is saved as floats.
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    def fields(self, record: Record) -> dict[str, Any]:
        """Keyword arguments for an Utterance, but for its id, audio and span. Raises ValueError for a bad cell."""
        fields: dict[str, Any] = {}
        for field in self.chosen:
            if field in ("text", "speaker", "language", "split", "recording"):
                fields[field] = self.label(record, field)
            elif field in ("position", "channel") and (label := self.label(record, field)) is not None:
                if not (label.isdecimal() and len(label) < 10):
                    raise ValueError(f"its {field} {label!r} is not a whole number")
                fields[field] = int(label)
            elif field == "phonemes":
                listed = isinstance(value := self.value(record, field), list)
                if any(isinstance(one, dict | list | bytes | None) for one in (value if listed else [value or ""])):
                    raise ValueError("its phonemes are not symbols; to leave them out, give --column phonemes=")
                cell = [str(one) for one in value if one != ""] if listed else str(value or "")
                fields[field] = ready_symbols(cell, self.in_words) or None
        used = {name for field, name in self.chosen.items() if field != "duration"}
        rest = {name: value for name, value in record.items() if name not in used and value not in (None, "")}
        if self.textual:
            rest = {metadata_name(name): typed(compose(value), self.mark) for name, value in rest.items()}
        fields["metadata"] = rest
        fields["duration"] = self.stated_seconds(record)
        return fields

    def span(self, record: Record, place: str) -> tuple[float | None, float | None]:
        """A duration alone is a rounded length of the whole file, so it cuts nothing."""
        start, end = self._seconds(record, "start", place), self._seconds(record, "end", place)
        if start is not None and end is None and (duration := self._seconds(record, "duration", place)):
            end = round(start + duration, 9)
        return start, end

    def stated_seconds(self, record: Record) -> float | None:
        """How long the record says that its sound lasts, unless that is what cuts the span."""
        names = length_names(tuple(record))
        has_start, has_end = (self.value(record, field) is not None for field in ("start", "end"))
        if name := self.chosen.get("duration"):
            if has_start and not has_end:
                return None
        elif not (name := names.get("duration")):
            name = names.get("samples") if "sample_rate" in names else None
        if name:
            seconds = self._stated(record, name)
            rate = self.sample_rate(record) if unit_of(name) == "samples" else None
            return seconds / rate if seconds and rate else seconds
        if has_start or has_end or not {"start", "end"} <= names.keys():
            return None
        # Times that cut nothing must be those of a clip that is cut already.
        start, end = self._stated(record, names["start"]) or 0.0, self._stated(record, names["end"]) or 0.0
        return round(end - start, 9) if end > start else None

    def sample_rate(self, record: Record) -> float | None:
        name = length_names(tuple(record)).get("sample_rate")
        return stated_number(record[name], self.mark, in_thousands=True) if name else None

    def _stated(self, record: Record, name: str) -> float | None:
        number = stated_number(cell_of(record, name), self.mark, in_thousands=unit_of(name) != "seconds")
        return number and number / _per_second(name)

    def _seconds(self, record: Record, field: str, place: str) -> float | None:
        value = self.value(record, field)
        if value is None:
            return None
        return parse_seconds(value, self.mark, place) / _per_second(self.chosen[field])


def _per_second(name: str) -> int:
    return 1000 if unit_of(name) == "milliseconds" else 1


class RecordColumns:
    """For JSON, where each record has its own keys."""

    def __init__(self, given: Mapping[str, str], fields: Collection[str], in_words: bool | None = None) -> None:
        self.given, self._fields, self._in_words = given, fields, in_words
        self._known: dict[tuple[str, ...], Columns] = {}

    def of(self, record: Record, place: str) -> Columns:
        if (keys := tuple(record)) not in self._known:
            if len(self._known) > 1000:
                self._known.clear()
            self._known[keys] = Columns(choose_columns(keys, self.given, self._fields, place), in_words=self._in_words)
        return self._known[keys]
