import gc
import multiprocessing
import os
import resource
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from shardwriter.common import shared
from shardwriter.common.pool import ProcessPool

pytestmark = [pytest.mark.timeout(60), pytest.mark.skipif(sys.platform != "linux", reason="arenas need Linux")]

SIZE = 100_000


def forked(work, count=1):
    return closing(ProcessPool(lambda: work, count, multiprocessing.get_context("fork").Process, 2))


def counting(first, size=SIZE):
    values = shared.empty((size,), np.int64)
    values[:] = np.arange(first, first + size)
    return values


def is_shared(values):
    """By the system's own list of mappings."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(bound, 16) for bound in line.split()[0].split("-"))
        if low <= values.ctypes.data < high:
            return "memfd:speechshards" in line
    raise AssertionError


def fork_and_wait(work=int):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    assert child.exitcode == 0


def assert_counts(values, first):
    np.testing.assert_array_equal(values, np.arange(first, first + len(values)))


@pytest.mark.parametrize("make", [counting, lambda first: np.arange(first, first + SIZE)])
def test_an_array_comes_in_shared_memory_and_a_few_blocks_serve_a_whole_run(make):
    addresses = set()
    with forked(make) as pool:
        for first, values in enumerate(pool.map(range(200), 2)):
            assert_counts(values, first)
            addresses.add(values.ctypes.data)
        assert is_shared(values)
    assert len(addresses) <= 6


def test_what_is_kept_never_changes_even_after_the_worker_has_ended():
    with forked(counting, 2) as pool:
        kept = [values[7:] for values in pool.map(range(400), 4)]
    time.sleep(0.1)
    for first, values in enumerate(kept):
        assert_counts(values, first + 7)
    assert is_shared(kept[0])
    assert not is_shared(kept[-1])


def test_a_forked_child_keeps_what_its_parent_lets_go():
    context = multiprocessing.get_context("fork")
    go_on = context.Event()
    with forked(counting) as pool:
        held = [pool.submit(5).result()]
        child = context.Process(target=lambda: (go_on.wait(), assert_counts(held[0], 5)))
        child.start()
        held.clear()
        gc.collect()
        for _ in range(2):  # A later fork takes back only what ended children had.
            fork_and_wait()
            assert sum(1 for _ in pool.map(range(100, 120), 2)) == 20
    time.sleep(0.1)
    go_on.set()
    child.join()
    assert child.exitcode == 0


def test_forks_that_have_ended_hold_no_blocks():
    addresses = set()
    with forked(counting) as pool:
        for first, values in enumerate(pool.map(range(20), 2)):
            fork_and_wait()
            assert_counts(values, first)
            addresses.add(values.ctypes.data)
    assert len(addresses) <= 8


def test_a_forked_child_lets_go_of_nothing_that_its_parent_keeps():
    with forked(counting) as pool:
        held = [pool.submit(5).result()]
        fork_and_wait(lambda: (held.clear(), fork_and_wait()))
        assert sum(1 for _ in pool.map(range(100, 120), 2)) == 20
    assert_counts(held[0], 5)


def test_a_limit_on_addresses_is_not_spent_on_arenas():
    def work():
        limit = psutil.Process().memory_info().vms + 1_000_000_000
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        with forked(counting, 3) as pool:
            for first, values in enumerate(pool.map(range(6), 6)):
                assert_counts(values, first)

    fork_and_wait(work)


def test_two_views_of_one_array_outlive_each_other():
    def halves(first):
        values = counting(first)
        return [values[: SIZE // 2], values[SIZE // 2 :]]

    with forked(halves) as pool:
        kept = [both[first % 2] for first, both in enumerate(pool.map(range(20), 2))]
    for first, values in enumerate(kept):
        assert_counts(values, first + first % 2 * SIZE // 2)


def test_an_array_that_the_worker_keeps_is_not_built_over():
    kept = []

    def keep_the_first(first):
        kept.append(kept[0] if kept else counting(first))
        return counting(first), kept[0].copy()

    with forked(keep_the_first) as pool:
        for first, (own, earliest) in enumerate(pool.map(range(10), 2)):
            assert_counts(own, first)
            assert_counts(earliest, 0)


def test_one_workers_array_reaches_another_with_no_copy():
    def check(request):
        time.sleep(0.01)  # The maker would by now have built over it.
        assert_counts(*request)
        return is_shared(request[0])

    with forked(counting) as maker, forked(check) as checker:
        checks = [checker.submit((values, first)) for first, values in enumerate(maker.map(range(20), 2))]
        assert all(check.result() for check in checks)


@pytest.mark.parametrize("lack", ["no room", "no such files"])
def test_the_socket_takes_over(lack, monkeypatch):
    if lack == "no room":
        monkeypatch.setattr(shared, "_ARENA_BYTES", 1 << 16)
    else:
        monkeypatch.delattr(os, "memfd_create")
    with forked(counting) as pool:
        values = pool.submit(3).result()
    assert_counts(values, 3)
    assert not is_shared(values)


def test_an_arena_goes_with_its_last_array_and_holds_only_that_until_then():
    def arenas():
        gc.collect()
        return [one for one in psutil.Process().memory_maps(grouped=False) if "memfd:speechshards" in one.path]

    before = {one.addr for one in arenas()}
    with forked(counting) as pool:
        batches = list(pool.map(range(30), 2))
        assert sum(int(values.sum()) for values in batches)
        kept = batches[11]
        del batches
    time.sleep(0.2)
    (arena,) = (one for one in arenas() if one.addr not in before)
    assert kept.nbytes <= arena.rss < 3 * kept.nbytes
    assert_counts(kept, 11)
    del kept, pool
    assert {one.addr for one in arenas()} <= before
