"""Finding the audio that a manifest names."""

import os
import posixpath
import re
from functools import cached_property

from shardwriter.corpora.names import (
    is_audio,
    join,
    key_of,
    less_audio_ending,
    name_of,
    parent_of,
    some,
    split_ending,
    upwards,
)
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError
from shardwriter.storage.urls import absolute, is_remote, redact
from shardwriter.utterance import Command, Rejected

_USUAL_FOLDERS = ("wavs", "wav", "clips", "audio", "audios")
_ROOTED = re.compile(r"/|[A-Za-z]:/")
# Rejections wait for the first audio, so that a wrong folder gives one error and not a page of them.
_MOST_HELD = 10_000


def plain_path(written: str) -> str:
    """With forward slashes and no detours."""
    if "://" in written:
        return written if is_remote(written) else absolute(written)
    path = written.replace("\\", "/")
    return posixpath.normpath(path) if "./" in path or "//" in path else path


class AudioFinder:
    """Tries --audio-root, the manifest's folder, the usual folders in it, and then its parents.

    The nearest place that has a listed file of some written folder serves all of that folder. Otherwise a missing
    file could be filled in by a namesake further up.
    """

    def __init__(self, source: CorpusSource, manifest: str, prefer: str | None = None) -> None:
        self._files, self._manifest, self._source = source.files, manifest, source
        root = source.options.audio_root
        self._root = None if root is None else absolute(root)
        folders = upwards(parent_of(manifest))
        bases = []
        for folder in filter(None, (self._root, folders[0])):
            inside = self._files.listing(folder).folders
            usual = [join(folder, name) for wanted in _USUAL_FOLDERS for name in inside if name.lower() == wanted]
            bases += [*([join(folder, prefer)] if prefer in inside else []), folder, *usual]
        self._bases = list(dict.fromkeys([*bases, *folders[1:]]))
        self._settled: dict[str, str] = {}
        self._nearer: dict[str, list[str]] = {}
        self._taken: set[str] = set()
        self._first_missing: str | None = None

    def find(self, path: str) -> str | None:
        """`path` is a `plain_path`. One without an audio ending may be a stem."""
        if is_remote(path):
            return path
        written, slash, name = path.rpartition("/")
        written = key_of(written or slash)
        if written not in self._settled and not self._settle(written, name):
            return None
        for folder in self._nearer[written]:
            if is_audio(found := self._file_in(folder, name) or ""):
                self._source.note(f"audio is taken from both {redact(folder)} and {redact(self._settled[written])}")
                return found
        return self._file_in(self._settled[written], name)

    def finds_audio(self, written: str) -> bool:
        return is_audio(self.find(plain_path(written)) or "")

    def starts_row(self, line: str) -> bool:
        """Whether a line's first word names audio, so that it is a broken row and no title."""
        word = plain_path(re.split(r"[\s|;,]", line.strip(), maxsplit=1)[0].strip("\"':."))
        return is_audio(word) or any(self.finds_audio(one) for one in (word, split_ending(word)[0]) if one)

    def command(self, line: str, number: int) -> Command:
        """A manifest's shell commands run only when the user allows it."""
        if not self._source.options.allow_commands:
            raise CorpusError(
                f"{redact(self._manifest)}:{number} is a shell command, not a file. Nothing was run. "
                "If you trust this corpus, run its commands with --allow-commands."
            )
        folder = self._root or parent_of(self._manifest)
        if not self._root and (data := next((one for one in upwards(folder)[:2] if name_of(one) == "data"), None)):
            # A Kaldi recipe runs from the folder that holds data/.
            folder = parent_of(data)
        return Command(line, None if is_remote(folder) else folder)

    def _settle(self, written: str, name: str) -> bool:
        places = list(dict.fromkeys(filter(None, self._places(written))))
        at = next((at for at, folder in enumerate(places) if self._file_in(folder, name)), None)
        if at is None:
            return False
        # This row's file may be the one that is missing from the right folder.
        nearer = [folder for folder in places[:at] if self._files.listing(folder).audio]
        own = next((folder for folder in nearer if self._listed & self._files.listing(folder).audio.keys()), None)
        self._settled[written], self._nearer[written] = own or places[at], [] if own else nearer
        self._taken.add(self._settled[written])
        return True

    @cached_property
    def _listed(self) -> set[str]:
        """The stems that the manifest's first rows name."""
        stems = set()
        for _, line in self._source.head(self._manifest):
            for at, cell in enumerate(re.split(r'[\t|;,"]', key_of(line).replace("\\", "/"))):
                names = [cell.strip(), *cell.split()]
                stems |= {
                    less_audio_ending(name_of(one)) for one in names if is_audio(one) or (not at and one in names[:2])
                }
        return stems

    def missing(self, id: str, place: str, path: str) -> Rejected:
        self._first_missing = self._first_missing or f"{path!r} at {place}"
        return Rejected(id, place, "missing", f"there is no audio file {path}")

    def require_some(self, items: Items, way_out: str | None = None) -> Items:
        """The same items, unless the audio of none was found."""
        held: list[Rejected] = []
        for item in items:
            if not isinstance(item, Rejected):
                yield from held
                yield item
                yield from items
                return
            held.append(item)
            if len(held) == _MOST_HELD:
                yield from held
                held.clear()
        if self._first_missing and not self._settled:
            self._files.require_listable(self._root or parent_of(self._manifest))
            tried = some([redact(base) for base in self._bases], 8)
            raise CorpusError(
                f"Found none of the audio that {redact(self._manifest)} lists, such as {self._first_missing}. "
                + (way_out or f"Tried under {tried}. Give its folder with --audio-root.")
            )
        yield from held

    def _places(self, written: str) -> list[str | None]:
        if not _ROOTED.match(written + "/") or not written:
            places = [self._descend(base, written) for base in self._bases]
        else:
            places = [self._descend("/", written[1:])] if written.startswith("/") else []
        if self._root:
            # A path from another machine: its end may lie under the root. Two folders never become one.
            parts = written.split("/")
            moved = (self._descend(self._root, "/".join(parts[cut:])) for cut in range(1, len(parts) + 1))
            places += [folder for folder in moved if folder not in self._taken]
        return places

    def _descend(self, folder: str, path: str) -> str | None:
        for part in filter(None, path.split("/")):
            if part == "..":
                folder = parent_of(folder)
            elif not is_remote(folder) and os.path.isdir(join(folder, part)):
                folder = join(folder, part)
            elif real := self._files.listing(folder).folder_names.get(part):
                folder = join(folder, real)
            else:
                return None
        return folder

    def _file_in(self, folder: str, name: str) -> str | None:
        if not is_remote(folder) and is_audio(name) and os.path.isfile(path := join(folder, name)):
            return path
        listing, key = self._files.listing(folder), key_of(name)
        real = listing.file_names.get(key) if is_audio(name) else None
        real = real or listing.audio.get(key) or listing.file_names.get(key)
        return join(folder, real) if real else None
