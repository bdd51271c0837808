"""What the user pointed at: a folder, a file, a brace pattern of files, or a list of shards."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple, TypeVar

from braceexpand import braceexpand

from shardwriter.corpora.names import (
    common_folder,
    ending_of,
    is_audio,
    is_manifest,
    is_notice,
    is_tar,
    join,
    key_of,
    name_of,
    parent_of,
    some,
    split_ending,
    upwards,
)
from shardwriter.corpora.options import ReadOptions
from shardwriter.corpora.tree.files import Files, Form
from shardwriter.errors import CorpusError, UsageError
from shardwriter.format.manifest import FORMAT, MANIFEST, Column, Manifest
from shardwriter.storage.store import Store
from shardwriter.storage.urls import Url, absolute, is_remote, redact, split_generation
from shardwriter.utterance import Rejected, Utterance

Items = Iterator[Utterance | Rejected]
Row = TypeVar("Row")
RowReading = Callable[[Row, str, int], Iterable[Utterance | Rejected]]

_CHAPTER_FILES = (".trans.txt", ".trans.tsv", ".book.tsv")
_HEAD_LINES = 200
_MOST_HEADS = 300
_NEMO_BRACES = re.compile(r"_OP_(\d+\.\.\d+)_CL_")
_PLACE = re.compile(r"(.*?)(?::\d+|(?<=\.tar)#.*|(?<=gz)#.*|(?<=\.xz)#.*|(?<=\.bz2)#.*)?", re.DOTALL)
# A folder with more loose .txt or .json files than this holds one for each utterance, not manifests.
_MOST_MANIFESTS = 100


class PackedDataset(NamedTuple):
    """A dataset that is read as a corpus. `columns` lacks those that are left behind."""

    store: Store
    manifest: Manifest
    columns: dict[str, Column]


class CorpusSource:
    """`named` lists the files that were given. If a folder was, it is empty, and `root` is that folder.

    `places` are the user's own words for where the corpus lies, so credentials may go there.
    """

    def __init__(self, url: Url, options: ReadOptions) -> None:
        text, self.generation = split_generation(os.fspath(url))
        self.name = redact(text) + os.fspath(url).removeprefix(text)
        self.options = options
        self.places = [os.fspath(place) for place in (text, options.audio_root) if place is not None]
        self.files = Files(options.storage_options, self.places)
        self.notes: list[str] = []
        self._noted: set[str] = set()
        self.vocabulary: list[str] | None = None
        self.datasets: list[PackedDataset] = []
        self.subtitled = 0, 0
        self._heads: dict[str, list[tuple[int, str]]] = {}
        self._forms: dict[str, Form | None] = {}
        path = absolute(text)
        self.named = self._named_files(path)
        self.root = parent_of(self.named[0]) if self.named else path
        if self.named == [path] and (shards := _listed_shards(self.files, path)):
            self.named, self.root = shards, common_folder(list(map(parent_of, shards)))
        if not self.named:
            self.files.crawl(path)
        if not text or not (self.named or self.files.is_folder(path)):
            raise UsageError(f"The source {self.name!r} doesn't exist. Give the corpus's folder or its manifest.")

    def _named_files(self, path: str) -> list[str]:
        if self.files.is_file(path):
            return [path]
        try:
            paths: list[str] = list(braceexpand(_NEMO_BRACES.sub(r"{\1}", path), escape=False))
        except ValueError:  # A name with a lone brace.
            return []
        if paths == [path] or self.files.is_folder(path):
            return []
        missing = [one for one in paths if key_of(name_of(one)) not in self.files.listing(parent_of(one)).file_names]
        if missing:
            self.files.require_listable(parent_of(missing[0]))
            missing = list(map(redact, missing))
            raise UsageError(f"{self.name} names files that don't exist: {some(missing, 3)}. Check the range.")
        return paths

    @cached_property
    def tree(self) -> list[tuple[str, list[str]]]:
        """Each folder with its files' names."""
        if self.named:
            return [(parent_of(path), [name_of(path)]) for path in self.named]
        tree = list(self.files.walk(self.root))
        # An earlier run may have written its dataset within the corpus.
        inner = (folder for folder, names in tree[1:] if MANIFEST in names)
        packed = tuple(f"{folder}/" for folder in inner if self.is_ours(join(folder, MANIFEST)))
        return [(folder, names) for folder, names in tree if not f"{folder}/".startswith(packed)]

    def is_ours(self, path: str) -> bool:
        """Whether it is a packed dataset's manifest."""
        return self.files.is_file(path) and any(FORMAT in line[:200] for _, line in self.head(path)[:3])

    @cached_property
    def has_audio(self) -> bool:
        return any(is_audio(name) for _, names in self.tree for name in names)

    def form_of(self, path: str) -> Form | None:
        """On a store, where a look costs a request, one shard speaks for those that differ only in their number."""
        kin = join(parent_of(path), re.sub(r"\d+", "0", name_of(path))) if is_remote(path) else path
        if kin not in self._forms:
            self._forms[kin] = self.files.form_of(path)
        return self._forms[kin] or ("parquet" if ending_of(path) == ".parquet" else None)

    @cached_property
    def tars(self) -> list[str]:
        paths = (join(folder, name) for folder, names in self.tree for name in names)
        return list(filter(self._is_tar, self.named or paths))

    def _is_tar(self, path: str) -> bool:
        if is_tar(path):
            return self.form_of(path) != "parquet"
        return (
            not is_audio(path) and (bool(self.named) or ending_of(path) == ".parquet") and self.form_of(path) == "tar"
        )

    def _is_manifest(self, folder: str, name: str) -> bool:
        if is_tar(name) or ending_of(name) == ".parquet":
            return not self._is_tar(join(folder, name))
        # Some programs give delimited text a workbook's ending.
        return is_manifest(name) or (ending_of(name) == ".xls" and self.form_of(join(folder, name)) is None)

    @cached_property
    def manifests(self) -> list[str]:
        """The files that may list utterances."""
        if self.named:
            return [path for path in self.named if not is_audio(path) and not self._is_tar(path)]
        found = []
        for folder, names in self.tree:
            loose = [name for name in names if self._is_manifest(folder, name)]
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
            if len(self._heads) >= _MOST_HEADS:
                del self._heads[next(reversed(self._heads))]
            lines = iter(()) if self.form_of(path) else self.files.lines(path, strict=False)
            self._heads[path] = list(islice((pair for pair in lines if pair[1].strip()), _HEAD_LINES))
        return self._heads[path]

    def relative(self, path: str) -> str:
        return redact(path).removeprefix(redact(self.root).removesuffix("/") + "/")

    def read_rows(self, path: str, rows: Iterable[tuple[int, Row | str]], read: RowReading[Row]) -> Items:
        """What `read` makes of each row, with its place and its number. A string says why a row is malformed."""
        name = self.relative(path)
        for number, row in rows:
            place = f"{name}:{number}"
            if isinstance(row, str):
                yield Rejected(place, place, "malformed row", row)
            else:
                yield from read(row, place, number)

    def file_of(self, item: Utterance) -> str:
        """The manifest, tar or file that its `source` names."""
        place = _PLACE.fullmatch(item.source or "")
        assert place
        return place[1] if place[1].startswith("/") or is_remote(place[1]) else join(self.root, place[1])

    def note(self, line: str, topic: str | None = None) -> None:
        """Only the first line on a topic is kept."""
        if (topic or line) not in self._noted:
            self._noted.add(topic or line)
            self.notes.append(line)

    def note_files(self, label: str, paths: list[str]) -> None:
        if paths:
            self.note(f"{label}: {some([self.relative(path) for path in paths])}")


