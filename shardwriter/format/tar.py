"""A tar writer that says where each member lies. webdataset's own doesn't, and importing it loads torch."""

import zlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

BLOCK = 512

# A ustar header of a plain file with mode 644, no owner and no time. tarfile takes ten times as long to make one.
_MODE_AND_OWNER = b"0000644\0" + 2 * b"0000000\0"
_TIME = b"00000000000\0"
_AFTER_CHECKSUM = (b"0" + bytes(100) + b"ustar\x0000").ljust(BLOCK - 156, b"\0")
_FIXED_SUM = sum(_MODE_AND_OWNER + _TIME + b" " * 8 + _AFTER_CHECKSUM)


class Extent(NamedTuple):
    offset: int
    size: int
    crc32: int


def padded(size: int) -> int:
    return size + -size % BLOCK


@lru_cache(1)  # Most members go into two tars, one after the other.
def _header(name: str, size: int) -> bytes:
    encoded, octal = name.encode(), b"%011o\0" % size
    checksum = b"%06o\0 " % (_FIXED_SUM + sum(encoded) + sum(octal))
    header = b"".join((encoded.ljust(100, b"\0"), _MODE_AND_OWNER, octal, _TIME, checksum, _AFTER_CHECKSUM))
    assert len(header) == BLOCK
    return header


class TarWriter:
    """Headers hold no time or owner, so equal members give equal bytes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("wb", buffering=1 << 18)
        self._size = 0

    def add(self, name: str, data: bytes, crc32: int | None = None) -> Extent:
        """`name` is at most 100 bytes."""
        self._file.writelines((_header(name, len(data)), data, bytes(-len(data) % BLOCK)))
        extent = Extent(self._size + BLOCK, len(data), zlib.crc32(data) if crc32 is None else crc32)
        self._size += BLOCK + padded(len(data))
        return extent

    def finish(self) -> None:
        self._file.write(bytes(2 * BLOCK))
        self._file.close()

    def close(self) -> None:
        """Give up on the tar, even if the disk can't take what is buffered."""
        with suppress(OSError):
            self._file.close()
