"""The folder of a rank's downloads, which its workers share."""

import fcntl
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

# `cache_dir` may be a folder of the user's, with a `blocks` of its own.
_PREFIX = "speechshards-"


class CacheFolder:
    """Locked while its process lives, so that what a killed one leaves can be told apart and deleted."""

    def __init__(self, root: Path) -> None:
        parent = root / "blocks"
        parent.mkdir(exist_ok=True)
        # Held meanwhile, or another process could take this folder for a leftover before it is locked.
        guard = _lock(parent, fcntl.LOCK_EX)
        try:
            for other in parent.glob(f"{_PREFIX}*"):
                with suppress(OSError):
                    os.close(_lock(other, fcntl.LOCK_EX | fcntl.LOCK_NB))
                    shutil.rmtree(other)
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            weakref.finalize(self, _remove, self.path, _lock(self.path, fcntl.LOCK_EX), os.getpid())
        finally:
            fcntl.flock(guard, fcntl.LOCK_UN)
            os.close(guard)


def _lock(folder: Path, mode: int) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove(folder: Path, descriptor: int, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
    os.close(descriptor)
