"""Telling which layout a source has."""

import re
from collections.abc import Sequence
from typing import Protocol

from shardwriter.corpora import (
    arrays,
    commonvoice,
    folder,
    kaldi,
    lhotse,
    librispeech,
    libritts,
    ljspeech,
    packed,
    pattern,
    table,
    tortoise,
    vctk,
    voicestar,
    webdataset,
)
from shardwriter.corpora.names import ending_of, is_notice, join, key_of, less_audio_ending, name_of
from shardwriter.corpora.source import Items, Source
from shardwriter.errors import UsageError
from shardwriter.storage.store import redact


class Layout(Protocol):
    """A module of this package. `find` gives the paths that show the layout, if any do, and `read` reads them."""

    EXPECTS: str

    @property
    def OPTIONS(self) -> Sequence[str]: ...
    def find(self, source: Source, /) -> list[str]: ...
    def read(self, source: Source, paths: list[str], /) -> Items: ...


LAYOUTS: dict[str, Layout] = {
    "dataset": packed,
    "folder": folder,
    "librispeech": librispeech,
    "libritts": libritts,
    "ljspeech": ljspeech,
    "vctk": vctk,
    "commonvoice": commonvoice,
    "kaldi": kaldi,
    "table": table,
    "pattern": pattern,
    "lhotse": lhotse,
    "webdataset": webdataset,
    "tortoise": tortoise,
    "voicestar": voicestar,
    "arrays": arrays,
}
_WORD = re.compile(r"""[^\s|;,"'=:()\[\]{}<>\\/]+""")
_TABLES = (".csv", ".tsv", ".psv", ".jsonl")
_OTHER_LISTS = ("", ".scp", ".stm", ".trn", ".xml", ".yaml", ".yml", ".transcription")
_DOCUMENTS = (".xlsx", ".xls", ".ods", ".arrow")


def detect(source: Source, given: str | None = None) -> tuple[str, list[str]]:
    """The layout's name, and what its `find` gives."""
    if given in (None, "webdataset") and (paths := packed.find(source)):
        return "dataset", paths
    if given is not None:
        return given, LAYOUTS[given].find(source)
    if source.options.pattern is not None:
        return "pattern", pattern.find(source)
    if paths := voicestar.find(source):
        return "voicestar", paths
    # Any corpus is also a folder of audio, and many manifests are also tables, so those readings come last.
    last = ("dataset", "folder", "table", "voicestar")
    found = {name: paths for name, layout in LAYOUTS.items() if name not in last and (paths := layout.find(source))}
    if "libritts" in found and not libritts.has_its_names(source):
        del found["libritts"]
    # Buckwalter spells a letter with a pipe, so a pattern's lines can look like LJSpeech's.
    piped = [path for path in found.pop("ljspeech", ()) if path not in found.get("pattern", ())]
    if piped := [path for path in piped if ljspeech.is_its_own(source, path)]:
        found["ljspeech"] = piped
    if spoken := [path for path in found.pop("tortoise", ()) if tortoise.has_texts(source, path)]:
        found["tortoise"] = spoken
    _add_tables(source, found)
    if list(found) == ["webdataset"] and source.has_audio:
        found["folder"] = folder.find(source)
    if len(found) > 1:
        given = set(source.options.given()) - {"alignments"}
        found = {name: paths for name, paths in found.items() if given <= set(LAYOUTS[name].OPTIONS)} or found
    if len(found) > 1:
        choices = " or ".join(
            f"{name} ({source.relative(paths[0]) if paths[0] != source.root else '.'})" for name, paths in found.items()
        )
        raise UsageError(f"{source.name} could be {choices}. Choose one with --layout, or give a manifest's path.")
    if found:
        return found.popitem()
    _refuse_unknown_manifests(source)
    return "folder", folder.find(source)


def _add_tables(source: Source, found: dict[str, list[str]]) -> None:
    if source.options.columns and not found.keys() & {"webdataset", "arrays"}:
        # Only a table has columns to name.
        for name in ("commonvoice", "ljspeech", "tortoise"):
            found.pop(name, None)
    claimed = {path for paths in found.values() for path in paths}
    tables = [path for path in table.find(source) if path not in claimed] if not found.keys() & {"arrays"} else []
    if not tables or (source.named and found):
        return
    if not source.named and not table.has_text(source, tables):
        bare, total = folder.count_untranscribed(source)
        if found or bare < total:
            source.note_files("not read, having no text", tables)
            return
    found["table"] = tables


def _refuse_unknown_manifests(source: Source) -> None:
    """Read as `folder`, a corpus with such a file would lose its transcripts."""
    advice = "Give --layout table with --column FIELD=NAME, or describe its lines with --pattern"
    if source.named:
        if source.manifests:
            raise UsageError(f"Can't tell the layout of {redact(source.manifests[0])}. {advice}.")
        return
    bare, total = folder.count_untranscribed(source)
    if bare * 2 <= total or source.options.alignments is not None:
        return
    stems = {stem for inner, _ in source.tree for stem in source.files.listing(inner).audio}
    loose = [join(inner, name) for inner, names in source.tree for name in names if _may_be_manifest(name)]
    for path in [*source.manifests, *loose[:100]]:
        if ending_of(path) in _DOCUMENTS:
            advice = "Save it as CSV"
        elif ending_of(path) in _TABLES and len(source.head(path)) < 2:
            advice = "It has no rows, so export it again"
        elif not _lists(source, path, stems):
            continue
        raise UsageError(
            f"{redact(path)} may hold the transcripts, in a form that isn't known. {advice}. "
            "To pack the audio without them, give --layout folder."
        )
    if apart := next((path for path in _texts(source) if key_of(name_of(path)[:-4]) in stems), None):
        raise UsageError(
            f"{redact(apart)} may be a transcript, but doesn't lie beside its audio. Move the transcripts there. "
            "To pack the audio without them, give --layout folder."
        )


def _may_be_manifest(name: str) -> bool:
    return ending_of(name) in (*_OTHER_LISTS, *_DOCUMENTS) and not is_notice(name)


def _lists(source: Source, path: str, stems: set[str]) -> bool:
    """Whether it names audio that is here, and is more than a list of paths or of checksums."""
    head = [line.strip() for _, line in source.head(path)]
    if all(re.fullmatch(r"([0-9a-f]{32,} +)?[^\s|;,]+", line) for line in head):
        return False
    named = [stems.intersection(less_audio_ending(key_of(word)) for word in _WORD.findall(line)) for line in head]
    # Any text has numbers and words that happen to be stems too.
    is_telling = any(len(stem) > 5 and not stem.isalpha() for line in named for stem in line)
    return sum(map(bool, named)) * 2 > len(head) or is_telling


def _texts(source: Source) -> list[str]:
    return [
        join(inner, name)
        for inner, names in source.tree
        if not source.files.listing(inner).audio
        for name in names
        if ending_of(name) in (".txt", ".lab")
    ]
