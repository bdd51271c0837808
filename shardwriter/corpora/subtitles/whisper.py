"""The JSON of Whisper and of the programs built on it."""

import math
import re
from dataclasses import replace
from typing import Any

from shardwriter.corpora.subtitles.cue import Cue, Track, Word
from shardwriter.corpora.tabular.json_rows import Record, parse_record
from shardwriter.errors import CorpusError

# insanely-fast-whisper with speakers; openai-whisper, WhisperX and faster-whisper; transformers; whisper.cpp.
_LISTS = ("speakers", "segments", "chunks", "transcription")
_LIST_START = re.compile(rf'(?:"(?:{"|".join(_LISTS)})"\s*:|^)\s*\[\s*\{{')
_SECONDS = re.compile(r"-?[0-9]{1,9}(\.[0-9]*)?")
_WORD_GAP_SECONDS = 0.5


def is_whispers(text: str) -> bool:
    """One that is cut short counts, by how it starts."""
    record = _record(text) if '"text"' in text else {}
    return bool(_LIST_START.search(text) if isinstance(record, str) else _list_name(record))


def _record(text: str) -> Record | str:
    """Programs that use faster-whisper often save only the list."""
    text = text.strip("\ufeff\x1a \n")
    return parse_record(f'{{"segments": {text}}}' if text.startswith("[") else text)


def _list_name(record: Record) -> str | None:
    for key in _LISTS:
        entries = (one for one in record[key] if isinstance(one, dict)) if isinstance(record.get(key), list) else ()
        if any("text" in one and one.keys() & {"start", "timestamp", "offsets"} for one in entries):
            return key
    return None


def read_whisper(text: str, name: str) -> Track:
    record = _record(text)
    if isinstance(record, str) or not (key := _list_name(record)):
        raise CorpusError(f"{name} is damaged or cut short: {record}. Transcribe again, or choose with --subtitles.")
    written = [_cue(segment, f"{name}:{key}.{number}") for number, segment in enumerate(record[key])]
    # Where words start with a space, a piece with none is the rest of a word, as "-known" is.
    is_spaced = sum(cue.text.startswith(" ") for cue in written) * 2 > len(written)
    cues: list[Cue] = []
    has_changed = False
    for cue, segment in zip(written, record[key], strict=True):
        if (
            is_spaced
            and cues
            and cue.text
            and " " not in cue.text
            and abs(cue.start - cues[-1].end) < _WORD_GAP_SECONDS
        ):
            cues[-1] = replace(cues[-1], text=cues[-1].text + cue.text, end=cue.end)
        else:
            cues.append(replace(cue, follows_break=has_changed))
        has_changed = segment.get("speaker_turn_next") is True
    # transformers leaves an end open where the model gave none.
    for at, following in enumerate(cues[1:]):
        cues[at] = replace(cues[at], end=following.start) if cues[at].end == math.inf else cues[at]
    language = record.get("language") or _field(record.get("result"), "language")
    is_translation = record.get("task") == "translate" or _field(record.get("params"), "translate") is True
    return Track(
        sorted(cues, key=lambda cue: cue.start), language if isinstance(language, str) else None, is_translation
    )


def _cue(segment: Any, place: str) -> Cue:
    text, (start, end) = _field(segment, "text"), _times(segment)
    if not isinstance(text, str) or start is None or end is None:
        raise CorpusError(f"{place} needs a text, and a start and an end in seconds. Mend it, or transcribe again.")
    return Cue(start, end, text, place, _speaker(segment), _words(segment.get("words"), start, end))


def _times(segment: Any) -> tuple[float | None, float | None]:
    if isinstance(pair := _field(segment, "timestamp"), list) and len(pair) == 2:
        return _seconds(pair[0]), math.inf if pair[1] is None else _seconds(pair[1])
    if offsets := _field(segment, "offsets"):
        return _seconds(_field(offsets, "from"), 1000), _seconds(_field(offsets, "to"), 1000)
    return _seconds(_field(segment, "start")), _seconds(_field(segment, "end"))


def _words(entries: Any, start: float, end: float) -> list[Word]:
    """WhisperX can't time numbers, so such a word gets all the time between its neighbours."""
    words: list[Word] = []
    untimed = ""
    for entry in entries if isinstance(entries, list) else ():
        text, (begins, ends) = _field(entry, "word") or _field(entry, "text"), _times(entry)
        if not isinstance(text, str):
            return []
        if begins is None or ends is None:
            untimed += text
            continue
        if untimed:
            words.append(Word(words[-1].end if words else start, begins, untimed, _speaker(entry)))
        words.append(Word(begins, ends, text, _speaker(entry)))
        untimed = ""
    return [*words, Word(words[-1].end, end, untimed, words[-1].speaker)] if words and untimed else words


def _speaker(entry: Record) -> str | None:
    name = entry.get("speaker")
    return str(name) if isinstance(name, str | int) else None


def _seconds(value: Any, per_second: int = 1) -> float | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e12
    return float(value) / per_second if is_number or (isinstance(value, str) and _SECONDS.fullmatch(value)) else None


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None
