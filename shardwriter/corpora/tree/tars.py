"""The members of a tar, which must be whole."""

import bz2
import gzip
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, Any

from shardwriter.common.limits import MAX_MEMBER_BYTES
from shardwriter.corpora.names import TRANSCRIPTS, ending_of, is_audio, is_notice, name_of
from shardwriter.corpora.tree.files import Files
from shardwriter.errors import CorpusError, first_line
from shardwriter.storage.urls import redact
from shardwriter.utterance import TarMember

_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
# A header and a small member come in one request, with little of the audio after them.
_READ_AHEAD = 2**14
# A long name or other attributes, which tarfile reads whole.
_MOST_HEADER_BYTES = 2**20 + 2**12


class _Headers:
    """The stream as tarfile gets it, which reads only headers there. `left` is what the next member's may take."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.seek, self.tell, self.left = stream, stream.seek, stream.tell, _MOST_HEADER_BYTES

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.left:
            raise tarfile.ReadError(f"the header before byte {self.tell()} is too large")
        self.left -= size
        return self._stream.read(size)


def read_members(
    files: Files, path: str, is_small: Callable[[str], bool], is_large: Callable[[str], bool]
) -> Iterator[tuple[str, bytes | TarMember | None]]:
    """Each file's name, with a small one's bytes, a large one's place (or bytes, if packed), and else None."""
    with files.open(path, _READ_AHEAD if redact(path).lower().endswith(".tar") else 2**22) as file:
        magic = file.read(6)
        file.seek(0)
        unpack = next((one for start, one in _UNPACKERS.items() if magic.startswith(start)), None)
        stream = unpack(file) if unpack else file
        headers: Any = _Headers(stream)
        try:
            with tarfile.open(fileobj=headers, mode="r:") as tar:
                while member := tar.next():
                    tar.members.clear()  # type: ignore[attr-defined]
                    name, headers.left = member.name.removeprefix("./"), _MOST_HEADER_BYTES
                    if member.size < 0:  # tarfile would go round in circles.
                        raise tarfile.ReadError(f"the header at byte {member.offset} has a negative size")
                    if member.isdir():
                        continue
                    if not member.isreg() or member.issparse() or not (is_small(name) or is_large(name)):
                        yield name, None
                    elif unpack or is_small(name):
                        if member.size > MAX_MEMBER_BYTES:
                            raise CorpusError(
                                f"{redact(path)}: {name} has {member.size:,} bytes, and a member may have "
                                f"{MAX_MEMBER_BYTES:,}. Unpack the tar, and pack its folder."
                            )
                        yield name, _read(stream, member)
                    else:
                        yield name, TarMember(path, member.offset_data, member.size, member.name)
                _require_end(stream, tar.offset)
        except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError, ValueError, RecursionError) as error:
            if isinstance(error, OSError) and error.errno is not None:
                raise
            raise CorpusError(
                f"{redact(path)} is cut short or damaged: {first_line(error)}. Fetch it again."
            ) from error


def has_only_audio(files: Files, path: str) -> bool:
    """Whether its first members include audio, and no transcripts."""
    members = islice(read_members(files, path, lambda _: False, lambda _: False), 20)
    names = [name for name, _ in members if not is_notice(name_of(name))]
    return any(map(is_audio, names)) and not any(ending_of(name) in TRANSCRIPTS for name in names)


def _read(stream: IO[bytes], member: tarfile.TarInfo) -> bytes:
    stream.seek(member.offset_data)
    data = stream.read(member.size)
    if len(data) < member.size:
        raise EOFError(f"it ends within {member.name}")
    return data


def _require_end(stream: IO[bytes], offset: int) -> None:
    """tarfile takes a missing or bad header for the end. A real end is two blocks of zeros, and no more files."""
    zeros = 0
    while chunk := stream.read(2**16):
        if chunk.count(0) < len(chunk):
            raise tarfile.ReadError(f"there is no valid header at byte {offset}")
        zeros += len(chunk)
    if zeros < tarfile.BLOCKSIZE:
        raise EOFError(f"it stops at byte {offset} with no end mark")
