"""Rows of delimited text.

The csv module takes one quoting rule for a whole file, and a bare quote then swallows the rows after it. Speech
manifests mix quoted cells with quotes that are text, so this decides for each cell.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

from shardwriter.corpora.names import AUDIO_NAME, is_audio

# Each row with its first line's number. A string says why a row can't be split.
Cells = Iterator[tuple[int, list[str] | str]]

DELIMITERS = {"\t": "tabs", "|": "pipes", ";": "semicolons", ",": "commas"}
_MOST_LINES_IN_CELL = 50


@cache
def _quoted_cell(delimiter: str) -> re.Pattern[str]:
    return re.compile(rf' *"((?:[^"]++|"")*+)(?:(") *(?={re.escape(delimiter)}|\Z)|\Z)')


@dataclass(frozen=True)
class Dialect:
    """`quoting` says when quotes around a cell are not text: always, only where the cell needs them, or never."""

    delimiter: str
    quoting: Literal["always", "needed", "never"] = "always"
    width: int = 0

    def split(self, line: str) -> list[str]:
        return self._cells(line)[0]

    def rows(self, lines: Iterable[tuple[int, str]]) -> Cells:
        """Those that aren't empty."""
        source = iter(lines)
        ahead: deque[tuple[int, str]] = deque()
        while pair := (ahead.popleft() if ahead else next(source, None)):
            number, line = pair
            cells, is_open = self._cells(line)
            if is_open:
                joined = self._continue(line, ahead, source)
                if joined is None and self.quoting == "always" and self.delimiter in ",;":
                    yield number, 'a quote is opened and never closed; write a quote within a cell as ""'
                    continue
                cells = joined or cells
            if any(cells):
                yield number, cells

    def _cells(self, line: str) -> tuple[list[str], bool]:
        """The cells, and whether a quote was left open."""
        plain = [cell.strip() for cell in line.split(self.delimiter)]
        if '"' not in line or self.quoting == "never":
            return plain, False
        cells, start, is_open = [], 0, False
        while start <= len(line):
            quoted = _quoted_cell(self.delimiter).match(line, start)
            if quoted and quoted[2] and (self.quoting == "always" or self._needs_quotes(quoted[1])):
                cell, end = quoted[1].replace('""', '"'), quoted.end()
            else:
                is_open = is_open or bool(quoted and not quoted[2])
                end = found if (found := line.find(self.delimiter, start)) >= 0 else len(line)
                cell = line[start:end]
            cells.append(cell.strip())
            start = end + 1
        if self.quoting == "needed" and len(cells) < len(plain) == self.width and "\n" not in line:
            return plain, False
        return cells, is_open

    def _needs_quotes(self, cell: str) -> bool:
        return '"' in cell or self.delimiter in cell or "\n" in cell

    def _continue(
        self, line: str, ahead: deque[tuple[int, str]], source: Iterator[tuple[int, str]]
    ) -> list[str] | None:
        """The row, if its open quote closes on a later line with no other row in between."""
        text = line
        for count in range(_MOST_LINES_IN_CELL):
            if count == len(ahead):
                if (pair := next(source, None)) is None:
                    return None
                ahead.append(pair)
            if self._is_row(line) and self._is_row(ahead[count][1]):
                return None
            text += "\n" + ahead[count][1]
            cells, is_open = self._cells(text)
            if not is_open:
                if not _closes(text, self.delimiter):
                    return None
                for _ in range(count + 1):
                    ahead.popleft()
                return cells
        return None

    def _is_row(self, line: str) -> bool:
        return bool(AUDIO_NAME.search(line)) or (
            self.delimiter in "\t|" and line.count(self.delimiter) >= self.width - 1
        )


def _closes(text: str, delimiter: str) -> bool:
    """Whether every line break lies within a well-formed quoted cell."""
    mark = re.escape(delimiter)
    return "\n" not in re.sub(rf'(?:\A|(?<={mark})) *"(?:[^"]++|"")*+" *(?={mark}|\Z)', "", text)


def choose_dialect(delimiter: str, lines: list[str], bare: bool = False) -> Dialect:
    """From the header, if there is one, and the first rows. `bare` is for layouts whose quotes are text, as a rule."""
    width = len(Dialect(delimiter).split(lines[0]))
    cells = [cell.strip() for line in lines for cell in line.split(delimiter)]
    wrapped = [cell for cell in cells if len(cell) > 1 and cell[0] == cell[-1] == '"']
    # Nobody types quotes around a name, so those come from a writer that quotes every cell.
    names_quoted = any(is_audio(cell[1:-1]) for cell in wrapped) or all(
        re.match(rf' *"[^"]*" *{re.escape(delimiter)}', line) for line in lines
    )
    if delimiter in ",;" or names_quoted:
        return Dialect(delimiter, "always", width)
    if bare:
        quoted = [cell for cell in cells if '"' in cell]
        is_escaped = any('""' in cell for cell in quoted) and all('"' in (cell[0], cell[-1]) for cell in quoted)
        return Dialect(delimiter, "needed" if is_escaped else "never", width)
    # Excel also quotes every cell with a comma when it saves with tabs.
    marked = [cell for cell in cells if "," in cell or '"' in cell]
    like_excel = len(wrapped) > 1 and marked == wrapped and all("," in cell or '""' in cell for cell in wrapped)
    return Dialect(delimiter, "always" if like_excel else "needed", width)
