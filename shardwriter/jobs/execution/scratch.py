"""A job's folder on local disk."""

import errno
import fcntl
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shardwriter.errors import StorageError

_PREFIX = "shardwriter-"
_LOCK = "in-use"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LEAST_ROOM = 1 << 18


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """It is locked while its job lives, so that a later job can tell a killed one's and delete it."""
    _delete_abandoned()
    with (
        _full_disk_explained(),
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder,
        Path(folder, "new").open("w") as lock,
    ):
        with suppress(OSError):  # A file system without locks.
            fcntl.flock(lock, fcntl.LOCK_EX)
            Path(folder, "new").rename(Path(folder, _LOCK))
        yield Path(folder)


def require_room(scratch: Path) -> None:
    """Raises OSError if the disk is full."""
    with tempfile.TemporaryFile(dir=scratch) as probe:
        probe.write(bytes(_LEAST_ROOM))


def _delete_abandoned() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if path.lstat().st_uid == os.getuid() and not path.is_symlink():
                with (path / _LOCK).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(path)


@contextmanager
def _full_disk_explained() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        in_sqlite = getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_WRITE")
        if getattr(error, "errno", None) not in _NO_ROOM and not in_sqlite:
            raise
        raise StorageError(
            f"The disk under {tempfile.gettempdir()} is full. Free it, or point TMPDIR at a larger one, and run the "
            "same command again to go on."
        ) from error
