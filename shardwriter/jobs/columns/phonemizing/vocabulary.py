"""The ids of a column's symbols. Datasets that are packed apart agree on them by beginning with the same table."""

import os
from collections.abc import Iterable, Sequence

import msgspec

from shardwriter.errors import UsageError
from shardwriter.format.manifest import FORMAT, Column, decode_manifest
from shardwriter.format.members import PHONEMES
from shardwriter.storage.store import Store
from shardwriter.storage.urls import StorageOptions, Url, absolute, folder_and_name, redact
from shardwriter.text.arabic.tokens import END, TOKENS, is_msa
from shardwriter.text.files import decode_text
from shardwriter.text.styles import ESPEAK, recorded_style
from shardwriter.text.symbols import WORD_BREAK


def built_in_table(column: Column, languages: Iterable[str]) -> Sequence[str]:
    """That of the style which makes the column. Arabic alone needs none, since the loader has its table."""
    if (style := recorded_style(column.phonemizer)) is None:
        return ()
    are_arabic = set(map(is_msa, languages)) if style.name == ESPEAK else set()
    return [] if are_arabic == {True} else [*style.table(), *(TOKENS if True in are_arabic else ())]


def with_table(column: Column, table: Sequence[str]) -> Column:
    """The table's symbols get ids after the column's own, whether or not a sample will have them."""
    vocabulary = list(dict.fromkeys([*(column.vocabulary or ()), *table]))
    return column.replace(vocabulary=vocabulary, used=column.symbols if table else column.used)


def with_symbols(column: Column, symbols: Iterable[str]) -> Column:
    """New symbols go after the old ones, whose ids therefore stay."""
    known, used = column.vocabulary or [], {*column.symbols, *symbols}
    vocabulary = known + sorted(used - set(known))
    listed = None if column.used is None else [symbol for symbol in vocabulary if symbol in used]
    return column.replace(vocabulary=vocabulary, used=listed)


def require_listed(symbols: set[str], table: Sequence[str]) -> None:
    if lacking := sorted(symbols - set(table)):
        raise UsageError(
            f"--vocab lacks {len(lacking):,} of the symbols: {' '.join(lacking[:20])}. "
            "Add them at its end, so that the others keep their ids."
        )


def read_vocab(given: Url | Sequence[str], options: StorageOptions | None) -> list[str]:
    """`--vocab`: symbols, or a file of them."""
    name, listed = "vocab=", given
    if isinstance(given, str | os.PathLike):
        folder, file = folder_and_name(absolute(os.fspath(given)))
        name = redact(os.fspath(given))
        try:
            data = Store(folder, options).read(file)
        except FileNotFoundError:
            raise UsageError(f"--vocab {name} doesn't exist. Check its path.") from None
        text = decode_text(data, name, UsageError)
        listed = _of_json(data, text, name) if file.lower().endswith(".json") else _of_lines(text, name)
    if not isinstance(listed, list | tuple) or not listed or not all(isinstance(symbol, str) for symbol in listed):
        raise UsageError(f"{name} holds no list of symbols. Give them in the order of their ids.")
    symbols = [WORD_BREAK if symbol.isspace() and WORD_BREAK not in listed else symbol for symbol in listed]
    if twice := next((symbol for place, symbol in enumerate(symbols) if symbol in symbols[:place]), None):
        raise UsageError(f"{name} has the symbol {twice!r} twice. List each once.")
    return symbols


def _of_json(data: bytes, text: str, name: str) -> Sequence[str]:
    try:
        if FORMAT in text[:200]:
            column = decode_manifest(data, name).columns.get(PHONEMES)
            listed = (column and column.vocabulary) or []
            # Arabic's tokens have ids that the dataset needn't list.
            return list(dict.fromkeys([*listed, *TOKENS])) if END in listed else listed
        given = msgspec.json.decode(text, type=list[str] | dict[str, int])
    except msgspec.MsgspecError as error:
        raise UsageError(f"{name} can't be read: {error}. Give a list of symbols, or an object of their ids.") from None
    return sorted(given, key=given.__getitem__) if isinstance(given, dict) else given


def _of_lines(text: str, name: str) -> list[str]:
    """A symbol on each line, perhaps with its id before or after it. A space can be a symbol too."""
    rows = {number: line.split() for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    if all(len(row) == 1 for row in rows.values()):
        return [row[0] for row in rows.values()]
    places = [place for place in (0, -1) if all(len(row) <= 2 and row[place].isdecimal() for row in rows.values())]
    if len(places) != 1:
        odd = (n for n, row in rows.items() if len(row) > 2 or (len(row) == 2 and not any(map(str.isdecimal, row))))
        raise UsageError(
            f"{name}:{next(odd, min(rows))} is not like the other lines, or doesn't show which part is the id. "
            "Give one symbol on each line."
        )
    (place,) = places
    return [row[-1 - place] if len(row) == 2 else " " for row in sorted(rows.values(), key=lambda row: int(row[place]))]
