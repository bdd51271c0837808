"""Praat's text format, long or short.

Both forms are the same strings and numbers, and the long one only adds labels. The counts that they state are checked:
praatio would read a cut file, or a short one with no final newline, as a shorter transcript.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from shardwriter.errors import CorpusError
from shardwriter.text.files import compose
from shardwriter.utterance import Interval

_TOKEN = re.compile(r'"((?:[^"]++|"")*+)"|\[[^\]\n]*\]|![^\n]*|(?<![\w.])([-+]?[\d.][\d.,]*(?:[eE][-+]?\d+)?)')


class Tier(NamedTuple):
    name: str
    intervals: list[Interval]


def parse_tiers(text: str, name: str) -> list[Tier]:
    """The tiers of intervals, each without its unlabelled ones."""
    tokens = _Tokens(text, name)
    if not tokens.string().startswith("ooTextFile") or tokens.string() != "TextGrid":
        raise tokens.fault()
    tokens.number(), tokens.number()
    tiers = []
    for _ in range(0 if "<absent>" in text[:200] else int(tokens.number())):
        kind, title = tokens.string(), tokens.string()
        tokens.number(), tokens.number()
        count = int(tokens.number())
        if kind == "IntervalTier":
            intervals = [Interval(tokens.number(), tokens.number(), tokens.string()) for _ in range(count)]
            tiers.append(Tier(title, [interval for interval in intervals if interval.label]))
        else:
            for _ in range(count):
                tokens.number(), tokens.string()
    tokens.finish()
    return tiers


class _Tokens:
    def __init__(self, text: str, name: str) -> None:
        self._text, self._name, self._at = text, name, 0
        self._matches: Iterator[re.Match[str]] = (match for match in _TOKEN.finditer(text) if match.lastindex)

    def string(self) -> str:
        return compose(" ".join(self._next(1).replace('""', '"').split()))

    def number(self) -> float:
        try:
            value = float(self._next(2).replace(",", "."))
        except ValueError:
            raise self.fault() from None
        if abs(value) > 1e12:
            raise self.fault()
        return value

    def finish(self) -> None:
        if match := next(self._matches, None):
            self._at = match.start()
            raise self.fault()

    def fault(self) -> CorpusError:
        line = self._text.count("\n", 0, self._at) + 1
        return CorpusError(f"{self._name}:{line} is not a whole TextGrid in Praat's long or short text form.")

    def _next(self, group: int) -> str:
        match = next(self._matches, None)
        self._at = match.start() if match else len(self._text)
        if match is None or match.lastindex != group:
            raise self.fault()
        return match[group]
