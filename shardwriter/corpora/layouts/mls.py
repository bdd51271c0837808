"""Multilingual LibriSpeech: a folder for each split, with transcripts.txt and audio/speaker/book/."""

import re
from array import array
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from shardwriter.corpora.durations import DurationList
from shardwriter.corpora.names import is_audio, join, less_audio_ending, name_of, parent_of, some
from shardwriter.corpora.tabular.delimited import Cells
from shardwriter.corpora.tabular.header import find_headless
from shardwriter.corpora.tabular.numbers import parse_seconds, stated_number
from shardwriter.corpora.tree.audio_finder import AudioFinder
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError, UsageError
from shardwriter.text.files import compose
from shardwriter.utterance import Rejected, Utterance

EXPECTS = "transcripts.txt beside audio/speaker/book/"
OPTIONS = ("split",)
OTHER_FOLDERS = ("mls_lm_",)
HOLDS_ITS_AUDIO = True
_TRANSCRIPTS, _HANDLES, _LIMITED = "transcripts.txt", "handles.txt", "limited_supervision"
_ID = re.compile(r"(([0-9]+)_([0-9]+))_([0-9]{1,9})")
_ENDINGS = (".flac", ".opus", ".wav", ".mp3", ".ogg")
_LANGUAGES = {
    "english": "en",
    "german": "de",
    "dutch": "nl",
    "french": "fr",
    "spanish": "es",
    "italian": "it",
    "portuguese": "pt",
    "polish": "pl",
}
_MOST_FOLDERS = 50


def find(source: CorpusSource) -> list[str]:
    """Each split's transcripts. This lists no folder of audio, since English has ten million files."""
    if source.named:
        names = (_TRANSCRIPTS, _HANDLES, "segments.txt")
        splits = [name_of(path) in names and _split_above(source, parent_of(path)) for path in source.named]
        return [join(split, _TRANSCRIPTS) for split in dict.fromkeys(splits) if split] if all(splits) else []
    above = _split_above(source, source.root)
    return [join(split, _TRANSCRIPTS) for split in ([above] if above else _splits_below(source, source.root, 3))]


find_unseen = find


def claims(source: CorpusSource, paths: list[str]) -> list[str]:
    """A split's folder holds lists that repeat its transcripts."""
    splits = set(map(parent_of, paths))
    return [path for path in source.manifests if parent_of(path) in splits]


def _split_above(source: CorpusSource, folder: str) -> str | None:
    split = re.sub(rf"/(?:audio|{_LIMITED})(?:/\d\w*){{0,2}}$", "", folder)
    return next((one for one in (folder, split) if _is_split(source, one)), None)


def _splits_below(source: CorpusSource, folder: str, depth: int) -> Iterator[str]:
    for name in source.files.listing(folder).folders[: _MOST_FOLDERS if depth else 0]:
        inner = join(folder, name)
        if not name.startswith("."):
            yield from [inner] if _is_split(source, inner) else _splits_below(source, inner, depth - 1)


def _is_split(source: CorpusSource, folder: str) -> bool:
    if not source.files.is_file(path := join(folder, _TRANSCRIPTS)):
        return False
    rows = [row for _, line in source.head(path) if (row := _ID.search(line))]
    books = (join(folder, f"audio/{row[2]}/{row[3]}") for row in rows)
    has_its_files = "segments.txt" in source.files.listing(folder).files or any(map(source.files.is_folder, books))
    return len(rows) * 2 >= len(source.head(path)) > 0 and has_its_files


def _rows(source: CorpusSource, path: str, width: int) -> Cells:
    def is_row(cells: list[str]) -> bool:
        return bool(_ID.fullmatch(cells[0]))

    if found := find_headless(source, path, "\t", is_row, lambda cells: not any(map(_ID.search, cells))):
        return found.cells("\t")
    return ((number, line.split(maxsplit=width - 1)) for number, line in source.files.filled_lines(path))


def read(source: CorpusSource, paths: list[str]) -> Items:
    names = [name_of(parent_of(path)) for path in paths]
    if (wanted := source.options.split) and wanted not in names:
        raise UsageError(f"{source.name} has no split {wanted!r}. Choose from {some(names)} with --split.")
    paths = [path for path, name in zip(paths, names, strict=True) if wanted in (None, name)]
    source.note_files("transcripts", paths)
    for path in paths:
        split = _Split(source, parent_of(path))
        yield from split.finder.require_some(split.items(), "Unpack it into audio/ beside that file.")


