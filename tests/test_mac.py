"""A Mac as far as Linux can play one: no process has Linux's own calls, and workers are spawned."""

import json
import os

import pytest

from tests.support.commands import run
from tests.support.datasets import digests

# Python imports a module of this name at the start of every process, so the workers get it too.
SITECUSTOMIZE = """
import sys
LACKING = {
    "select": "epoll poll",  # First, since socket imports selectors, which looks for these.
    "os": "sched_getaffinity sched_setaffinity posix_fadvise posix_fallocate fdatasync pipe2 memfd_create eventfd "
    "splice pidfd_open copy_file_range getrandom getxattr setxattr listxattr removexattr O_DIRECT O_PATH O_TMPFILE",
    "fcntl": "F_GETPIPE_SZ F_SETPIPE_SZ F_OFD_SETLK F_OFD_SETLKW",
    "mmap": "MAP_POPULATE MADV_HUGEPAGE MADV_DONTFORK",
    "signal": "SIGRTMIN SIGRTMAX pidfd_send_signal sigtimedwait sigwaitinfo",
    "socket": "TCP_KEEPIDLE TCP_QUICKACK TCP_CORK TCP_USER_TIMEOUT SO_PEERCRED MSG_MORE",
}
for module, names in LACKING.items():
    for name in names.split():
        vars(__import__(module)).pop(name, None)
import multiprocessing, os, selectors
assert selectors.DefaultSelector is selectors.SelectSelector
if hasattr(os, "process_cpu_count"):
    os.process_cpu_count = os.cpu_count
multiprocessing.context._default_context._default_context = multiprocessing.get_context("spawn")
def refuse_proc(event, arguments):
    if event == "open" and str(arguments[0]).startswith("/proc/sys/"):
        raise FileNotFoundError(arguments[0])
sys.addaudithook(refuse_proc)
"""
EPOCH = """
import json, sys, stream
loader = stream.Loader(sys.argv[1], batch_size=8, num_workers=int(sys.argv[2]), device="cpu")
print(json.dumps([[batch["ids"], batch["y"].tolist()] for batch in loader]))
"""


@pytest.fixture
def mac(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(SITECUSTOMIZE)
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    probe = "import multiprocessing, os; print(multiprocessing.get_start_method(), hasattr(os, 'sched_getaffinity'))"
    played = run("python", "-c", probe, env=env)
    assert (played.stdout, played.stderr) == ("spawn False\n", "")
    return env


@pytest.mark.soak
def test_it_packs_the_same_bytes_and_peeks(mac, spoken, encodec_path, spoken_dataset, tmp_path):
    options = ("--codec", encodec_path, "--shard-size", "1MB", "--jobs", 2, "--device", "cpu")
    run("shardwriter", "pack", spoken, "--out", tmp_path / "dataset", *options, env=mac)
    assert digests(tmp_path / "dataset") == digests(spoken_dataset)
    run("shardstream", "peek", tmp_path / "dataset", "--wav", tmp_path / "listen", env=mac)
    assert list((tmp_path / "listen").glob("*.wav"))


@pytest.mark.soak
def test_its_workers_stream_from_a_bucket(mac, spoken, encodec_path, spoken_dataset, bucket):
    options = ("--codec", encodec_path, "--shard-size", "1MB", "--device", "cpu")
    run("shardwriter", "pack", spoken, "--out", bucket, *options, env=mac)
    batches = json.loads(run("python", "-c", EPOCH, bucket, 1, env=mac).stdout)
    assert sum(len(ids) for ids, _ in batches) == 32
    assert batches == json.loads(run("python", "-c", EPOCH, spoken_dataset, 0).stdout)
