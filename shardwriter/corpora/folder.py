"""Audio at any depth, each file with an optional transcript of the same stem."""

from collections import Counter
from functools import lru_cache, partial

from shardwriter.corpora.columns import RecordColumns, check_fields, refuse_unread_text, require_columns
from shardwriter.corpora.jsonrows import parse_record
from shardwriter.corpora.names import (
    RARE_ENDINGS,
    TRANSCRIPTS,
    ending_of,
    is_audio,
    join,
    key_of,
    name_of,
    split_ending,
)
from shardwriter.corpora.source import Items, Source
from shardwriter.corpora.timit import SAMPLE_NUMBERS
from shardwriter.errors import CorpusError, UsageError
from shardwriter.text.files import compose
from shardwriter.utterance import Rejected, Utterance

EXPECTS = "audio files"
OPTIONS = ("columns",)
_FIELDS = ("text", "duration")
_HEADERLESS = (".raw", ".pcm", ".ul", ".al", ".ulaw", ".alaw", ".vox")


def find(source: Source) -> list[str]:
    return [folder for folder, names in source.tree if any(map(is_audio, names))]


def _audio_among(names: list[str]) -> list[str]:
    """A video or a rare format gives way to its converted copy."""
    audio = [name for name in names if is_audio(name)]
    usual = {split_ending(name)[0] for name in audio if ending_of(name) not in RARE_ENDINGS}
    return [name for name in audio if ending_of(name) not in RARE_ENDINGS or split_ending(name)[0] not in usual]


def transcripts(source: Source, folder: str) -> dict[str, str]:
    """Each stem's transcript, the earlier endings being preferred."""
    names = source.files.listing(folder).files
    return {
        key_of(name[: -len(ending)]): name
        for ending in reversed(TRANSCRIPTS)
        for name in names
        if name.lower().endswith(ending)
    }


def read_transcript(source: Source, path: str) -> str:
    given = {"text": ""} if source.options.waives("text") else {}
    return _read_beside(source, path, RecordColumns(given, _FIELDS))[0] or ""


def plain_transcript(text: str) -> str:
    """On one line, and without the two sample numbers that TIMIT's begin with."""
    return compose(SAMPLE_NUMBERS.sub("", " ".join(text.split())))


def _read_beside(source: Source, path: str, known: RecordColumns) -> tuple[str | None, float | None]:
    """The text, and the duration that a .json may state, as in an unpacked WebDataset or from Whisper."""
    text, place = source.files.text(path).replace("\x1a", ""), source.relative(path)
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


def count_untranscribed(source: Source) -> tuple[int, int]:
    """The audio files with neither a transcript nor a TextGrid, and all of them."""
    bare = total = 0
    for folder, names in source.tree:
        if audio := [key_of(name) for name in _audio_among(names)]:
            known = transcripts(source, folder) | source.files.textgrids(folder)
            total += len(audio)
            bare += sum(name not in known and split_ending(name)[0] not in known for name in audio)
    return bare, total


def read(source: Source, folders: list[str]) -> Items:
    _check_columns(source)
    _note_what_is_lacking(source)
    folders = list(dict.fromkeys(folders))
    namesakes = Counter(map(name_of, folders))
    columns = RecordColumns(source.options.columns, _FIELDS)
    texts_in = lru_cache(maxsize=1)(partial(transcripts, source))
    for folder, names in source.tree:
        audio = _audio_among(names)
        if not audio:
            continue
        # Folders of one name, such as anna/wavs and ben/wavs, may well be different people.
        speaker = name_of(folder) if namesakes[name_of(folder)] == 1 else source.relative(folder + "/")[:-1] or "."
        stems = Counter([*(split_ending(name)[0] for name in audio), *audio])
        texts = texts_in(folder)
        for name in audio:
            stem, path = split_ending(name)[0], join(folder, name)
            place = source.relative(path)
            id = place if stems[stem] > 1 else split_ending(place)[0]
            beside = texts.get(key_of(stem)) or texts.get(key_of(name))
            try:
                text, seconds = _read_beside(source, join(folder, beside), columns) if beside else (None, None)
            except CorpusError as error:
                yield Rejected(id, place, "unreadable transcript", str(error))
                continue
            own = compose(speaker) if len(folders) > 1 else None
            yield Utterance(id, path, text, own, duration=seconds, source=place)


def _check_columns(source: Source) -> None:
    check_fields(source.options.columns, _FIELDS)
    has_json = any(ending_of(name) == ".json" for _, names in source.tree for name in names)
    if "columns" in source.options.given() and not has_json:
        raise UsageError(
            f"{source.name} is read as folder, which has no use for --column unless .json files lie beside its audio. "
            "Leave it out, or check --layout."
        )


def _note_what_is_lacking(source: Source) -> None:
    bare, total = count_untranscribed(source)
    if bare and source.options.alignments is None:
        source.note(f"{bare:,} of {total:,} audio files have no transcript, and so get no phonemes")
    orphans, originals, raw = [], [], []
    for folder, names in source.tree:
        taken = set(_audio_among(names))
        originals += [join(folder, name) for name in names if is_audio(name) and name not in taken]
        raw += [join(folder, name) for name in names if ending_of(name) in _HEADERLESS]
        if stems := source.files.listing(folder).audio:
            orphans += [
                join(folder, name)
                for name in names
                if ending_of(name) in (".txt", ".lab", ".textgrid")
                and (stem := key_of(split_ending(name)[0])) not in stems
                and split_ending(stem)[0] not in stems
            ]
    source.note_files("not read, having no audio of their stem", orphans)
    source.note_files("not read, having a copy in a usual format", originals)
    source.note_files("not read, having no header (convert them to WAV)", raw)
