"""Records from JSON Lines, or from one JSON list."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from shardwriter.common.limits import MAX_JSON_DEPTH, MAX_LINE_BYTES, nests_too_deep
from shardwriter.corpora.tree.source import CorpusSource
from shardwriter.errors import CorpusError
from shardwriter.storage.urls import redact

Record = dict[str, Any]
# A string in place of a record says why its row can't be read.
Rows = Iterator[tuple[int, Record | str]]

_BETWEEN = re.compile(r"[\s,]*")
_TOO_DEEP = f"its JSON nests more than {MAX_JSON_DEPTH} deep"
_OPENING = re.compile(r'\s*(\[\s*)?\{\s*"')


def is_json(source: CorpusSource, path: str) -> bool:
    lines = [line[:200] for _, line in source.head(path)[:5]]
    return bool(_OPENING.match("".join(lines))) or any(line.startswith('{"') for line in lines)


def first_records(source: CorpusSource, path: str, count: int = 20) -> list[Record]:
    """For telling what a file is, so faults are left for the reading to report."""
    records = []
    if is_json(source, path):
        with suppress(CorpusError):
            for _, row in islice(json_rows(source, path, strict=False), count):
                records += [row] if isinstance(row, dict) else []
    return records


def json_rows(source: CorpusSource, path: str, strict: bool = True) -> Rows:
    head = [line.strip() for _, line in source.head(path)[:5]]
    if head and not head[0].startswith("[") and any(line[:1] + line[-1:] == "{}" for line in head):
        return ((number, parse_record(line)) for number, line in source.files.filled_lines(path, strict))
    return _document(source, path, strict)


def parse_record(text: str) -> Record | str:
    if nests_too_deep(text):
        return _TOO_DEEP
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError):
        try:
            # Python writes NaN, which is not JSON.
            value = json.loads(text.removesuffix(","), strict=False)
        except (ValueError, RecursionError) as error:
            return f"it is not JSON: {getattr(error, 'msg', error)}"
    return _record(value)


def _record(value: Any) -> Record | str:
    return value if isinstance(value, dict) else "it is not a JSON object"


def _first_of(lines: Iterator[str]) -> Iterator[str]:
    """Enough to tell what a document is, though it may have gigabytes."""
    size = 0
    while size < MAX_LINE_BYTES and (line := next(lines, None)) is not None:
        size += len(line) + 64
        yield line


def _document(source: CorpusSource, path: str, strict: bool) -> Rows:
    """A list, or objects spread over several lines. One is decoded at a time, to know its line."""
    lines = (line for _, line in source.files.lines(path, strict))
    text = "\n".join(lines if strict else _first_of(lines)).rstrip()
    opening = re.match(r"\s*\[", text)
    decoder, at, counted, line = json.JSONDecoder(strict=False), opening.end() if opening else 0, 0, 1
    while (gap := _BETWEEN.match(text, at)) and (at := gap.end()) < len(text):
        if opening and at == len(text) - 1 and text[at] == "]":
            return
        line += text.count("\n", counted, at)
        counted = at
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise CorpusError(f"{redact(path)}:{error.lineno} is not JSON: {error.msg}. Mend it.") from None
        except (ValueError, RecursionError) as error:
            fault = _TOO_DEEP if isinstance(error, RecursionError) else "a number has thousands of digits"
            raise CorpusError(f"{redact(path)}:{line} can't be read: {fault}. Mend it.") from None
        yield line, _TOO_DEEP if nests_too_deep(text[counted:at]) else _record(value)
    if opening:
        raise CorpusError(f"{redact(path)}:{line}: the list is never closed, so the file is cut short. Fetch it again.")
