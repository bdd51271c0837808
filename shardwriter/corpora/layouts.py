"""The known layouts, and telling which one a source has."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from shardwriter.corpora import folder, librispeech, ljspeech
from shardwriter.corpora.options import ReadOptions
from shardwriter.errors import CorpusError, UsageError
from shardwriter.storage.store import Url, is_remote, local_path, redact
from shardwriter.utterance import Rejected, Utterance


class Layout(Protocol):
    """A module of this package."""

    EXPECTS: str

    def detect(self, source: Path, /) -> bool: ...
    def read(self, source: Path, /) -> Iterator[Utterance | Rejected]: ...


LAYOUTS: dict[str, Layout] = {"librispeech": librispeech, "ljspeech": ljspeech, "folder": folder}


class Corpus:
    def __init__(self, source: Url, layout: str) -> None:
        self.source, self.layout = redact(os.fspath(source)), layout
        self.notes: list[str] = []
        self.ready_codes: tuple[float, int] | None = None
        self._path = _existing_path(source)

    def __iter__(self) -> Iterator[Utterance | Rejected]:
        return _read(self._path, self.layout)


def open_corpus(source: Url, layout: str | None = None, options: ReadOptions | None = None) -> Corpus:
    return Corpus(source, choose_layout(source, layout))


def read_corpus(source: Url, layout: str | None = None, **options: Any) -> Iterator[Utterance | Rejected]:
    """A corpus's utterances, and the rows that can't become one, ready for `pack`."""
    return iter(open_corpus(source, layout, ReadOptions(**options)))


def choose_layout(source: Url, layout: str | None) -> str:
    path = _existing_path(source)
    if layout is not None and layout not in LAYOUTS:
        raise UsageError(f"There is no layout {layout!r}. Choose from {', '.join(LAYOUTS)}.")
    if path.is_file() and not (layout == "ljspeech" or (layout is None and ljspeech.detect(path))):
        raise UsageError(f"{source} is a file. Give the corpus's folder.")
    if layout is not None or path.is_file():
        return layout or "ljspeech"
    # Any corpus is also a folder of audio, so that reading comes last.
    found = [name for name, reader in LAYOUTS.items() if name != "folder" and reader.detect(path)]
    if len(found) > 1:
        raise UsageError(f"{source} could be {' or '.join(found)}. Choose one with --layout.")
    return found[0] if found else "folder"


def _existing_path(source: Url) -> Path:
    text = os.fspath(source)
    if is_remote(text):
        raise UsageError(f"{redact(text)} is not on this machine. Copy or mount the corpus, and give its folder.")
    path = Path(os.path.abspath(local_path(text)))
    if not text or not os.path.exists(path):
        raise UsageError(f"The source {text!r} doesn't exist. Give the corpus's folder.")
    return path


def _read(path: Path, layout: str) -> Iterator[Utterance | Rejected]:
    items = LAYOUTS[layout].read(path)
    first = next(items, None)
    if first is None:
        raise CorpusError(
            f"Found nothing to pack in {path}: the layout {layout} expects {LAYOUTS[layout].EXPECTS}. "
            "Check the path and --layout."
        )
    yield first
    yield from items
