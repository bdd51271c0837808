import multiprocessing
import os
import signal
import threading
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
from loky.backend import get_context

from shardwriter import AudioError
from shardwriter.common.messages import Link
from shardwriter.common.pool import ProcessPool, WorkerDied

pytestmark = pytest.mark.timeout(60)


def forked(work, count=2, depth=2, **hooks):
    return closing(ProcessPool(lambda: work, count, multiprocessing.get_context("fork").Process, depth, **hooks))


def test_arrays_of_any_size_come_back_in_order_aligned_and_writable():
    """Requests and results both overflow a socket's buffer, so neither side may wait to send."""
    rng = np.random.default_rng(0)
    sent = [(rng.integers(9, size=size + 1, dtype=np.uint8), rng.random(size)) for size in (0, 3, 70_000, 900_000) * 3]
    with forked(lambda arrays: [array * 2 for array in arrays]) as pool:
        for arrays, doubled in zip(sent, pool.map(sent, 4), strict=True):
            for array, double in zip(arrays, doubled, strict=True):
                np.testing.assert_array_equal(double, array * 2)
                assert double.flags.aligned
                assert double.flags.writeable


def test_idle_workers_take_requests_in_turn():
    with forked(lambda _: os.getpid(), 3, 1) as pool:
        assert sorted(pool.submit(None).result() for _ in range(3)) == sorted(pool.pids)


def test_each_worker_is_told_once_even_while_another_is_busy():
    told = []

    def work(request):
        return told.append(request) if request == "news" else time.sleep(request) or (os.getpid(), told)

    with forked(work, 3) as pool:
        pool.submit(0.2)
        pool.tell_each("news")
        assert dict(pool.submit(0).result() for _ in range(3)) == {pid: ["news"] for pid in pool.pids}


def test_an_error_keeps_its_class_and_says_where_it_arose():
    def fail(number):
        raise [KeyError("absent"), AudioError("cut", "truncated"), OSError("can't be pickled", threading.Lock())][
            number
        ]

    with forked(fail) as pool:
        others, ours, local = (pool.submit(number).exception() for number in range(3))
    assert type(others) is KeyError
    assert "in fail" in others.__notes__[0]
    assert (str(ours), ours.reason, vars(ours).get("__notes__")) == ("cut", "truncated", None)
    assert "can't be pickled" in str(local)


def test_a_worker_killed_with_its_result_half_sent_hangs_nothing(monkeypatch):
    def work(_):
        def half(link, message):
            link.socket.sendall(np.array([1, 1000, -1, -1, 0], np.int64).tobytes() + bytes(500))
            os.kill(os.getpid(), signal.SIGKILL)

        monkeypatch.setattr(Link, "send", half)

    with forked(work) as pool, pytest.raises(WorkerDied) as death:
        list(pool.map(range(9), 4))
    assert death.value.was_killed


def test_a_dead_worker_is_replaced_only_where_that_is_asked_for():
    def work(status):
        return os._exit(status) if status else "done"

    with forked(work, 1) as pool:
        assert [pool.submit(status).exception().was_killed for status in (3, 0)] == [False, False]
    replaced = []
    with forked(work, 1, on_replacement=lambda: replaced.append(True)) as pool:
        assert isinstance(pool.submit(3).exception(), WorkerDied)
        assert (pool.submit(0).result(), replaced) == ("done", [True])


def test_a_forked_copy_leaves_the_workers_alone():
    with forked(abs) as pool:
        copy = multiprocessing.get_context("fork").Process(target=pool.close)
        copy.start()
        copy.join()
        assert list(pool.map([-1, -2], 2)) == [1, 2]
        pids = pool.pids
    assert not any(map(psutil.pid_exists, pids))


def test_an_interrupt_while_sending_closes_the_pool_so_that_no_result_is_misplaced(monkeypatch):
    def interrupted(link, message):
        raise KeyboardInterrupt

    with forked(abs) as pool:
        monkeypatch.setattr(Link, "send", interrupted)
        with pytest.raises(KeyboardInterrupt):
            pool.submit(-1)
        assert not pool.is_open


def test_a_crash_is_named_although_its_child_lives_and_another_worker_is_stuck():
    reading, writing = os.pipe()

    def work(crashes):
        if not crashes:
            time.sleep(600)
        if not os.fork():
            os.read(reading, 1)
            os._exit(0)
        signal.signal(signal.SIGABRT, signal.SIG_DFL)
        os.abort()

    with forked(work) as pool, pytest.raises(WorkerDied, match="Abort") as death:
        list(pool.map([False, True], 2))
    os.write(writing, b"x")
    assert not death.value.was_killed


def test_the_writers_workers_send_back_classes_that_they_cant_import():
    class Own(Exception):
        pass

    def fail(_):
        raise Own

    with closing(ProcessPool(lambda: fail, 1, get_context("loky").Process, 1)) as pool:
        assert type(pool.submit(0).exception()) is Own