class _Split:
    def __init__(self, source: CorpusSource, folder: str) -> None:
        self._source, self._folder, self._audio = source, folder, join(folder, "audio")
        self.finder = AudioFinder(source, join(folder, _TRANSCRIPTS))
        words = re.findall("[a-z]+", name_of(parent_of(folder)).lower())
        self._language = next((_LANGUAGES[word] for word in words if word in _LANGUAGES), None)
        self._durations = DurationList(self._lengths())
        readers = (line.split("|") for line in self._lines(join(parent_of(folder), "metainfo.txt")))
        self._genders = {row[0].strip(): row[1].strip() for row in readers if len(row) > 1}
        self._limited: dict[str, str] = {}
        self._chosen: set[str] | None = None
        self._read_handles()
        self._only = source.root if source.root.startswith(self._audio + "/") else self._audio

    def items(self) -> Items:
        path, listed = join(self._folder, _TRANSCRIPTS), array("q")
        name = self._source.relative(path)
        for number, cells in _rows(self._source, path, 2):
            place = f"{name}:{number}"
            if isinstance(cells, str) or len(cells) < 2 or any(cells[2:]) or not (row := _ID.fullmatch(cells[0])):
                yield Rejected(place, place, "malformed row", "expected speaker_book_number, a tab and the text")
                continue
            stem = join(self._audio, f"{row[2]}/{row[3]}/{row[0]}")
            if stem.startswith(self._only + "/") and (self._chosen is None or row[0] in self._chosen):
                listed.append(hash(row[0]))
                yield self._item(row, cells[1], stem, place)
        if self._chosen is None:
            yield from self._unlisted(np.sort(listed))

    def _item(self, row: re.Match[str], text: str, stem: str, place: str) -> Utterance | Rejected:
        id, book, speaker, position = row.group(0, 1, 2, 4)
        audio = next(filter(self._source.files.is_file, (stem + ending for ending in _ENDINGS)), None)
        if audio is None:
            return self.finder.missing(id, place, f"{stem.removeprefix(self._folder + '/')}.flac or .opus")
        metadata = {"gender": self._genders.get(speaker), _LIMITED: self._limited.get(id)}
        return Utterance(
            id,
            audio,
            compose(text),
            speaker,
            language=self._language,
            duration=self._durations.get(id),
            metadata={name: value for name, value in metadata.items() if value},
            split=name_of(self._folder),
            recording=book,
            position=int(position),
            source=place,
        )

    def _unlisted(self, listed: np.ndarray) -> Items:
        for folder, names in self._source.files.walk(self._only, remember=False) if len(listed) else ():
            for name in filter(is_audio, names):
                id = less_audio_ending(name)
                if listed[listed.searchsorted(hash(id)) % len(listed)] != hash(id):
                    place = self._source.relative(join(folder, name))
                    yield Rejected(id, place, "no transcript", f"{_TRANSCRIPTS} doesn't list it")

    def _lines(self, path: str) -> Iterator[str]:
        if self._source.files.is_file(path):
            yield from (line for _, line in self._source.files.filled_lines(path, strict=False))

    def _lengths(self) -> Iterator[tuple[str, float | None]]:
        """The times are in the audiobook that the clip was cut from."""
        path = join(self._folder, "segments.txt")
        for _, cells in _rows(self._source, path, 4) if self._source.files.is_file(path) else ():
            with suppress(ValueError, CorpusError):
                start, end = (parse_seconds(cell, None, path) for cell in cells[2:4])
                yield cells[0], stated_number(round(end - start, 6))

    def _read_handles(self) -> None:
        source, top = self._source, join(self._folder, _LIMITED)
        if not source.files.is_folder(top):
            return
        for folder, names in source.files.walk(top):
            if _HANDLES in names:
                ids = list(self._lines(path := join(folder, _HANDLES)))
                self._limited |= dict.fromkeys(ids, path.removeprefix(top + "/").partition("/")[0])
                is_within = source.root.startswith(top) and path.startswith(source.root + "/")
                if path in source.named if source.named else is_within:
                    self._chosen = {*(self._chosen or ()), *ids}
