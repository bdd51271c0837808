"""Stopping at a line that is too long, before it is held in memory."""

import io
from typing import IO, Any

from shardwriter.common.limits import MAX_LINE_BYTES


class LineTooLongError(Exception):
    pass


class LimitedLines(io.RawIOBase):
    """Unless `strict`, the file just ends there, which leaves enough to tell what it is."""

    def __init__(self, file: IO[bytes], strict: bool) -> None:
        self._file, self._strict, self._since_break = file, strict, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._since_break = 0
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        if self._since_break > MAX_LINE_BYTES:
            if self._strict:
                raise LineTooLongError
            return 0
        data = self._file.read(len(buffer))
        last = max(data.rfind(b"\n"), data.rfind(b"\r"))
        self._since_break = len(data) - last - 1 if last >= 0 else self._since_break + len(data)
        buffer[: len(data)] = data
        return len(data)