def _listed_shards(files: Files, path: str) -> list[str]:
    """A path on each line, as in WeNet's and CosyVoice's data.list. Empty for any other file."""
    if ending_of(path) not in (".list", ".lst", ".txt"):
        return []
    first = [line for _, line in islice(files.filled_lines(path, strict=False), 5)]
    if not all(is_tar(line) or ending_of(line) == ".parquet" for line in first) or "\t" in "".join(first):
        return []
    shards: dict[str, str] = {}
    for number, line in files.filled_lines(path):
        shard = line if is_remote(line) else next(filter(files.is_file, _places(path, line.replace("\\", "/"))), None)
        if shard is None or shards.setdefault(shard, line) != line:
            raise CorpusError(
                f"{redact(path)}:{number} lists {line}, which isn't there. Mend the list, or give the shards' folder."
            )
    return list(shards)


def _places(list_path: str, written: str) -> list[str]:
    """It may have been written on another machine, so ever less of the path has to match."""
    folders = upwards(parent_of(list_path))
    parts = written.split("/")
    whole = [written] if written.startswith("/") else [join(folder, written) for folder in folders]
    return whole + [join(folders[0], "/".join(parts[cut:])) for cut in range(1, len(parts))]


def _is_transcript(name: str, audio: dict[str, str]) -> bool:
    stem, ending = split_ending(key_of(name))
    return ending.lower() in (".txt", ".json") and (stem in audio or split_ending(stem)[0] in audio)


def _is_usual(name: str) -> bool:
    return any(word in name.lower() for word in ("manifest", "metadata", "cuts", "filelist"))
