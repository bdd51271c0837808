"""A remote file as a Python file, whose reads are retried like any other."""

import io
from typing import IO, Any

from shardwriter.storage.failures import storage_errors
from shardwriter.storage.remote import ByteRange, Remote


class _Ranges(io.RawIOBase):
    def __init__(self, remote: Remote, url: str) -> None:
        self._remote, self._url, self._at = remote, url, 0
        with storage_errors("read", url):
            self._size = remote.size(url)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._size)[whence], 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(self._size)

    def _take(self, most: int) -> bytes:
        (data,) = self._remote.read([ByteRange(self._url, self._at, max(min(most, self._size - self._at), 0))])
        self._at += len(data)
        return data


def open_remote(remote: Remote, url: str, read_ahead: int) -> IO[bytes]:
    return io.BufferedReader(_Ranges(remote, url), read_ahead)
