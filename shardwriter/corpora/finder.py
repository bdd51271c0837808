"""Finding the audio that a manifest names."""

import os
import posixpath
import re

from shardwriter.corpora.files import absolute
from shardwriter.corpora.names import is_audio, join, key_of, parent_of, some
from shardwriter.corpora.source import Items, Source
from shardwriter.errors import CorpusError
from shardwriter.storage.store import is_remote, redact
from shardwriter.utterance import Rejected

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

    The first place that has a file of some written folder serves all of that folder. Otherwise a missing file could
    be filled in by a namesake further up.
    """

    def __init__(self, source: Source, manifest: str, prefer: str | None = None) -> None:
        self._files, self._manifest = source.files, manifest
        root = source.options.audio_root
        self._root = None if root is None else absolute(root)
        folders = [parent_of(manifest)]
        while parent_of(folders[-1]) != folders[-1]:
            folders.append(parent_of(folders[-1]))
        bases = []
        for folder in filter(None, (self._root, folders[0])):
            inside = self._files.listing(folder).folders
            usual = [join(folder, name) for wanted in _USUAL_FOLDERS for name in inside if name.lower() == wanted]
            bases += [*([join(folder, prefer)] if prefer in inside else []), folder, *usual]
        self._bases = list(dict.fromkeys([*bases, *folders[1:]]))
        self._settled: dict[str, str] = {}
        self._taken: set[str] = set()
        self._first_missing: str | None = None

    def find(self, path: str) -> str | None:
        """`path` is a `plain_path`. One without an audio ending may be a stem."""
        if is_remote(path):
            return path
        written, slash, name = path.rpartition("/")
        written = key_of(written or slash)
        if (settled := self._settled.get(written)) is not None:
            return self._file_in(settled, name)
        for folder in self._places(written):
            if folder is not None and (found := self._file_in(folder, name)):
                self._settled[written] = folder
                self._taken.add(folder)
                return found
        return None

    def missing(self, id: str, place: str, path: str) -> Rejected:
        self._first_missing = self._first_missing or f"{path!r} at {place}"
        return Rejected(id, place, "missing", f"there is no audio file {path}")

    def require_some(self, items: Items) -> Items:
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
            raise CorpusError(
                f"Found none of the audio that {redact(self._manifest)} lists, such as {self._first_missing}. "
                f"Tried under {some([redact(base) for base in self._bases], 8)}. Give its folder with --audio-root."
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
