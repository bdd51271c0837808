"""Finding audio in tars by its name."""

import sqlite3
from collections.abc import Iterator

from shardwriter.corpora.names import is_audio, key_of, less_audio_ending, name_of
from shardwriter.corpora.tree.files import Files
from shardwriter.corpora.tree.tars import read_members
from shardwriter.errors import CorpusError
from shardwriter.storage.urls import redact
from shardwriter.utterance import TarMember

_SCHEMA = """
    CREATE TABLE members (stem BLOB, tar INTEGER, offset INTEGER, size INTEGER, name BLOB, used INTEGER DEFAULT 0);
    CREATE INDEX stems ON members (stem);
"""


class TarIndex:
    """In a temporary database on disk, so that memory stays flat. A tar is looked through when it is first needed."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._numbers: dict[str, int] = {}
        self._tars: list[str] = []
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)

    def add(self, tar: str) -> None:
        if tar in self._numbers:
            return
        self._numbers[tar] = number = len(self._tars)
        self._tars.append(tar)
        for name, member in read_members(self._files, tar, lambda _: False, is_audio):
            if isinstance(member, bytes):
                raise CorpusError(f"{redact(tar)} is compressed, so its audio can't be found by name. Unpack it.")
            if member and not name_of(name).startswith("."):
                row = _stem(name), number, member.offset, member.size, _encoded(member.name)
                self._database.execute("INSERT INTO members VALUES (?, ?, ?, ?, ?, 0)", row)

    def take(self, path: str, tar: str | None = None) -> TarMember | None:
        """The member whose name ends most like `path`. Raises ValueError if two do alike."""
        query = "SELECT rowid, tar, offset, size, name FROM members WHERE stem = ?"
        rows = self._database.execute(query, (_stem(path),))
        found = [(row, self._member(*rest)) for row, *rest in rows if tar in (None, self._tars[rest[0]])]
        found.sort(key=lambda pair: _likeness(path, pair[1].name), reverse=True)
        if not found:
            return None
        (row, best), *others = found
        if others and _likeness(path, best.name) == _likeness(path, (other := others[0][1]).name):
            raise ValueError(
                f"its audio could be {best.name} in {name_of(best.tar)} or {other.name} in {name_of(other.tar)}"
            )
        self._database.execute("UPDATE members SET used = 1 WHERE rowid = ?", (row,))
        return best

    def untaken(self) -> Iterator[TarMember]:
        rows = self._database.execute("SELECT tar, offset, size, name FROM members WHERE NOT used ORDER BY rowid")
        return (self._member(*row) for row in rows)

    def close(self) -> None:
        self._database.close()

    def _member(self, tar: int, offset: int, size: int, name: bytes) -> TarMember:
        return TarMember(self._tars[tar], offset, size, name.decode(errors="surrogatepass"))


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogatepass")


def _stem(path: str) -> bytes:
    return _encoded(less_audio_ending(key_of(name_of(path))))


def _likeness(path: str, name: str) -> tuple[int, bool]:
    """How many of their last folders are the same, and then whether their endings are."""
    pairs = zip(*(reversed(key_of(one).split("/")[:-1]) for one in (path, name)), strict=False)
    same = [one == other for one, other in pairs]
    return [*same, False].index(False), name_of(path) == name_of(name)
