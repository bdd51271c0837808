"""A corpus's files, on disk or on any fsspec store. Paths are absolute strings or URLs."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Literal, cast

from fsspec.core import strip_protocol

from shardwriter.corpora.names import RARE_ENDINGS, ending_of, is_audio, join, key_of, name_of, parent_of, split_ending
from shardwriter.errors import CorpusError, first_line
from shardwriter.storage.clients import remote_for
from shardwriter.storage.failures import storage_errors
from shardwriter.storage.remote import ByteRange, Remote
from shardwriter.storage.scopes import scoped
from shardwriter.storage.urls import StorageOptions, Url, is_remote, redact
from shardwriter.text.files import decode_lines, decode_text

Form = Literal["parquet", "tar", "workbook", "arrow", "zip"]

_WORKBOOK_PARTS = (b"[Content_Types]", b"_rels/", b"docProps/", b"xl/", b"mimetype")
# Of a file and its converted copies, the later of these wins.
_PREFERRED = dict.fromkeys(RARE_ENDINGS, -1) | {".flac": 1, ".wav": 2}


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


@dataclass
class Listing:
    """One folder's entries. The mappings are from `key_of` a name or stem to the real name."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)

    @cached_property
    def file_names(self) -> dict[str, str]:
        return {key_of(name): name for name in self.files}

    @cached_property
    def folder_names(self) -> dict[str, str]:
        return {key_of(name): name for name in self.folders}

    @cached_property
    def audio(self) -> dict[str, str]:
        names = sorted(filter(is_audio, self.files), key=lambda name: _PREFERRED.get(ending_of(name), 0))
        return {key_of(split_ending(name)[0]): name for name in names if not is_hidden(name)}


