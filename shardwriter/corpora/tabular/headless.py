"""Manifests with fixed columns and no header, perhaps after a trip through a spreadsheet."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import dropwhile

from shardwriter.corpora.tabular.delimited import DELIMITERS, Dialect, choose_dialect
from shardwriter.corpora.tree.source import CorpusSource


@dataclass(frozen=True)
class Headless:
    """`line` is the first row's."""

    path: str
    dialect: Dialect
    line: int
    is_usual: bool = True

    def rows(self, source: CorpusSource) -> Iterator[tuple[int, list[str] | str]]:
        above = [number for number, _ in source.head(self.path) if number < self.line]
        titles = f", {len(above)} title lines not read" if above else ""
        if titles or not self.is_usual:
            source.note(f"{source.relative(self.path)}: {DELIMITERS[self.dialect.delimiter]}{titles}")
        return self.dialect.rows(dropwhile(lambda pair: pair[0] < self.line, source.files.lines(self.path)))


def find_headless(
    source: CorpusSource,
    path: str,
    usual: str,
    is_row: Callable[[list[str]], bool],
    is_title: Callable[[list[str]], bool],
) -> Headless | None:
    """The delimiter that gives the most rows. With the `usual` one, quotes are plain text."""
    head = source.head(path)

    def fitting(delimiter: str) -> list[str]:
        ways = (Dialect(delimiter, "never"), Dialect(delimiter))
        return [line for _, line in head if delimiter in line and any(is_row(way.split(line)) for way in ways)]

    rows = {delimiter: fitting(delimiter) for delimiter in dict.fromkeys([usual, *DELIMITERS])}
    delimiter = max(rows, key=lambda one: len(rows[one]))
    if not rows[delimiter]:
        return None
    dialect = choose_dialect(delimiter, rows[delimiter], bare=delimiter == usual)
    first = next((number for number, line in head if not is_title(dialect.split(line))), head[0][0])
    return Headless(path, dialect, first, delimiter == usual)
