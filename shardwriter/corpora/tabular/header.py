"""A file of delimited text, perhaps after a trip through a spreadsheet: its delimiter, title lines and header."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import dropwhile

from shardwriter.corpora.names import AUDIO_NAME, is_audio, plain_name
from shardwriter.corpora.tabular.columns import USUAL, metadata_name
from shardwriter.corpora.tabular.delimited import DELIMITERS, Cells, Dialect, choose_dialect
from shardwriter.corpora.tabular.json_rows import Rows
from shardwriter.corpora.tabular.numbers import decimal_mark
from shardwriter.corpora.tree.audio_finder import AudioFinder
from shardwriter.corpora.tree.source import CorpusSource
from shardwriter.errors import CorpusError
from shardwriter.storage.urls import redact

_Test = Callable[[list[str]], bool]
_KNOWN = {name for names in USUAL.values() for name in names}
_MOST_TITLE_LINES = 30


@dataclass(frozen=True)
class Sheet:
    """`line` is the header's, or with no header the first row's. A table's columns are then "1", "2" and so on."""

    source: CorpusSource
    path: str
    dialect: Dialect
    line: int
    names: list[str] = field(default_factory=list)
    has_header: bool = False
    sample: list[list[str]] = field(default_factory=list)

    @property
    def mark(self) -> str | None:
        # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
        cells = [cell for row in self.sample for cell in row]
        proven = decimal_mark(cells)
        if proven is None and self.dialect.delimiter == ";" and any(cell[-4:-3] == "," for cell in cells):
            return ","
        return proven

    def describe(self, header: str = "") -> str:
        above = sum(number < self.line for number, _ in self.source.head(self.path))
        return DELIMITERS[self.dialect.delimiter] + header + (f", {above} title lines not read" if above else "")

    def cells(self, usual: str | None = None) -> Cells:
        """For a layout with a `usual` delimiter, another one is noted, and so are title lines."""
        if usual and self.describe() != DELIMITERS[usual]:
            self.source.note(f"{self.source.relative(self.path)}: {self.describe()}")
        return self.dialect.rows(dropwhile(lambda pair: pair[0] < self.line, self.source.files.lines(self.path)))

    def records(self, chosen: Mapping[str, str]) -> Rows:
        """Spreadsheets drop empty cells at a row's end, so a row may be short if it has its audio and its text."""
        needed = max((self.names.index(chosen[one]) + 1 for one in ("audio", "text") if one in chosen), default=0)
        header = None
        for number, cells in self.cells():
            if isinstance(cells, str):
                yield number, cells
            elif self.has_header and header in (None, cells):
                header = cells
            elif header and len(cells) == len(header) and set(cells) == set(header):
                raise CorpusError(
                    f"{redact(self.path)}:{number}: the header is repeated with its columns in another order. "
                    "Put the rows from there on in a file of their own."
                )
            elif len(cells) < needed or any(cells[len(self.names) :]):
                kind = DELIMITERS[self.dialect.delimiter]
                advice = f"; quote a cell that holds {kind}" if len(cells) > len(self.names) else ""
                yield number, f"it has {len(cells)} cells, not {len(self.names)}{advice}"
            else:
                yield number, dict(zip(self.names, cells, strict=False))


def find_sheet(source: CorpusSource, path: str, given: Mapping[str, str]) -> Sheet | None:
    head = source.head(path)
    named = _by_names(head, given)
    found = named or _by_rows(head, bool(given))
    if found is None:
        return None
    index, delimiter, has_header = found
    first = index
    if not named and (above := head[: index + has_header]):
        # A broken first row looks like a title or a header.
        finder = AudioFinder(source, path)
        if has_header and Dialect(delimiter).split(head[index][1])[0].isalpha():
            above = []
        broken = [at for at, (_, line) in enumerate(above) if finder.starts_row(line)]
        if broken and (not has_header or broken[-1] == index):
            first, index, has_header = broken[0], index + has_header, False
    dialect = choose_dialect(delimiter, [line for _, line in head[index:]])
    rows = [cells for _, cells in dialect.rows(head[index:]) if isinstance(cells, list)]
    if not rows:
        return None
    if has_header:
        header, rows = rows[0], rows[1:]
        # An unnamed column at the end would hide a row that an unquoted delimiter has split.
        while not header[-1]:
            header.pop()
        names = _name_columns(header)
    else:
        widths = Counter(max(place for place, cell in enumerate(row, 1) if cell) for row in rows)
        names = [str(place + 1) for place in range(widths.most_common(1)[0][0])]
    return Sheet(source, path, dialect, head[first][0], names, has_header, rows)