class Files:
    """Lists each folder at most once. `named` are the URLs that the user gave the options for."""

    def __init__(self, options: StorageOptions | None = None, named: Iterable[Url] = ()) -> None:
        self.options = scoped(options, named)
        self._denied: dict[str, PermissionError] = {}
        self._listings: dict[str, Listing] = {}
        self._crawled: list[str] = []

    def listing(self, folder: str) -> Listing:
        """Empty if there is no such folder, or no right to look: most are only guesses at where audio lies."""
        if folder not in self._listings:
            self._listings[folder] = Listing() if self._is_crawled(folder) else self._list(folder)
        return self._listings[folder]

    def require_listable(self, folder: str) -> None:
        """For a folder that seems to lack something: raises if the store refused to list it."""
        if folder in self._denied:
            with storage_errors("list", folder):
                raise self._denied[folder]

    def textgrids(self, folder: str) -> dict[str, str]:
        """By stem. A remote folder counts only if it was listed anyway."""
        listing = self._listings.get(folder) or (Listing() if is_remote(folder) else self._list(folder))
        return {key_of(name[:-9]): name for name in listing.files if name[-9:].lower() == ".textgrid"}

    def is_file(self, path: str) -> bool:
        if not is_remote(path):
            return os.path.isfile(path)
        if self._is_crawled(path):
            return key_of(name_of(path)) in self.listing(parent_of(path)).file_names
        with storage_errors("read", path):
            try:
                return self._remote(path).size(path) >= 0
            except FileNotFoundError:
                return False

    def is_folder(self, path: str) -> bool:
        if not is_remote(path):
            return os.path.isdir(path)
        listing = self.listing(path)
        return bool(listing.files or listing.folders)

    def crawl(self, root: str) -> None:
        """List everything under a remote folder in one go."""
        if not is_remote(root) or self._is_crawled(root):
            return
        with storage_errors("list", root):
            found = sorted(self._remote(root).request("find", root))
        prefix = strip_protocol(root).rstrip("/") + "/"
        listings = {root: Listing()}
        for name in found:
            *parts, last = name.removeprefix(prefix).split("/")
            folder = root
            for part in parts:
                if (inner := f"{folder}/{part}") not in listings:
                    listings[inner] = Listing()
                    listings[folder].folders.append(part)
                folder = inner
            if last and name.startswith(prefix):
                listings[folder].files.append(last)
        self._listings |= listings
        self._crawled.append(root)

    def walk(self, root: str, remember: bool = True) -> Iterator[tuple[str, list[str]]]:
        """Each folder with its files' names, in a fixed order, through links, without hidden files."""
        self.crawl(root)
        seen: set[str] = set()
        waiting = [root]
        while waiting:
            folder = waiting.pop()
            if not is_remote(folder):
                if (real := os.path.realpath(folder)) in seen:
                    continue
                seen.add(real)
                if not os.access(folder, os.R_OK | os.X_OK):
                    raise CorpusError(f"Can't list {folder}. Check its rights.")
            listing = self.listing(folder) if remember or is_remote(folder) else self._list(folder)
            waiting += [join(folder, name) for name in sorted(listing.folders, reverse=True) if not is_hidden(name)]
            yield folder, [name for name in listing.files if not is_hidden(name)]

    @contextmanager
    def open(self, path: str, block_size: int = 2**22) -> Iterator[IO[bytes]]:
        """`block_size` is how far a remote file is read ahead."""
        try:
            with self._remote(path).open(path, block_size) if is_remote(path) else open(path, "rb") as file:
                yield file
        except OSError as error:
            cause = error.strerror or first_line(error)
            raise CorpusError(f"Can't read {redact(path)}: {cause}. Check its path and rights.") from error

    def form_of(self, path: str) -> Form | None:
        """What a file is by its first bytes, since endings can lie. None for text, and for what its name tells."""
        with self.open(path, 2**12) as file:
            start = file.read(512)
        if start[257:263] in (b"ustar\0", b"ustar "):
            return "tar"
        # A line of text may start with these letters too, but has no byte of Thrift next.
        if start.startswith(b"PAR1") and start[4:5] < b" ":
            return "parquet"
        if start.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
            return "arrow"
        if start.startswith(b"PK\x03\x04"):
            return "workbook" if start[30:].startswith(_WORKBOOK_PARTS) else "zip"
        return "workbook" if start.startswith(b"\xd0\xcf\x11\xe0") else None

    def text(self, path: str) -> str:
        if is_remote(path):
            try:
                return decode_text(self._remote(path).read([ByteRange(path)])[0], redact(path))
            except FileNotFoundError as error:
                raise CorpusError(f"Can't read {redact(path)}: it is gone. Check its path.") from error
        with self.open(path) as file:
            return decode_text(file.read(), path)

    @contextmanager
    def unzipped(self, path: str, block_size: int = 2**22) -> Iterator[IO[bytes]]:
        with self.open(path, block_size) as file:
            zipped = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            try:
                yield cast("IO[bytes]", gzip.GzipFile(fileobj=file)) if zipped else file
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise CorpusError(f"{redact(path)} is damaged: {first_line(error)}. Fetch it again.") from error

    def lines(self, path: str, strict: bool = True) -> Iterator[tuple[int, str]]:
        """Every line with its number, unzipped if need be. Unless `strict`, any bytes are taken for text."""
        with self.unzipped(path, 2**22 if strict else 2**18) as plain:
            yield from decode_lines(plain, redact(path), strict)

    def filled_lines(self, path: str, strict: bool = True) -> Iterator[tuple[int, str]]:
        """The lines that aren't blank, trimmed."""
        return ((number, text) for number, line in self.lines(path, strict) if (text := line.strip()))

    def _remote(self, url: str) -> Remote:
        return remote_for(url, self.options)

    def _is_crawled(self, path: str) -> bool:
        return any(path == root or path.startswith(root + "/") for root in self._crawled)

    def _list(self, folder: str) -> Listing:
        listing = Listing()
        for name, is_folder in self._list_remote(folder) if is_remote(folder) else _list_local(folder):
            (listing.folders if is_folder else listing.files).append(name)
        listing.files.sort()
        listing.folders.sort()
        return listing

    def _list_remote(self, folder: str) -> list[tuple[str, bool]]:
        with storage_errors("list", folder):
            try:
                entries = self._remote(folder).request("ls", folder, detail=True)
            except (FileNotFoundError, NotADirectoryError):
                return []
            except PermissionError as error:
                self._denied[folder] = error
                return []
        own = strip_protocol(folder).rstrip("/")
        return [
            (name_of(name), entry["type"] == "directory")
            for entry in entries
            if (name := entry["name"].rstrip("/")) != own
        ]


def _list_local(folder: str) -> Iterator[tuple[str, bool]]:
    try:
        entries = os.scandir(folder)
    except (OSError, ValueError):
        return
    with entries:
        for entry in entries:
            yield entry.name, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
