"""Transcripts that the chosen reading would leave behind. A corpus that has them never packs as if it had none."""

import re
from collections.abc import Iterable
from itertools import islice

from shardwriter.common.limits import MAX_LINE_BYTES
from shardwriter.corpora.names import (
    AUDIO_NAME,
    OTHER_TRANSCRIPTS,
    SUBTITLES,
    ending_of,
    is_audio,
    is_manifest,
    is_notice,
    join,
    key_of,
    less_audio_ending,
    name_of,
    parent_of,
    split_ending,
    stem_of,
)
from shardwriter.corpora.subtitles.choice import owned_subtitles, subtitle_files
from shardwriter.corpora.transcripts import count_untranscribed, transcripts
from shardwriter.corpora.tree.source import CorpusSource
from shardwriter.errors import CorpusError, UsageError
from shardwriter.storage.urls import redact
from shardwriter.utterance import TarMember, Utterance

_WORD = re.compile(r"""[^\s|;,"'=:()\[\]{}<>\\/]+""")
_PROSE = re.compile(r"[^\W\d_]{2},? [^\W\d_]|[^\W\d_\x00-\x7f]")
_LETTER = re.compile(r"[^\W\d_]")
_OF_TEXTS = re.compile("text|trans|prompt|sentence|metadata")
_TABLES = (".csv", ".tsv", ".psv", ".jsonl")
_OTHER_LISTS = ("", ".scp", ".stm", ".ctm", ".trn", ".xml", ".yaml", ".yml", ".transcription", ".text", ".trans")
_NO_TEXTS = ("wav.scp", "feats.scp", "spk2utt", "utt2spk", "segments")
_DOCUMENTS = {".xlsx": "workbook", ".xlsm": "workbook", ".xls": "workbook", ".ods": "workbook", ".arrow": "arrow"}
_FORMS = {
    "workbook": ("a spreadsheet's workbook", "Save it as CSV"),
    "arrow": ("an Arrow file", "Save it as Parquet"),
    "zip": ("a zip archive", "Unpack it"),
}
_MOST_SEARCHED = 100


def refuse_unreadable(source: CorpusSource, paths: Iterable[str], way_out: str = "") -> None:
    """Of a file that no layout could read, say why."""
    for path in paths:
        if form := _FORMS.get(source.form_of(path) or ""):
            raise UsageError(f"{redact(path)} is {form[0]}, which can't be read. {form[1]}.{way_out}")
        if _has_long_line(source, path):
            for _ in islice(source.files.lines(path), source.head(path)[-1][0]):
                pass  # The strict reading raises, and names the line.


def refuse_long_lines(source: CorpusSource) -> None:
    """Such a manifest looks like no layout's, and would be passed over beside others that do."""
    long = (path for path in source.manifests if _has_long_line(source, path))
    refuse_unreadable(source, (path for path in long if any(AUDIO_NAME.search(line) for _, line in source.head(path))))


def _has_long_line(source: CorpusSource, path: str) -> bool:
    # A character takes up to four bytes.
    return any(len(line) * 4 > MAX_LINE_BYTES for _, line in source.head(path)[-1:])


def candidates(source: CorpusSource) -> list[str]:
    """The files that could list transcripts, in whatever form."""
    loose = (join(inner, name) for inner, names in source.tree for name in names if _may_be_list(name))
    return list(dict.fromkeys([*source.manifests, *islice(loose, _MOST_SEARCHED)]))


def _may_be_list(name: str) -> bool:
    return ending_of(name.removesuffix(".gz")) in (*_OTHER_LISTS, *_DOCUMENTS) and not is_notice(name)


def refuse_unknown_manifests(source: CorpusSource) -> None:
    """Read as `folder`, a corpus with such a file would lose its transcripts."""
    advice = "Give --layout table with --column FIELD=NAME, or describe its lines with --pattern"
    if source.named:
        if source.manifests:
            raise UsageError(f"Can't tell the layout of {redact(source.manifests[0])}. {advice}.")
        return
    bare, total = count_untranscribed(source)
    if not total:
        refuse_unreadable(source, candidates(source))
    if bare * 2 <= total or source.options.alignments is not None:
        return
    way_out = " To pack the audio without transcripts, give --layout folder."
    stems = {stem for inner, _ in source.tree for stem in source.files.listing(inner).audio}
    for path in candidates(source):
        refuse_unreadable(source, [path], way_out)
        if ending_of(path) in _DOCUMENTS:
            advice = _FORMS[_DOCUMENTS[ending_of(path)]][1]
        elif ending_of(path) in _TABLES and len(source.head(path)) < 2:
            advice = "It has no rows, so export it again"
        elif source.form_of(path) != "parquet" and not _lists(source, path, stems):
            continue
        raise UsageError(f"{redact(path)} may hold the transcripts, in a form that isn't known. {advice}.{way_out}")
    for inner, names in source.tree:
        owned = owned_subtitles(source.files.listing(inner))
        for name in names:
            stem, ending = split_ending(key_of(name))
            stem = split_ending(stem)[0] if ending.lower() in SUBTITLES and stem not in stems else stem
            if less_audio_ending(stem) not in stems:
                continue
            if ending.lower() in SUBTITLES:
                if name in owned or source.options.subtitles == "none":
                    continue
                fault = "isn't beside audio of its stem. Move or rename it, as talk.srt or talk.en.srt beside talk.mp3"
            elif ending.lower() in OTHER_TRANSCRIPTS and ending.lower() != ".textgrid":
                fault = "is of a kind that isn't read. Save each as plain text, in a .txt beside its audio"
            elif ending.lower() in (".txt", ".lab") and not source.files.listing(inner).audio:
                fault = "doesn't lie beside its audio. Move the transcripts there"
            else:
                continue
            raise UsageError(f"{redact(join(inner, name))} may be a transcript, but {fault}.{way_out}")


