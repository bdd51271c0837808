"""Transcripts in files of their own: beside their audio under the same stem, or named by a manifest."""

import re
from dataclasses import replace
from functools import lru_cache, partial

from shardwriter.corpora.names import RARE_ENDINGS, TRANSCRIPTS, ending_of, is_audio, is_text_path, key_of, split_ending
from shardwriter.corpora.subtitles.choice import subtitle_files
from shardwriter.corpora.tabular.columns import RecordColumns, require_columns
from shardwriter.corpora.tabular.json_rows import parse_record
from shardwriter.corpora.tabular.nested import refuse_unread_text
from shardwriter.corpora.tree.audio_finder import AudioFinder, plain_path
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError
from shardwriter.text.files import compose
from shardwriter.utterance import Rejected, Utterance

BESIDE_FIELDS = ("text", "duration")
SAMPLE_NUMBERS = re.compile(r"^0 [1-9][0-9]{3,6} (?=[^\d\s])")


def audio_among(names: list[str]) -> list[str]:
    """A video or a rare format gives way to its converted copy."""
    audio = [name for name in names if is_audio(name)]
    usual = {split_ending(name)[0] for name in audio if ending_of(name) not in RARE_ENDINGS}
    return [name for name in audio if ending_of(name) not in RARE_ENDINGS or split_ending(name)[0] not in usual]


def transcripts(source: CorpusSource, folder: str) -> dict[str, str]:
    """Each stem's transcript, the earlier endings being preferred."""
    names = source.files.listing(folder).files
    return {
        key_of(name[: -len(ending)]): name
        for ending in reversed(TRANSCRIPTS)
        for name in names
        if name.lower().endswith(ending)
    }


def read_transcript(source: CorpusSource, path: str) -> str:
    given = {"text": ""} if source.options.waives("text") else {}
    return read_beside(source, path, source.files.text(path), RecordColumns(given, BESIDE_FIELDS))[0] or ""


def plain_transcript(text: str) -> str:
    """On one line, and without the two sample numbers that TIMIT's begin with."""
    return compose(SAMPLE_NUMBERS.sub("", " ".join(text.split())))


def read_beside(source: CorpusSource, path: str, content: str, known: RecordColumns) -> tuple[str | None, float | None]:
    """The text, and the duration that a .json may state, as in an unpacked WebDataset or from Whisper."""
    text, place = content.replace("\x1a", ""), source.relative(path)
    if ending_of(path) != ".json":
        return plain_transcript(text), None
    record = parse_record(text)
    if isinstance(record, str):
        raise CorpusError(f"{place} can't be read: {record}")
    columns = known.of(record, place)
    if not isinstance(said := columns.value(record, "text"), str):
        require_columns(known.given, record, place)
        if "text" not in known.given:
            refuse_unread_text(record, (), place)
        source.note("some .json files beside the audio hold no text")
        said = ""
    return compose(" ".join(said.split())) or None, columns.stated_seconds(record)


def count_untranscribed(source: CorpusSource) -> tuple[int, int]:
    """The audio files with no transcript, subtitles or TextGrid, and all of them."""
    bare = total = 0
    for folder, names in source.tree:
        if audio := [key_of(name) for name in audio_among(names)]:
            known = {*transcripts(source, folder), *source.files.textgrids(folder)}
            lacking = [name for name in audio if known.isdisjoint((name, split_ending(name)[0]))]
            if lacking and source.options.subtitles != "none":
                known = set(subtitle_files(source.files.listing(folder)))
            total += len(audio)
            bare += sum(known.isdisjoint((name, split_ending(name)[0])) for name in lacking)
    return bare, total


def with_texts_read(source: CorpusSource, items: Items) -> Items:
    """For texts that are only paths to the transcripts. They are looked for as audio is."""
    finder_of = lru_cache(maxsize=1)(partial(AudioFinder, source))
    for item in items:
        if isinstance(item, Utterance) and item.text and is_text_path(item.text):
            item = _with_text(source, item, item.text, finder_of(source.file_of(item)).find(plain_path(item.text)))
        yield item


def _with_text(source: CorpusSource, item: Utterance, written: str, path: str | None) -> Utterance | Rejected:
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
