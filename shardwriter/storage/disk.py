"""Files on this machine's disks, written so that they appear whole or not at all."""

import errno
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path


def read_extents(path: str, extents: Sequence[tuple[int, int]]) -> list[bytes]:
    """Each (offset, size), cut short at the file's end."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        total = os.lseek(descriptor, 0, os.SEEK_END)
        return [os.pread(descriptor, size if size < total else total, offset) for offset, size in extents]
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: str, durable: bool = True) -> Iterator[Path]:
    """A file to fill, which then takes the path's place. If `durable`, not even a power cut leaves it half written."""
    with _beside(path) as partial:
        yield partial
        if durable:
            with partial.open("rb") as file:
                os.fsync(file.fileno())
        partial.replace(path)


def create(path: str, data: bytes) -> bool:
    with _beside(path) as partial:
        partial.write_bytes(data)
        try:
            try:
                os.link(partial, path)
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                    raise
                Path(path).touch(exist_ok=False)  # A file system without links.
                partial.replace(path)
        except FileExistsError:
            return False
    return True


def remove(root: str, path: str) -> None:
    """A file, and the folders below `root` that it leaves empty."""
    Path(root, path).unlink(missing_ok=True)
    for folder in Path(path).parents[:-1]:
        with suppress(OSError):  # It isn't empty.
            Path(root, folder).rmdir()


def sizes_below(folder: str) -> Iterator[tuple[str, int]]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # Another process was quicker.
                yield f"{parent}/{name}", os.path.getsize(f"{parent}/{name}")


@contextmanager
def _beside(path: str) -> Iterator[Path]:
    partial = Path(f"{path}.{uuid.uuid4().hex}.partial")
    for tries_left in (2, 1, 0):
        try:
            partial.parent.mkdir(parents=True, exist_ok=True)
            partial.touch()
            break
        except FileNotFoundError:  # Another process's `remove` took the folder while it was empty.
            if not tries_left:
                raise
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)
