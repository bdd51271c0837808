"""LJSpeech: metadata.csv with `id|raw text|normalised text`, and wavs/."""

import re
import unicodedata
from difflib import SequenceMatcher

from shardwriter.corpora.layouts import pattern
from shardwriter.corpora.names import less_audio_ending, name_of, parent_of, plain_name, split_of
from shardwriter.corpora.tabular.columns import USUAL
from shardwriter.corpora.tabular.delimited import DELIMITERS, Dialect
from shardwriter.corpora.tabular.header import Sheet, find_headless, find_sheet
from shardwriter.corpora.tabular.json_rows import is_json
from shardwriter.corpora.tree.audio_finder import AudioFinder, plain_path
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError, UsageError
from shardwriter.storage.urls import redact
from shardwriter.text.files import compose
from shardwriter.utterance import Rejected, Utterance

EXPECTS = "metadata.csv with wavs/"
OPTIONS = ("audio_root",)
OPEN_FORM = IS_TABLE = True
_MANIFEST = "metadata.csv"
# From Thai on, scripts may have no spaces, so each letter counts as a word. The "st" of "1st" is none.
_WORD = re.compile(r"(?=[^\W\d])[\u0e00-\U0003ffff]|(?<![0-9a-z])[^\W\d_\u0e00-\U0003ffff]+")


def find(source: CorpusSource) -> list[str]:
    named = [path for path in source.manifests if name_of(path).lower() == _MANIFEST]
    return [path for path in named or source.manifests if _is_manifest(source, path, bool(named or source.named))]


def surely_own(source: CorpusSource, paths: list[str]) -> list[str]:
    """Buckwalter spells a letter with a pipe, so a pattern's lines can look like LJSpeech's."""
    return [path for path in paths if not pattern.pattern_of(source, path) and _is_no_table(source, path)]


def _is_no_table(source: CorpusSource, path: str) -> bool:
    """With a header, paths or a speaker's number, it is better read as a table."""
    sheet = find_sheet(source, path, {})
    if sheet is None:
        return True
    is_usual = name_of(path) == _MANIFEST and "wavs" in source.files.listing(parent_of(path)).folders
    has_ids = all("/" not in plain_path(row[0]) for row in sheet.sample)
    has_numbers = any(all("".join(row[at : at + 1]).isdecimal() for row in sheet.sample) for at in (1, 2))
    return is_usual and not sheet.has_header and sheet.dialect.delimiter == "|" and has_ids and not has_numbers


def _is_manifest(source: CorpusSource, path: str, is_likely: bool) -> bool:
    if not (is_likely or any("|" in line for _, line in source.head(path))) or is_json(source, path):
        return False
    # One whose audio is elsewhere still counts, so that the error can name --audio-root.
    return bool(_open(source, path, must_find=not is_likely))


def _open(source: CorpusSource, path: str, must_find: bool = False) -> Sheet | None:
    finder = AudioFinder(source, path, prefer="wavs")

    def is_title(cells: list[str]) -> bool:
        is_header = any(plain_name(cell) in USUAL["text"] for cell in cells[1:])
        return (
            (is_header or not any(cells[1:])) and not finder.finds_audio(cells[0]) and not finder.starts_row(cells[0])
        )

    found = find_headless(source, path, "|", lambda cells: finder.finds_audio(cells[0]), is_title)
    head = source.head(path)
    if found or must_find or sum("|" in line for _, line in head) * 2 <= len(head):
        return found
    return Sheet(source, path, Dialect("|", "never"), head[0][0])


def read(source: CorpusSource, paths: list[str]) -> Items:
    if len(paths) > 1 and not source.named and not all(map(split_of, paths)):
        names = " and ".join(source.relative(path) for path in paths[:2])
        raise UsageError(f"{source.name} has several manifests, such as {names}. Give the paths of those to pack.")
    source.note_files("manifests", paths)
    for path in paths:
        if manifest := _open(source, path):
            yield from _read(source, manifest)


