"""A server on a remote store: one cache for all streams, and nothing left of a stream whose client has gone."""

import threading
from contextlib import ExitStack
from itertools import islice

import pytest

from shardwriter.storage.abandon import stop_if_abandoned
from shardwriter.storage.store import Store
from tests.stream.fetch.test_s3 import bytes_under
from tests.support.batches import assert_same_batches, loader
from tests.support.proxy import file_server
from tests.support.servers import metric, remote, serving, stalled, wait_until

CACHE_BYTES = 20_000_000


def stream_threads():
    kinds = ("speechshards-feed", "speechshards-download")
    return [thread for thread in threading.enumerate() if thread.name.startswith(kinds)]


@pytest.mark.parametrize("keep_cache", [False, True])
def test_all_streams_together_keep_to_the_cache_size(large, tmp_path, monkeypatch, keep_cache):
    # The tars are read in place, since a web server in this process would take most of the test's time.
    monkeypatch.setattr("stream.pipeline.local_source.is_remote", lambda _: True)
    monkeypatch.setattr("stream.fetch.downloader.is_remote", lambda _: True)
    options = {"cache_dir": tmp_path, "cache_size": CACHE_BYTES, "keep_cache": keep_cache}
    before = stream_threads()
    with serving(large, **options) as server, ExitStack() as clients:
        held = []
        for rank in range(4):
            clients.enter_context(stalled(server.url, f"/batches/4/0/{rank}.tar")).read(1)
            held.append(disk_bytes(tmp_path))
        assert_same_batches(islice(remote(server.url), 3), islice(loader(large), 3))
        wait_until(lambda: disk_bytes(tmp_path) > CACHE_BYTES * 0.6)
        assert max(*held, disk_bytes(tmp_path)) <= CACHE_BYTES * 1.05  # Files take whole blocks.
        assert keep_cache or held[0] <= CACHE_BYTES * 0.55
        clients.close()
        wait_until(lambda: set(stream_threads()) <= set(before))
        wait_until(lambda: keep_cache or not bytes_under(tmp_path))


def disk_bytes(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.glob("blocks/*/*.kept")) or bytes_under(folder)


@pytest.mark.usefixtures("short_rounds")
def test_a_client_that_leaves_while_the_store_hangs_leaves_no_thread(small, tmp_path, monkeypatch):
    read, hanging = Store.read_ranges, threading.Event()

    def hang_on_tars(store, ranges):
        while ranges[0].path.endswith(".tar"):
            hanging.set()
            stop_if_abandoned()
            threading.Event().wait(0.01)
        return read(store, ranges)

    before = stream_threads()
    with file_server(small) as url, serving(url, cache_dir=tmp_path) as server:
        assert_same_batches(remote(server.url), loader(small))
        monkeypatch.setattr(Store, "read_ranges", hang_on_tars)
        with stalled(server.url, "/batches/1/0/0.tar"):
            assert hanging.wait(60)
        wait_until(lambda: not metric(server.url, "streams") and set(stream_threads()) <= set(before))
