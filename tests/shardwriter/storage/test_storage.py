import json
import os
import random
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardwriter
from shardwriter.errors import StorageError, UsageError
from shardwriter.storage.scopes import options_for
from shardwriter.storage.store import Range, Store
from shardwriter.storage.urls import redact_text
from tests.support import s3
from tests.support.command_lines import exit_status
from tests.support.commands import free_port
from tests.support.datasets import coded_corpus, energy, pack_coded
from tests.support.proxy import FAULTS, Handler, Proxy, file_server, serving

DATA = random.Random(0).randbytes(300_000)
QUICK = {"stall_seconds": 0.5}


@pytest.fixture(params=["s3", "http"])
def proxied(request, tmp_path):
    """A store that holds DATA as `a b#.bin`, and the proxy in front of it."""
    if request.param == "s3":
        bucket = request.getfixturevalue("bucket")
        Store(bucket).write("a b#.bin", DATA)
        with Proxy(request.getfixturevalue("s3_server")) as proxy:
            yield Store(bucket, QUICK | {"endpoint_url": proxy.url}), proxy
    else:
        (tmp_path / "a b#.bin").write_bytes(DATA)
        with file_server(tmp_path) as upstream, Proxy(upstream) as proxy:
            yield Store(proxy.url, QUICK), proxy


def test_a_read_survives_each_fault_and_goes_on_from_where_it_broke(proxied):
    store, proxy = proxied
    for fault in FAULTS:
        proxy.script, proxy.log = [fault, fault], []
        assert store.read_ranges([Range("a b#.bin", 1000, 200_000)]) == [DATA[1000:201_000]], fault
        assert not proxy.script
        if fault in ("cut", "stall in body"):
            assert int(proxy.log[-1][2].removeprefix("bytes=").partition("-")[0]) > 50_000
    proxy.script = ["cut", "503", "cut"]
    assert store.read("a b#.bin") == DATA


def test_busy_servers_and_cloudflares_failures_are_waited_out(proxied):
    store, proxy = proxied
    for status in (429, 500, 503, 520, 521, 522, 523, 524):
        proxy.script = [status, None, status]
        assert (store.read("a b#.bin"), store.size("a b#.bin")) == (DATA, len(DATA)), status
        assert not proxy.script
    proxy.script = [525, 525]
    with pytest.raises(StorageError, match="525"):
        store.read("a b#.bin")
    assert proxy.script == [525]


def test_ends_sizes_and_missing_files(proxied):
    store, proxy = proxied
    ranges = [Range("a b#.bin", *extent) for extent in ((299_990, 100), (300_000, 5), (400_000, 5), (7, 0))]
    assert store.read_ranges(ranges) == [DATA[-10:], b"", b"", b""]
    assert store.size("a b#.bin") == len(DATA)
    assert b"".join(store.chunks("a b#.bin", 70_000)) == DATA
    proxy.log.clear()
    with pytest.raises(FileNotFoundError) as missing:
        store.read("gone")
    assert missing.value.filename == f"{store}/gone"
    assert len(proxy.log) == 1


def test_retries_are_bounded(proxied):
    store, proxy = proxied
    proxy.script = ["503"] * 10
    with pytest.raises(StorageError, match=r"Can't read .*\.bin: .*tried 3 times"):
        Store(store.url, store.options | {"max_attempts": 3}).read("a b#.bin")
    assert len(proxy.script) == 7


def test_a_file_that_changes_in_mid_read_is_read_anew():
    answers = iter([(b"old", DATA[::-1], 1000)])

    class Changing(Handler):
        def do_GET(self):
            version, data, sent = next(answers, (b"new", DATA, len(DATA)))
            self.answer(200, [("ETag", version.decode())], data[:sent], len(data))
            self.close_connection = True

    with serving(Changing) as url:
        assert Store(url).read("dataset.json") == DATA


