"""A window's downloads share one file, which holds no more than its room and goes with its last user."""

import random
import threading
from math import inf

import pytest
import webdataset

import stream
from shardwriter.format.spans import Span
from shardwriter.storage.store import Store
from stream.fetch.downloader import Downloader, window_file
from stream.fetch.quota import Room
from tests.support.batches import assert_same_batches, loader
from tests.support.proxy import file_server

DATA = random.Random(0).randbytes(10_000)


@pytest.fixture
def stores(tmp_path):
    Store("memory://windows").write("a.tar", DATA)
    return [Store("memory://windows"), Store(tmp_path)]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def downloader(stores, folder):
    one = Downloader(stores, Room(folder, 500, False, lambda: 0))
    yield one
    one.close()


def spans(*offsets):
    return [Span(0, "a.tar", offset, 100) for offset in offsets]


def held(downloader, folder, file):
    downloader.wait_for(file, file.cached.values(), inf)
    return (folder / file.name).read_bytes()


def joined(*offsets):
    return b"".join(DATA[offset : offset + 100] for offset in offsets)


def test_remote_spans_lie_in_the_order_of_their_first_use(stores, downloader, folder):
    file = window_file(stores, [*spans(9000, 0), Span(1, "local.tar", 0, 100), *spans(4000)])
    downloader.claim(file)
    assert held(downloader, folder, file) == joined(9000, 0, 4000)
    assert [span.offset - span.cached[1] for span in file.cached.values()] == [0, 100, 200]


def test_a_window_that_fits_in_part_goes_on_once_there_is_room(stores, downloader, folder):
    first, second = window_file(stores, spans(0, 200, 400)), window_file(stores, spans(700, 500, 300, 100))
    for file in (first, first, second):
        downloader.claim(file)
    downloader.release(first)
    assert [held(downloader, folder, file) for file in (first, second)] == [joined(0, 200, 400), joined(700, 500)]
    downloader.release(first)
    assert held(downloader, folder, second) == joined(700, 500, 300, 100)
    assert [path.name for path in folder.iterdir()] == [second.name]


def test_a_download_that_ends_after_its_window_leaves_no_file(stores, downloader, folder, monkeypatch, caplog):
    asked, released, threads = threading.Event(), threading.Event(), []

    def late(store, ranges):
        threads.append(threading.current_thread())
        asked.set()
        released.wait(60)
        return [DATA[:100]]

    monkeypatch.setattr(Store, "read_ranges", late)
    downloader.claim(file := window_file(stores, spans(0)))
    assert asked.wait(60)
    downloader.release(file)
    released.set()
    downloader.close()
    threads[0].join(60)
    assert not list(folder.iterdir())
    assert not caplog.text


def test_workers_of_a_data_loader_find_what_the_first_has_downloaded(small, tmp_path):
    options = {"batch_size": 2, "cache_dir": tmp_path}
    with file_server(small, seen=(seen := [])) as url:
        batches = list(webdataset.WebLoader(stream.Dataset(url, **options), batch_size=None, num_workers=2))
    assert_same_batches(batches, loader(small, **options))
    # A worker that found nothing would ask at least once for each of its steps.
    assert sum(path.endswith(".tar") for path, _ in seen) < len(batches) / 2
