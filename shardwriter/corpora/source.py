"""What the user pointed at: a folder, a file, or a brace pattern of files."""

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from braceexpand import braceexpand

from shardwriter.corpora.files import Files
from shardwriter.corpora.names import (
    ending_of,
    is_audio,
    is_notice,
    join,
    key_of,
    name_of,
    parent_of,
    some,
    split_ending,
)
from shardwriter.corpora.options import ReadOptions
from shardwriter.errors import UsageError
from shardwriter.format.manifest import FORMAT, MANIFEST
from shardwriter.storage.store import Url, absolute, redact
from shardwriter.utterance import Rejected, Utterance

Items = Iterator[Utterance | Rejected]

_MANIFEST_ENDINGS = frozenset(
    ".csv .data .json .jsonl .list .lst .manifest .ndjson .parquet .psv .tab .tsv .txt".split()
)
_CHAPTER_FILES = (".trans.txt", ".trans.tsv", ".book.tsv")
_HEAD_LINES = 200
# A folder with more loose .txt or .json files than this holds one for each utterance, not manifests.
_MOST_MANIFESTS = 100


class Source:
    """`named` lists the files that were given. If a folder was, it is empty, and `root` is that folder."""

    def __init__(self, url: Url, options: ReadOptions) -> None:
        text = os.fspath(url)
        self.name = redact(text)
        self.options = options
        self.files = Files(options.storage_options)
        self.notes: list[str] = []
        self.vocabulary: list[str] | None = None
        self._heads: dict[str, list[tuple[int, str]]] = {}
        path = absolute(text)
        self.named = self._named_files(path)
        self.root = parent_of(self.named[0]) if self.named else path
        if not self.named:
            self.files.crawl(path)
        if not text or not (self.named or self.files.is_folder(path)):
            raise UsageError(f"The source {self.name!r} doesn't exist. Give the corpus's folder or its manifest.")

    def _named_files(self, path: str) -> list[str]:
        if self.files.is_file(path):
            return [path]
        try:
            paths: list[str] = list(braceexpand(path, escape=False))
        except ValueError:  # A name with a lone brace.
            return []
        if paths == [path] or self.files.is_folder(path):
            return []
        missing = [
            redact(one) for one in paths if key_of(name_of(one)) not in self.files.listing(parent_of(one)).file_names
        ]
        if missing:
            raise UsageError(f"{self.name} names files that don't exist: {some(missing, 3)}. Check the range.")
        return paths

    @cached_property
    def tree(self) -> list[tuple[str, list[str]]]:
        """Each folder with its files' names."""
        if self.named:
            return [(parent_of(path), [name_of(path)]) for path in self.named]
        tree = list(self.files.walk(self.root))
        # An earlier run may have written its dataset within the corpus.
        packed = tuple(f"{folder}/" for folder, names in tree[1:] if MANIFEST in names and self._is_packed(folder))
        return [(folder, names) for folder, names in tree if not f"{folder}/".startswith(packed)]

    def _is_packed(self, folder: str) -> bool:
        return any(FORMAT in line[:200] for _, line in self.head(join(folder, MANIFEST))[:3])

    @cached_property
    def has_audio(self) -> bool:
        return any(is_audio(name) for _, names in self.tree for name in names)

    @cached_property
    def manifests(self) -> list[str]:
        """The files that may list utterances, by their names alone."""
        if self.named:
            return [path for path in self.named if not is_audio(path) and not is_tar(path)]
        found = []
        for folder, names in self.tree:
            loose = [name for name in names if ending_of(name.removesuffix(".gz")) in _MANIFEST_ENDINGS]
            if loose:
                audio = self.files.listing(folder).audio
                loose = [name for name in loose if not (_is_transcript(name, audio) or is_notice(name))]
            if len(loose) > _MOST_MANIFESTS:
                loose = [name for name in loose if ending_of(name) not in (".txt", ".json") or _is_usual(name)]
            found += [join(folder, name) for name in loose if not name.endswith(_CHAPTER_FILES)]
        if len(found) > 10 * _MOST_MANIFESTS:
            near = [path for path in found if self.relative(path).count("/") < 2]
            far = [path for path in found if ending_of(path) not in (".txt", ".json") or _is_usual(name_of(path))]
            return list(dict.fromkeys([*near, *far]))
        return found

    def head(self, path: str) -> list[tuple[int, str]]:
        """The first lines that aren't blank. Faults of encoding are left for the reading to report."""
        if path not in self._heads:
            lines = iter(()) if ending_of(path) == ".parquet" else self.files.lines(path, strict=False)
            self._heads[path] = list(islice((pair for pair in lines if pair[1].strip()), _HEAD_LINES))
        return self._heads[path]

    def relative(self, path: str) -> str:
        return redact(path).removeprefix(redact(self.root).removesuffix("/") + "/")

    def note(self, line: str) -> None:
        if line not in self.notes:
            self.notes.append(line)

    def note_files(self, label: str, paths: list[str]) -> None:
        if paths:
            self.note(f"{label}: {some([self.relative(path) for path in paths])}")


def is_tar(path: str) -> bool:
    return redact(path).lower().endswith((".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"))


def _is_transcript(name: str, audio: dict[str, str]) -> bool:
    stem, ending = split_ending(key_of(name))
    return ending.lower() in (".txt", ".json") and (stem in audio or split_ending(stem)[0] in audio)


def _is_usual(name: str) -> bool:
    return any(word in name.lower() for word in ("manifest", "metadata", "cuts", "filelist"))