def test_a_server_that_ignores_range_still_gives_the_right_bytes(tmp_path, caplog):
    (tmp_path / "a").write_bytes(DATA)
    with file_server(tmp_path, ranges=False) as url:
        store = Store(url, {"max_attempts": 2})
        assert store.read_ranges([Range("a", 200_000, 50), Range("a", 299_999, 9)]) == [
            DATA[200_000:200_050],
            DATA[-1:],
        ]
        assert store.size("a") == len(DATA)
        with pytest.raises(UsageError, match="only read"):
            store.write("b", b"")
    assert caplog.text.count("ignores Range") == 1


@pytest.mark.soak
def test_writes_and_paged_listings_survive_faults(s3_server, bucket, tmp_path):
    client = s3.client()
    names = [f"many/{number:04d}" for number in range(1050)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: client.put_object(Bucket=bucket[5:], Key=name, Body=b"x"), names))
    with Proxy(s3_server) as proxy:
        store = Store(bucket, QUICK | {"endpoint_url": proxy.url, "stall_seconds": 5})
        proxy.script = [None, "503", "cut", "drop"]
        assert store.files("many") == dict.fromkeys(names, 1)
        proxy.script = ["lose answer"]
        assert store.create("claim", b"mine")
        proxy.script = ["lose answer"]
        assert not store.create("claim", b"theirs")
        # Large enough for s3fs to send it in parts.
        (tmp_path / "large").write_bytes(DATA * 360)
        # The last fault meets the request that completes the upload, which can't be sent twice.
        proxy.script = [None, "503", "drop", "lose answer", None, None, None, "lose answer"]
        store.move_in(tmp_path / "large", "large")
    assert sum("partNumber" in path for _, path, _, _ in proxy.log) >= 3
    assert Store(bucket).read("large") == DATA * 360


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_of_many_creators_one_wins(place, request, tmp_path):
    store = Store(tmp_path if place == "folder" else request.getfixturevalue("bucket"))
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda number: store.create("a/claim", bytes([number])), range(8)))
    assert sum(won) == 1
    assert store.read("a/claim") == bytes([won.index(True)])
    assert store.files() == {"a/claim": 1}


@pytest.mark.soak
def test_packing_through_a_flaky_store_gives_the_same_bytes(s3_server, bucket, tmp_path):
    corpus = coded_corpus(40, 4)
    clean = Store(pack_coded(corpus, tmp_path, shard_size="60kB"))
    with Proxy(s3_server, fault_share=0.3, seed=1) as proxy:
        pack_coded(corpus, bucket, shard_size="60kB", storage_options=QUICK | {"endpoint_url": proxy.url})
    assert proxy.faults.total() >= 3
    assert {path: Store(bucket).read(path) for path in Store(bucket).files()} == {
        path: clean.read(path) for path in clean.files()
    }


def test_a_profile_names_the_keys_and_the_endpoint(s3_server, bucket, tmp_path, monkeypatch):
    Store(bucket).write("a", b"a")
    with Proxy(s3_server) as proxy:
        (tmp_path / "config").write_text(
            f"[profile lab]\nregion = us-east-1\nendpoint_url = {proxy.url}\n"
            f"aws_access_key_id = {s3.KEY}\naws_secret_access_key = {s3.SECRET}\n"
        )
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not the profile's")
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        assert Store(bucket, {"profile": "lab"}).read("a") == b"a"
    assert len(proxy.log) == 1


