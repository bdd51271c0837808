"""A tar writer that says where each member lies. webdataset's own doesn't, and importing it loads torch."""

import tarfile
import zlib
from pathlib import Path
from typing import NamedTuple


class Extent(NamedTuple):
    offset: int
    size: int
    crc32: int


class TarWriter:
    """Headers hold no time or owner, so equal members give equal bytes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("wb")
        self._size = 0

    def add(self, name: str, data: bytes) -> Extent:
        member = tarfile.TarInfo(name)
        member.size = len(data)
        header = member.tobuf(tarfile.USTAR_FORMAT)
        padding = bytes(-len(data) % tarfile.BLOCKSIZE)
        self._file.writelines((header, data, padding))
        extent = Extent(self._size + len(header), len(data), zlib.crc32(data))
        self._size += len(header) + len(data) + len(padding)
        return extent

    def finish(self) -> None:
        self._file.write(bytes(2 * tarfile.BLOCKSIZE))
        self._file.close()

    def close(self) -> None:
        self._file.close()
