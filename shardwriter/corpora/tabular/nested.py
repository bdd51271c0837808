"""Values within a record's objects and lists, named as `meta.text`, `texts.0` or `segments.*.text`."""

import re
import shlex
from collections.abc import Collection, Iterator
from typing import Any

from shardwriter.corpora.names import is_audio, plain_name
from shardwriter.corpora.tabular.json_rows import Record
from shardwriter.errors import UsageError

_MOST_DEPTH = 4
_SAID = re.compile(r"(?<!con)text|transcri|sentence|utterance|caption|ortho|phrase|^words?$|^said$")
_ABOUT = re.compile(
    r".*(?:id|title|description|genres?|authors?|artist|album|name|url|link|path|file|licen[cs]e|copyright|date|time"
    r"|source|category|accent|dialect|language|speaker|gender|emotion|device|microphone|format|type|model|error)"
)


def cell_of(record: Record, name: str) -> Any:
    return record[name] if name in record else _descend(record, name.split("."))


def _descend(value: Any, steps: list[str]) -> Any:
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(value, dict):
        return _descend(value.get(step), rest)
    if isinstance(value, list) and step == "*":
        return " ".join(part.strip() for one in value if isinstance(part := _descend(one, rest), str))
    is_there = isinstance(value, list) and step.isdecimal() and len(step) < 9 and int(step) < len(value)
    return _descend(value[int(step)], rest) if is_there else None


def unread_text(record: Record, used: Collection[str] = ()) -> str | None:
    """The name of a value that could be the transcript, those with a telling name first."""
    likely = None
    for name, key, value in _strings({name: one for name, one in record.items() if name not in used}, "", "", 0):
        if _ABOUT.fullmatch(plain := plain_name(key)) or is_audio(value) or not any(map(str.isalpha, value)):
            continue
        if _SAID.search(plain):
            return name
        if " " in value.strip() or not value.isascii():
            likely = likely or name
    return likely


def refuse_unread_text(record: Record, used: Collection[str], place: str) -> None:
    """For a record that gave no text."""
    if name := unread_text(record, used):
        raise UsageError(
            f"{place}: can't tell which field is the text. It may be {name}. "
            f"Choose it with --column {shlex.quote(f'text={name}')}, or none with --column text=."
        )


def _strings(value: Any, name: str, key: str, depth: int) -> Iterator[tuple[str, str, str]]:
    if isinstance(value, str):
        yield name.removeprefix("."), key, value
    elif isinstance(value, dict) and depth < _MOST_DEPTH:
        for inner, one in value.items():
            yield from _strings(one, f"{name}.{inner}", str(inner), depth + 1)
    elif isinstance(value, list) and value and depth < _MOST_DEPTH:
        # Whole sentences in a list are versions of one text, and anything else is its pieces.
        is_whole = isinstance(value[0], str) and " " in value[0].strip()
        yield from _strings(value[0], f"{name}.{0 if is_whole else '*'}", key, depth + 1)
