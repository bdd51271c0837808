"""Numbers as spreadsheets write them."""

import math
import re
from collections.abc import Iterable
from typing import Any

from shardwriter.errors import CorpusError

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_COMMA = re.compile(r"[-+]?(\d*|\d{1,3}([. \u00a0\u202f']\d{3})+),\d+([eE][-+]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[-+]?\d{1,3}([, \u00a0\u202f']\d{3})+(\.\d+)?", re.ASCII)
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)", re.ASCII)
_INTEGER = re.compile(r"0|-?[1-9]\d{0,14}", re.ASCII)
_POWER = re.compile(r"-?\d[eE][-+]\d\d", re.ASCII)
_FRACTION = re.compile(r"-?(0|[1-9]\d*)[.,]\d+([eE][-+]?\d{1,2})?", re.ASCII)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells prove, if they prove just one."""
    proven = {
        "," if "," in cell else "." for cell in cells if _FRACTION.fullmatch(cell) and not _EITHER.fullmatch(cell)
    }
    return proven.pop() if len(proven) == 1 else None


def parse_seconds(value: Any, mark: str | None, place: str) -> float:
    """Raises ValueError for what is no time, and CorpusError for what could be two."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"{value!r} is not a number of seconds")
    try:
        seconds = _parse(value.strip(), mark, place) if isinstance(value, str) else float(value)
    except OverflowError:
        raise ValueError("a time is too large to be a number of seconds") from None
    if not math.isfinite(seconds):
        raise ValueError(f"{value!r} is not a number of seconds")
    return seconds


def stated_number(value: Any, mark: str | None = None, in_thousands: bool = False) -> float | None:
    """A time that cuts nothing. Corpora write 0, -1, NaN and N/A where they don't know it."""
    if isinstance(value, str):
        value = re.sub(r"(?<=\d) ?(s|secs?|seconds)$", "", value.strip())
        if _EITHER.fullmatch(value) and value[-4] != (mark or "."):
            value = re.sub("[.,]", "" if in_thousands else ".", value)
            mark = None
    try:
        number = parse_seconds(value, mark, "")
    except ValueError:
        return None
    return number if number > 0 else None


def _parse(text: str, mark: str | None, place: str) -> float:
    if _EITHER.fullmatch(text) and text[-4] != (mark or "."):
        small, large = text.replace(",", "."), re.sub("[.,]", "", text)
        raise CorpusError(
            f"{place}: {text!r} is ambiguous: it could be {small} or {large} seconds. "
            "Write all times with one decimal mark and no thousands separator."
        )
    if _PLAIN.fullmatch(text):
        return float(text)
    if _COMMA.fullmatch(text):
        return float(re.sub(r"[^-+\deE,]", "", text).replace(",", "."))
    if _GROUPED.fullmatch(text):
        return float(re.sub(r"[^-+\d.]", "", text))
    if clock := _CLOCK.fullmatch(text):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    return math.nan


def typed(cell: str, mark: str | None) -> Any:
    """A number or a boolean, so that it can be filtered on, where nothing is lost by it: 001 stays text."""
    if _INTEGER.fullmatch(cell):
        return int(cell)
    if _POWER.fullmatch(cell):
        return float(cell)
    if _FRACTION.fullmatch(cell) and not ("," in cell and mark != "," and _EITHER.fullmatch(cell)):
        return float(cell.replace(",", "."))
    return {"true": True, "false": False}.get(cell.lower(), cell) if len(cell) < 6 else cell