def find_headless(source: CorpusSource, path: str, usual: str, is_row: _Test, is_title: _Test) -> Sheet | None:
    """For fixed columns and no header: the delimiter that gives the most rows. With the `usual`, quotes are text."""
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
    return Sheet(source, path, dialect, first)


def _name_columns(header: list[str]) -> list[str]:
    """A repeated name gets its column's number, unless it is a field's: that is for the user to settle."""
    names: list[str] = []
    for place, name in enumerate(header, 1):
        is_repeat = metadata_name(name) in map(metadata_name, names) and plain_name(name) not in _KNOWN
        names.append(f"{name or 'column'} {place}" if is_repeat or not name else name)
    return names


def _by_names(head: list[tuple[int, str]], given: Mapping[str, str]) -> tuple[int, str, bool] | None:
    """The line above the rows, and the delimiter, that give a name for the audio and the most known names."""
    known = _KNOWN | {plain_name(name) for name in given.values() if name and not name.isdecimal()}
    audio = {*USUAL["audio"], *([plain_name(given["audio"])] if given.get("audio") else [])}
    best, most, below_audio = None, (False, 1), False
    for index, (_, line) in enumerate(head[:_MOST_TITLE_LINES]):
        splits = {delimiter: Dialect(delimiter).split(line) for delimiter in DELIMITERS}
        if any(is_audio(cell) for cells in splits.values() for cell in cells):
            below_audio = True
            continue
        for delimiter, cells in splits.items():
            names = {plain_name(cell) for cell in cells} & known
            score = (bool(names & audio), len(names))
            # Words of a row's text can look like names, so a header needs lines of its own kind below it.
            after = [below for _, below in head[index + 1 : index + 4]]
            is_header = not after or any(delimiter in below for below in after)
            if len(names) > 1 and score > most and is_header and (score[0] or not below_audio):
                best, most = (index, delimiter, True), score
    return best


def _by_rows(head: list[tuple[int, str]], is_mapped: bool) -> tuple[int, str, bool] | None:
    """The first row with an audio file's name in it. A line of as many cells above it is the header."""
    for index, (_, line) in enumerate(head[:_MOST_TITLE_LINES]):
        splits = [(delimiter, Dialect(delimiter).split(line)) for delimiter in DELIMITERS]
        # The right delimiter leaves the name with nothing else in its cell.
        fits = [
            (min(len(cell) for cell in cells if is_audio(cell)), -len(cells), delimiter)
            for delimiter, cells in splits
            if any(map(is_audio, cells))
        ]
        # A transcript can end in a file's name too, but then few rows have one.
        if not fits or sum(bool(AUDIO_NAME.search(text)) for _, text in head) * 2 < len(head) - index:
            continue
        _, negative_width, delimiter = min(fits)
        above = Dialect(delimiter).split(head[index - 1][1]) if index else []
        named = [cell for cell in above if cell]
        if len(above) >= -negative_width and (len(named) > 1 or (named and plain_name(named[0]) in USUAL["audio"])):
            return index - 1, delimiter, True
        return (index, delimiter, False) if negative_width < -1 else None
    if is_mapped:
        for delimiter in DELIMITERS:
            if head and delimiter in head[0][1]:
                return 0, delimiter, False
    return None
