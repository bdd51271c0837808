"""Where the loader keeps its files on a node."""

import os
import tempfile
from pathlib import Path

from shardwriter.errors import UsageError
from shardwriter.storage.store import Url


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
