"""LJSpeech: metadata.csv with `id|raw text|normalised text`, and wavs/."""

import re

from shardwriter.corpora.columns import USUAL, plain_name
from shardwriter.corpora.delimited import Dialect
from shardwriter.corpora.finder import AudioFinder, plain_path
from shardwriter.corpora.headless import Headless, find_headless
from shardwriter.corpora.jsonrows import is_json
from shardwriter.corpora.names import is_audio, less_audio_ending, name_of, parent_of, split_of
from shardwriter.corpora.sheet import find_sheet
from shardwriter.corpora.source import Items, Source
from shardwriter.errors import CorpusError, UsageError
from shardwriter.storage.store import redact
from shardwriter.text.files import compose
from shardwriter.utterance import Rejected, Utterance

EXPECTS = "metadata.csv with wavs/"
OPTIONS = ("audio_root",)
_MANIFEST = "metadata.csv"


def find(source: Source) -> list[str]:
    named = [path for path in source.manifests if name_of(path).lower() == _MANIFEST]
    return [path for path in named or source.manifests if _is_manifest(source, path, bool(named or source.named))]


def is_its_own(source: Source, path: str) -> bool:
    """With a header, paths or a speaker's number, it is better read as a table."""
    sheet = find_sheet(source, path, {})
    if sheet is None:
        return True
    is_usual = name_of(path) == _MANIFEST and "wavs" in source.files.listing(parent_of(path)).folders
    has_ids = all("/" not in plain_path(row[0]) for row in sheet.sample)
    has_numbers = any(all("".join(row[at : at + 1]).isdecimal() for row in sheet.sample) for at in (1, 2))
    return is_usual and not sheet.has_header and sheet.dialect.delimiter == "|" and has_ids and not has_numbers


def _is_manifest(source: Source, path: str, is_likely: bool) -> bool:
    if not (is_likely or any("|" in line for _, line in source.head(path))) or is_json(source, path):
        return False
    # One whose audio is elsewhere still counts, so that the error can name --audio-root.
    return bool(_open(source, path, must_find=not is_likely))


def _open(source: Source, path: str, must_find: bool = False) -> Headless | None:
    finder = AudioFinder(source, path, prefer="wavs")

    def has_audio(cells: list[str]) -> bool:
        found = finder.find(plain_path(cells[0]))
        return bool(found and is_audio(found))

    def is_title(cells: list[str]) -> bool:
        is_header = any(plain_name(cell) in USUAL["text"] for cell in cells[1:])
        return (is_header or not any(cells[1:])) and not has_audio(cells)

    found = find_headless(source, path, "|", has_audio, is_title)
    head = source.head(path)
    if found or must_find or sum("|" in line for _, line in head) * 2 <= len(head):
        return found
    return Headless(path, Dialect("|", "never"), head[0][0])


def read(source: Source, paths: list[str]) -> Items:
    if len(paths) > 1 and not source.named and not all(map(split_of, paths)):
        names = " and ".join(source.relative(path) for path in paths[:2])
        raise UsageError(f"{source.name} has several manifests, such as {names}. Give the paths of those to pack.")
    source.note_files("manifests", paths)
    for path in paths:
        if manifest := _open(source, path):
            _require_texts(source, manifest)
            finder = AudioFinder(source, path, prefer="wavs")
            yield from finder.require_some(_read(source, manifest, finder))


def _require_texts(source: Source, manifest: Headless) -> None:
    """Other corpora borrow this layout and put a speaker last."""
    rows = [(number, manifest.dialect.split(line)) for number, line in source.head(manifest.path)]
    rows = [(number, cells) for number, cells in rows if len(cells) > 2 and cells[2]]
    if len(rows) > 1 and all(" " not in cells[2] and cells[1].count(" ") > 1 for _, cells in rows):
        raise CorpusError(
            f"{redact(manifest.path)}:{rows[0][0]}: the third column, {rows[0][1][2]!r}, is not a normalised text. "
            "Read it with --layout table --column audio=1 --column text=2 --column speaker=3."
        )


def _read(source: Source, manifest: Headless, finder: AudioFinder) -> Items:
    name, split = source.relative(manifest.path), split_of(manifest.path)
    for number, cells in manifest.rows(source):
        place = f"{name}:{number}"
        if isinstance(cells, str):
            yield Rejected(place, place, "malformed row", cells)
            continue
        id, *texts = map(compose, cells)
        if not id or not texts or any(texts[2:]):
            yield Rejected(id[:80], place, "malformed row", "expected id|text or id|text|normalised text")
        elif (audio := finder.find(path := plain_path(id))) is None:
            yield finder.missing(id, place, path)
        else:
            id = less_audio_ending(path)
            parts = re.fullmatch(r"(.+)-([0-9]{1,9})", id)
            yield Utterance(
                id,
                audio,
                next((text for text in reversed(texts) if text), ""),
                speaker="LJ",
                split=split,
                recording=parts[1] if parts else None,
                position=int(parts[2]) if parts else None,
                source=place,
            )