def test_no_secret_of_a_url_reaches_an_error_or_a_log(tmp_path, caplog):
    with file_server(tmp_path) as upstream, Proxy(upstream, stall=0.3) as proxy:
        options = {"max_attempts": 6, "stall_seconds": 0.1}
        for host, fault in ((proxy.url, "503"), (proxy.url, "stall"), (f"http://127.0.0.1:{free_port()}", None)):
            proxy.script = [fault] * 6
            store = Store(host.replace("://", "://me:" + "hush@") + "/set?signature=" + "hush", options)
            with pytest.raises(StorageError, match=f"{host}/set/a: ") as failure:
                store.read("a")
            assert "hush" not in "".join(traceback.format_exception(failure.value))
    assert "Trying again" in caplog.text
    assert "hush" not in caplog.text


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://KEY:hu/sh+hush@bucket/set", "s3://bucket/set"),
        ("https://me:h?u/sh@host:8080/set?hush", "https://host:8080/set"),
        ("https://host?user=me@hush", "https://host"),
        ("https://host:8080/set@v1", "https://host:8080/set@v1"),
        ("http://[::1]:8080/set@v1", "http://[::1]:8080/set@v1"),
        ("hf://datasets/lab/speech@v1", "hf://datasets/lab/speech@v1"),
    ],
)
def test_a_password_is_hidden_even_if_it_was_not_quoted(url, shown):
    assert str(Store(url)) == shown
    assert redact_text(f"at {url} it broke") == f"at {shown} it broke"


def test_no_header_follows_a_redirect_to_another_host(tmp_path):
    (tmp_path / "a").write_bytes(DATA)
    own, other = [], []
    with file_server(tmp_path, seen=other) as away:

        class Moved(Handler):
            def do_GET(self):
                own.append((self.headers["X-Api-Key"], self.headers["X-Session"], self.headers["Authorization"]))
                self.answer(
                    302, [("Location", {"/a": "new/a", "/new/a": f"{away}/a?key=a%2Fb"}.get(self.path, "loop"))]
                )

        with serving(Moved) as home:
            options = {"headers": {"X-Api-Key": "hush"}, "client_kwargs": {"headers": {"X-Session": "hush"}}}
            store = Store(home.replace("://", "://me:hush@"), options)
            assert store.read("a") == DATA
            assert store.read_ranges([Range("a", 5, 5)]) == store.read_ranges([Range("a", 5, 5)]) == [DATA[5:10]]
            with pytest.raises(StorageError, match="redirects"):
                store.read("loop")
    assert set(own) == {("hush", "hush", "Basic bWU6aHVzaA==")}
    assert [path for path, _ in other] == ["/a?key=a%2Fb"] * 3
    assert not {"X-Api-Key", "X-Session", "Authorization"} & {name for _, headers in other for name in headers}


EXITING = """
import multiprocessing, os, sys
from shardwriter.storage.abandon import RequestPool
from shardwriter.storage.store import Store
told = os.dup(0)

def work():
    pool, store = RequestPool(1), Store(sys.argv[1], {"max_attempts": 1000})
    for _ in range(1000):
        pool.submit(store.read, "a")
    os.read(told, 1)

if sys.argv[2] == "main":
    work()
else:
    with RequestPool(1) as parents:
        parents.submit(Store("memory://set").exists, "a").result()
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    sys.exit(child.exitcode)
"""


@pytest.mark.parametrize("process", ["main", "fork"])
def test_a_process_ends_without_waiting_for_its_background_requests(process):
    asked = threading.Event()

    class Down(Handler):
        def do_GET(self):
            asked.set()
            self.answer(503)

    with serving(Down) as url:
        program = subprocess.Popen(
            [sys.executable, "-c", EXITING, url, process], stdin=subprocess.PIPE, process_group=0
        )
        try:
            assert asked.wait(120)
            program.stdin.close()
            assert program.wait(60) == 0
        finally:
            if program.poll() is None:
                os.killpg(program.pid, signal.SIGKILL)


def test_a_signature_goes_with_each_file_and_a_token_to_its_own_host_only(tmp_path):
    (tmp_path / "a").write_bytes(b"a")
    own, other = [], []
    with file_server(tmp_path, seen=own) as home, file_server(tmp_path, seen=other) as away:
        store = Store(f"{home}/?key=a/b", {"headers": {"Authorization": "Bearer hush"}})
        assert store.read_ranges([Range("a", 0, 1), Range(f"{away}/a", 0, 1)]) == [b"a", b"a"]
        for mark in "?#":
            assert not options_for(f"{away}{mark}@{home.removeprefix('http://')}/a.tar", store.options)
    assert not options_for("ftp://away/a.tar", Store("ftp://home/set", {"password": "hush"}).options)
    assert options_for("s3://away/a.tar", Store("s3://home/set", {"secret": "hush"}).options) == {"secret": "hush"}
    assert [(path, headers["Authorization"]) for path, headers in own] == [("/a?key=a/b", "Bearer hush")]
    assert "hush" not in str(other)


