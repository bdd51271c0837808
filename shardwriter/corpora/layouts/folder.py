"""Audio at any depth, each file with an optional transcript or subtitles of the same stem."""

from collections import Counter
from functools import lru_cache, partial

from shardwriter.corpora.names import SUBTITLES, ending_of, is_audio, join, key_of, name_of, split_ending
from shardwriter.corpora.subtitles.attach import Subtitles
from shardwriter.corpora.subtitles.choice import owned_subtitles
from shardwriter.corpora.tabular.columns import RecordColumns, check_fields
from shardwriter.corpora.transcripts import BESIDE_FIELDS, audio_among, count_untranscribed, read_beside, transcripts
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError, UsageError
from shardwriter.text.files import compose
from shardwriter.utterance import FolderName, Rejected, Utterance

EXPECTS = "audio files"
OPTIONS = ("columns", "subtitles")
RARE_OPTIONS = ("columns",)
CUTS_RECORDINGS = True
_HEADERLESS = (".raw", ".pcm", ".ul", ".al", ".ulaw", ".alaw", ".vox")


def find(source: CorpusSource) -> list[str]:
    return [folder for folder, names in source.tree if any(map(is_audio, names))]


def read(source: CorpusSource, folders: list[str]) -> Items:
    _check_columns(source)
    _note_what_is_lacking(source)
    folders = list(dict.fromkeys(folders))
    namesakes = Counter(map(name_of, folders))
    columns = RecordColumns(source.options.columns, BESIDE_FIELDS)
    texts_in = lru_cache(maxsize=1)(partial(transcripts, source))
    subtitles = Subtitles(source)
    for folder, names in source.tree:
        audio = audio_among(names)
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
            if pieces := subtitles.cut(Utterance(id, path, source=place), beside):
                yield from pieces
                continue
            try:
                file = beside and join(folder, beside)
                text, seconds = read_beside(source, file, subtitles.text(file), columns) if file else (None, None)
            except CorpusError as error:
                yield Rejected(id, place, "unreadable transcript", str(error))
                continue
            own = FolderName(compose(speaker)) if len(folders) > 1 else None
            yield Utterance(id, path, text, own, duration=seconds, source=place)
    subtitles.report()


def _check_columns(source: CorpusSource) -> None:
    check_fields(source.options.columns, BESIDE_FIELDS)
    has_json = any(ending_of(name) == ".json" for _, names in source.tree for name in names)
    if "columns" in source.options.given() and not has_json:
        raise UsageError(
            f"{source.name} is read as folder, which has no use for --column unless .json files lie beside its audio. "
            "Leave it out, or check --layout."
        )


def _note_what_is_lacking(source: CorpusSource) -> None:
    bare, total = count_untranscribed(source)
    if bare and source.options.alignments is None:
        source.note(f"{bare:,} of {total:,} audio files have no transcript, and so get no phonemes")
    orphans, originals, raw = [], [], []
    for folder, names in source.tree:
        taken = set(audio_among(names))
        originals += [join(folder, name) for name in names if is_audio(name) and name not in taken]
        raw += [join(folder, name) for name in names if ending_of(name) in _HEADERLESS]
        if stems := source.files.listing(folder).audio:
            if subtitles := {name for name in names if name.lower().endswith(SUBTITLES)}:
                strays = subtitles - owned_subtitles(source.files.listing(folder))
                orphans += [join(folder, name) for name in sorted(strays)]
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
