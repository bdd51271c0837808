"""Texts that are only paths to the transcripts."""

from dataclasses import replace
from functools import lru_cache, partial

from shardwriter.corpora.names import OTHER_TRANSCRIPTS, TRANSCRIPTS, ending_of
from shardwriter.corpora.transcripts import read_transcript
from shardwriter.corpora.tree.audio_finder import AudioFinder, plain_path
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError
from shardwriter.utterance import Rejected, Utterance

_ENDINGS = frozenset((*TRANSCRIPTS, *OTHER_TRANSCRIPTS))


def is_text_path(cell: object) -> bool:
    return isinstance(cell, str) and ending_of(cell.strip()) in _ENDINGS


def with_texts_read(source: CorpusSource, items: Items) -> Items:
    """They are looked for as audio is."""
    finder_of = lru_cache(maxsize=1)(partial(AudioFinder, source))
    for item in items:
        if isinstance(item, Utterance) and item.text and is_text_path(item.text):
            item = _read(source, item, item.text, finder_of(source.file_of(item)).find(plain_path(item.text)))
        yield item


def _read(source: CorpusSource, item: Utterance, written: str, path: str | None) -> Utterance | Rejected:
    place = item.source or ""
    if path is None:
        # Somebody may well say "open notes.txt".
        is_said = len(written.split()) > (3 if "/" in plain_path(written) else 1)
        return item if is_said else Rejected(item.id, place, "missing", f"there is no transcript {written}")
    if ending_of(path) not in TRANSCRIPTS:
        return Rejected(item.id, place, "unreadable transcript", f"{written} is not plain text; save it as .txt")
    try:
        return replace(item, text=read_transcript(source, path))
    except CorpusError as error:
        return Rejected(item.id, place, "unreadable transcript", str(error))
