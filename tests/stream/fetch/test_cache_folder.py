"""Whose leftovers a loader deletes from `cache_dir`."""

import errno
import fcntl
import os
import subprocess
import sys
import time

import pytest

from stream.fetch import cache
from stream.fetch.cache import CacheFolder

KILLED = """
import os, pathlib, sys
from stream.fetch.cache import CacheFolder
folder = CacheFolder(pathlib.Path(sys.argv[1]), 100, keeps=True)
os._exit(0)
"""


def folders(root):
    return set((root / "blocks").iterdir())


def leave_for_two_days(folder):
    os.utime(folder, (time.time() - 2 * 86400,) * 2)


def test_a_dead_processs_cache_is_swept_and_a_live_ones_is_not(tmp_path):
    live = CacheFolder(tmp_path, 100, keeps=True)
    subprocess.run([sys.executable, "-c", KILLED, tmp_path], check=True)
    (tmp_path / "blocks/the user's").mkdir()
    assert len(folders(tmp_path)) == 3
    for folder in folders(tmp_path):
        leave_for_two_days(folder)
    second = CacheFolder(tmp_path, 100, keeps=True)
    assert folders(tmp_path) == {live.path, second.path, tmp_path / "blocks/the user's"}


def granted_to_all(descriptor, mode):
    """NFS keeps a folder's lock on the node that took it, so another node gets it too."""


def not_supported(descriptor, mode):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.mark.parametrize("flock", [granted_to_all, not_supported])
def test_another_nodes_cache_stays_until_nothing_has_used_it_for_a_day(flock, tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", flock)

    def on_node(name):
        (tmp_path / "boot_id").write_text(name)
        monkeypatch.setattr(cache, "_BOOT_ID", tmp_path / "boot_id")
        return CacheFolder(tmp_path, 100, keeps=True)

    first = on_node("a")
    (first.path / "block").write_bytes(b"kept")
    second = on_node("b")
    assert (first.path / "block").read_bytes() == b"kept"
    leave_for_two_days(first.path)
    leave_for_two_days(second.path)
    first.room()  # As at the start of an epoch.
    third = on_node("c")
    assert folders(tmp_path) == {first.path, third.path}