def test_a_hub_dataset_is_read_with_its_token_and_from_its_cdn(tmp_path):
    (tmp_path / "a.tar").write_bytes(DATA)
    asked, at_cdn = [], []
    with file_server(tmp_path, seen=at_cdn) as cdn:

        class Hub(Handler):
            def do_GET(self):
                asked.append(self.path)
                if self.headers["Authorization"] != "Bearer hf_dummy":
                    self.answer(401)
                elif self.path.startswith("/api/datasets/lab/speech"):
                    self.answer(200, [("Content-Type", "application/json")], json.dumps({"id": "lab/speech"}).encode())
                elif self.path == "/datasets/lab/speech/resolve/v1/set/a.tar":
                    self.answer(302, [("Location", f"{cdn}/a.tar?signed")])
                else:
                    self.answer(404)

        with serving(Hub) as hub:
            # As it comes from a file. httpx would refuse that header, and quote it.
            options = {"endpoint": hub, "token": "hf_dummy\n", "max_attempts": 2}
            store = Store("hf://datasets/lab/speech@v1/set", options)
            for offset in range(5):
                assert store.read_ranges([Range("a.tar", offset, 9)]) == [DATA[offset : offset + 9]]
            assert store.size("a.tar") == len(DATA)
            assert not store.exists("b.tar")
    assert sum(path.endswith("a.tar") for path in asked) == 1
    assert "hf_dummy" not in str(at_cdn)


def test_writing_to_the_hub_is_refused_before_any_request(tmp_path, capsys):
    seen, url = [], "hf://datasets/lab/speech"
    with file_server(tmp_path, seen=seen) as hub:
        options = {"endpoint": hub, "token": "hf_dummy"}
        for job in (
            lambda: pack_coded(coded_corpus(4, 2), url, storage_options=options),
            lambda: shardwriter.add(url, feature=energy, frame_rate=100, storage_options=options),
            lambda: shardwriter.split(url, speakers={"test": ["s0"]}, storage_options=options),
            lambda: Store(url, options).write("a", b""),
        ):
            with pytest.raises(UsageError, match=r"limit on commits.*`hf upload "):
                job()
        words = ["shardwriter", "pack", "no/such/corpus", "--out", url, f"--storage-option=endpoint={hub}"]
        assert exit_status([*words, "--storage-option=token=hf_dummy", "--dry-run"]) == 2
        assert "`hf upload " in capsys.readouterr().err
    assert not seen


def test_any_fsspec_store_works_and_a_missing_client_is_named(monkeypatch):
    store = Store(pack_coded(coded_corpus(10, 2), "memory://speech"))
    assert json.loads(store.read("dataset.json"))["samples"] == 10
    assert store.read_ranges([Range("tokens/000000.tar", 257, 5)]) == [b"ustar"]
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(shardwriter.UsageError, match=r"pip install '\.\[gcs\]'"):
        Store("gs://speech", {"token": "anon", "endpoint_url": f"http://127.0.0.1:{free_port()}"}).read("dataset.json")


def test_nothing_is_written_or_deleted_outside_the_folder(tmp_path):
    (tmp_path / "precious").write_bytes(b"kept")
    store = Store(tmp_path / "set")
    for path in ("../precious", str(tmp_path / "precious"), "a/../../precious"):
        with pytest.raises(StorageError, match="outside"):
            store.remove(path)
        with pytest.raises(StorageError, match="outside"):
            store.write(path, b"")
    assert (tmp_path / "precious").read_bytes() == b"kept"