def _lists(source: CorpusSource, path: str, stems: set[str]) -> bool:
    """Whether it names audio that is here, and is more than a list of paths or of checksums."""
    head = [line.strip() for _, line in source.head(path)]
    if all(re.fullmatch(r"([0-9a-f]{32,} +)?[^\s|;,]+", line) and not _PROSE.search(line) for line in head):
        return False
    named = [stems.intersection(_stems_in(line)) for line in head]
    # Any text has numbers and words that happen to be stems too.
    is_telling = any(len(stem) > 5 and not stem.isalpha() for line in named for stem in line)
    has_files = any(stem_of(word) in stems for line in head for word in _WORD.findall(key_of(line)) if is_audio(word))
    return sum(map(bool, named)) * 2 > len(head) or is_telling or (has_files and any(map(_PROSE.search, head)))


def _stems_in(line: str) -> list[str]:
    return [less_audio_ending(key_of(word)) for word in _WORD.findall(line)]


def refuse_texts_beside(source: CorpusSource, paths: list[str], item: Utterance) -> None:
    """For a corpus's first utterance, which has no text: is there one in a file that the layout doesn't read?"""
    audio = item.audio.name if isinstance(item.audio, TarMember) else item.audio
    name = less_audio_ending(key_of(name_of(audio))) if isinstance(audio, str) else None
    way_out = "To pack the audio without transcripts, give --column text=."
    text = transcripts(source, parent_of(item.audio)).get(name or "") if isinstance(item.audio, str) else None
    if text and ending_of(text) != ".json":
        raise CorpusError(
            f"{item.source} gives no text, but {text} lies beside its audio. "
            f"Give the audio's folder, with --layout folder. {way_out}"
        )
    files = subtitle_files(source.files.listing(parent_of(item.audio))) if isinstance(item.audio, str) else {}
    if any(not file.is_json for file in files.get(name or "", ())):
        source.note("subtitles beside the audio are not read. For those, give its folder, with --layout folder")
    own = source.file_of(item)
    near = [parent_of(own), parent_of(parent_of(own))][: 2 if own in source.tars else 1]
    beside = [join(inner, one) for inner in near for one in source.files.listing(inner).files if one[0] != "."]
    others = [*candidates(source), *(path for path in beside if is_manifest(path) or _may_be_list(name_of(path)))]
    others = [path for path in dict.fromkeys(others) if path not in paths and name_of(path) not in _NO_TEXTS]
    for path in others[:_MOST_SEARCHED]:
        try:
            number = _line_about(source, path, {name_of(item.id), *filter(None, [name])})
        except CorpusError:  # It may be anybody's file, which merely lies nearby.
            continue
        if number:
            raise CorpusError(
                f"{item.source} gives no text, but {redact(path)}:{number} may hold it. Give that file or its folder "
                f"as the source, or save it as a CSV with the columns audio and text. {way_out}"
            )


def refuse_texts_within(tar: str, strays: list[str]) -> None:
    """For a tar whose audio mostly has no texts. `strays` are its members that belong to no audio."""
    for name in strays:
        if (is_manifest(name) or ending_of(name) in OTHER_TRANSCRIPTS) and not is_notice(name_of(name)):
            raise UsageError(
                f"The audio in {tar} has no texts of its own keys, but {name} in it may hold them. Unpack the "
                "tar, and pack its folder. To pack the audio without transcripts, give --column text=."
            )


def _line_about(source: CorpusSource, path: str, stems: set[str]) -> int | None:
    """The first line that has a sentence, and one of these as a name and not as a word of it."""
    if not source.files.is_file(path) or source.form_of(path) or is_notice(name_of(path)):
        return None
    # Where the file's name says what it holds, one word will do.
    said = _LETTER if _OF_TEXTS.search(name_of(path).lower()) else _PROSE
    for number, line in source.files.filled_lines(path, strict=False):
        for stem in stems:
            if stem in line and stem in (words := _stems_in(line)):
                is_name = words[0] == stem or not (stem.isalpha() or stem.isdecimal()) or f"{stem}." in line
                if is_name and said.search(re.sub(rf"""[^\s|;,"]*{re.escape(stem)}[^\s|;,"]*""", "|", line)):
                    return number
    return None