def _words(text: str) -> list[str]:
    letters = unicodedata.normalize("NFKD", text.casefold())
    return _WORD.findall("".join(one for one in letters if not unicodedata.combining(one)))


def _resembles(raw: str, normalised: str) -> bool:
    """Spelling out numbers adds words, but keeps most of those that were there."""
    before, after = _words(raw), _words(normalised)
    if not before:
        return bool(after) or raw in ("", normalised)
    if sum(word in after for word in before) * 2 >= len(before):
        return True
    return SequenceMatcher(None, "".join(before), "".join(after), autojunk=False).ratio() >= 0.6


def _check_third_column(source: CorpusSource, manifest: Sheet) -> tuple[bool, bool]:
    """Whether most rows have a third cell, and a text in it. Other corpora put a speaker or a duration there."""
    head = [pair for pair in source.head(manifest.path) if pair[0] >= manifest.line]
    rows = [(at, cells) for at, cells in manifest.dialect.rows(head) if isinstance(cells, list) and len(cells) > 1]
    filled = [(at, cells[1], cells[2]) for at, cells in rows if len(cells) > 2 and cells[2]]
    if len(filled) * 2 <= len(rows):
        return sum(len(cells) > 2 for _, cells in rows) * 2 > len(rows), False
    seconds, thirds = {row[1] for row in filled}, {row[2] for row in filled}
    # A speaker's number has no words to compare, but it stays while the texts change.
    is_label = len(seconds) * 2 <= len(thirds) and all(second.isdecimal() for second in seconds)
    unlike = [row for row in filled if is_label or not _resembles(row[1], row[2])]
    if len(unlike) * 2 < len(filled):
        return True, True
    (number, second, third), kind = unlike[0], DELIMITERS[manifest.dialect.delimiter]
    if is_label or sum(len(_words(b)) - len(_words(a)) for _, a, b in filled) > 0:
        columns = "--column speaker=2 --column text=3"
    else:
        columns = "--column text=2" + (" --column speaker=3" if _words(third) and " " not in third else "")
    raise CorpusError(
        f"{redact(manifest.path)}:{number}: the third column, {third[:80]!r}, is not a normalised text of the second, "
        f"{second[:80]!r}. Name the columns, as in --layout table --column audio=1 {columns}"
        + ("." if kind == "pipes" else f", and quote texts that hold {kind}.")
    )


def _read(source: CorpusSource, manifest: Sheet) -> Items:
    finder, split = AudioFinder(source, manifest.path, prefer="wavs"), split_of(manifest.path)
    has_third, is_normalised = _check_third_column(source, manifest)

    def is_split_text(raw: str, third: str) -> bool:
        # Commas and semicolons are common within a text, and pipes and tabs aren't.
        if manifest.dialect.delimiter in ",;":
            return not (has_third and _resembles(raw, third))
        return not (is_normalised or _resembles(raw, third))

    def read_row(cells: list[str], place: str, _: int) -> Items:
        id, *texts = map(compose, cells)
        if not id or not texts or any(texts[2:]):
            yield Rejected(id[:80], place, "malformed row", "expected id|text or id|text|normalised text")
        elif any(texts[1:]) and is_split_text(*texts[:2]):
            kind = DELIMITERS[manifest.dialect.delimiter]
            detail = f"its third cell is not a normalised text of the second; quote a text that holds {kind}"
            yield Rejected(id[:80], place, "malformed row", detail)
        elif (audio := finder.find(path := plain_path(id))) is None:
            yield finder.missing(id, place, path)
        else:
            id = less_audio_ending(path)
            text = next((text for text in reversed(texts) if text), "")
            parts = re.fullmatch(r"(.+)-([0-9]{1,9})", id)
            recording, position = (parts[1], int(parts[2])) if parts else (None, None)
            yield Utterance(id, audio, text, "LJ", split=split, recording=recording, position=position, source=place)

    return finder.require_some(source.read_rows(manifest.path, manifest.cells("|"), read_row))
