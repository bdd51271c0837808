"""Where the loader keeps its files on a node, and the folder of a rank's downloads, which its workers share."""

import fcntl
import hashlib
import os
import shutil
import socket
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shardwriter.errors import UsageError
from shardwriter.storage.urls import Url
from stream.fetch.quota import Room

# `cache_dir` may be a folder of the user's, with a `blocks` of its own.
_PREFIX = "speechshards-"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_FORSAKEN_SECONDS = 24 * 3600


def cache_root(cache_dir: Url | None) -> Path:
    """The default is in the temporary folder, since a home folder is often on the network."""
    user = os.getuid()
    root = Path(tempfile.gettempdir(), f"speechshards-{user}") if cache_dir is None else Path(cache_dir).expanduser()
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Can't make the cache folder {root}: {error.strerror}. Set cache_dir=.") from error
    if cache_dir is None and root.lstat().st_uid != user:
        raise UsageError(f"The cache folder {root} belongs to another user. Set cache_dir=.")
    return root.absolute()


class CacheFolder:
    """Locked while its process lives, so that what a killed one leaves can be told apart and deleted.

    On NFS, a folder's lock is seen only on its own node. So a folder's name says whose locks speak for it, and any
    other is deleted only once nothing has touched it for a day.
    """

    def __init__(self, root: Path, capacity: int, keeps: bool) -> None:
        self._capacity, self._keeps = capacity, keeps
        parent = root / "blocks"
        parent.mkdir(exist_ok=True)
        # Held meanwhile, or another process could take this folder for a leftover before it is locked.
        with _guarded(parent) as can_lock:
            prefix = f"{_PREFIX}{_node() if can_lock else 'unlocked'}-"
            for other in parent.glob(f"{_PREFIX}*"):
                with suppress(OSError):
                    if can_lock:
                        os.close(_lock(other, fcntl.LOCK_EX | fcntl.LOCK_NB))
                    is_of_this_node = can_lock and other.name.startswith(prefix)
                    if is_of_this_node or time.time() - other.stat().st_mtime > _FORSAKEN_SECONDS:
                        shutil.rmtree(other)
            self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
            lock = _lock(self.path, fcntl.LOCK_EX) if can_lock else None
            weakref.finalize(self, _remove, self.path, lock, os.getpid())

    def room(self, streams: Callable[[], int] = lambda: 0) -> Room:
        """As the disk is now."""
        return Room(self.path, self._capacity, self._keeps, streams)


def _node() -> str:
    """The same for all that share a kernel, and so its locks. Containers have host names of their own."""
    name = socket.gethostname()
    with suppress(OSError):  # Only Linux has it.
        name = _BOOT_ID.read_text()
    return hashlib.sha256(name.encode()).hexdigest()[:12]


@contextmanager
def _guarded(folder: Path) -> Iterator[bool]:
    """Gives whether its file system locks folders at all."""
    guard = None
    with suppress(OSError):
        guard = _lock(folder, fcntl.LOCK_EX)
    try:
        yield guard is not None
    finally:
        if guard is not None:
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


def _remove(folder: Path, lock: int | None, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
    if lock is not None:
        os.close(lock)
