"""A job's folder on local disk."""

import errno
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shardwriter.errors import StorageError


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="shardwriter-") as folder:
        try:
            yield Path(folder)
        except (OSError, sqlite3.OperationalError) as error:
            if (
                getattr(error, "errno", None) != errno.ENOSPC
                and getattr(error, "sqlite_errorname", "") != "SQLITE_FULL"
            ):
                raise
            raise StorageError(
                f"The disk under {tempfile.gettempdir()} is full. Free it, or point TMPDIR at a larger one."
            ) from error
