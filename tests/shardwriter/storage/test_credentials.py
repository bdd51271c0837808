"""Where credentials go, and what happens when they run out or lack a right."""

import json
import shutil
import tarfile
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.loaders import Loader

import shardwriter
from shardwriter import StorageError, UsageError, Utterance
from shardwriter.storage.scopes import options_for, scope_of
from shardwriter.storage.store import Range, Store
from stream import Waveform
from tests.support import s3
from tests.support.batches import ids, loader
from tests.support.datasets import coded_corpus, listing, pack_coded
from tests.support.proxy import Handler, Proxy, file_server, serving
from tests.support.speech import audio_bytes, tone

TOKEN = {"headers": {"Authorization": "Bearer hush-hush"}}
PLAIN = {"codec": None, "phonemizer": None, "jobs": 1}


def write_audio(folder, name):
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.wav").write_bytes(audio_bytes(tone(1.2, 200)))
    return folder / f"{name}.wav"


def write_tar(folder, name):
    with tarfile.open(write_audio(folder, name).with_suffix(".tar"), "w") as tar:
        tar.add(folder / f"{name}.wav", f"{name}.wav")
    return f"{name}.tar"


def tokens(seen):
    return {headers.get("Authorization") for _, headers in seen}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loaders_token_goes_to_the_host_that_the_user_named_and_not_to_one_in_a_manifest(workers, tmp_path):
    shardwriter.pack([Utterance("own", write_audio(tmp_path, "own"))], tmp_path / "home/set", **PLAIN)
    at_home, at_other = [], []
    with (
        file_server(tmp_path / "home", seen=at_home, token="hush-hush") as home,
        file_server(tmp_path / "other", seen=at_other) as other,
    ):
        shardwriter.index(f"{other}/{write_tar(tmp_path / 'other', 'adopted')}", tmp_path / "home/local", **PLAIN)
        for adopting in (tmp_path / "home/local", f"{home}/local"):
            at_other.clear()
            mix = loader([f"{home}/set", adopting], Waveform(), storage_options=TOKEN, num_workers=workers)
            assert sorted(ids(mix)) == ["adopted", "own"]
            assert tokens(at_home) == {"Bearer hush-hush"}
            assert tokens(at_other) == {None}


def test_adopted_tars_get_a_token_once_their_host_is_named(tmp_path):
    with file_server(tmp_path, token="hush-hush") as host:
        out = tmp_path / "set"
        shardwriter.index(f"{host}/{write_tar(tmp_path, 'adopted')}", out, storage_options=TOKEN, **PLAIN)
        with pytest.raises(StorageError, match=f'401.*storage_options={{"{host}": ') as failure:
            list(loader(out, Waveform(), storage_options=TOKEN))
        assert "hush" not in "".join(traceback.format_exception(failure.value))
        assert ids(loader(out, Waveform(), storage_options={host: TOKEN})) == ["adopted"]
        assert shardwriter.verify(out, storage_options={host: TOKEN}).ok


@pytest.mark.parametrize("given", ["url", "corpus", "utterances"])
def test_a_writers_token_does_not_go_to_a_host_in_a_corpus(given, tmp_path):
    at_other = []
    with (
        file_server(tmp_path / "home", token="hush-hush") as home,
        file_server(tmp_path / "other", seen=at_other) as other,
    ):
        paths = [f"{home}/{write_audio(tmp_path / 'home', 'a').name}", f"{other}/b.wav"]
        write_audio(tmp_path / "other", "b")
        lines = [json.dumps({"id": path[-5], "audio": path}) for path in paths]
        (tmp_path / "home/list.jsonl").write_text("\n".join(lines))
        corpus = f"{home}/list.jsonl"
        if given != "url":
            corpus = shardwriter.read_corpus(corpus, storage_options=TOKEN)
        shardwriter.pack(
            list(corpus) if given == "utterances" else corpus, tmp_path / "out", storage_options=TOKEN, **PLAIN
        )
    assert sorted(listing(tmp_path / "out")) == ["a", "b"]
    assert tokens(at_other) == {None}


def test_no_header_follows_a_listing_to_another_host(tmp_path):
    at_home, at_other = [], []
    with file_server(tmp_path, seen=at_other) as other:

        class Moved(Handler):
            def do_GET(self):
                at_home.append(self.headers["X-Api-Key"])
                self.answer(302, [("Location", other + self.path)])

        with serving(Moved) as home:
            assert Store(f"{home}/set", {"headers": {"X-Api-Key": "hush-hush"}}).files() == {}
    assert set(at_home) == {"hush-hush"}
    assert at_other
    assert "hush" not in str(at_other)


@pytest.mark.parametrize(
    ("dataset", "options", "url", "expected"),
    [
        ("folder", {"key": "k"}, "s3://any/a.tar", {"key": "k"}),
        ("folder", {"token": "hf_a"}, "hf://datasets/a/b/a.tar", {"token": "hf_a"}),
        ("folder", {"token": "ya29.google"}, "hf://datasets/a/b/a.tar", {}),
        ("folder", {"token": "hf_a"}, "gs://any/a.tar", {}),
        ("folder", {"password": "p", "max_attempts": 2}, "sftp://any/a.tar", {"max_attempts": 2}),
        ("s3://own/set", {"key": "k"}, "gs://any/a.tar", {}),
        ("s3://own/set", {"key": "k", "s3://open": {"anon": True}}, "s3a://open/a.tar", {"key": "k", "anon": True}),
        ("s3://own/set", {"s3://open": {"anon": True}}, "s3://own/a.tar", {}),
        ("https://Lab.org:443/set", TOKEN, "https://lab.org/a.tar", TOKEN),
        ("https://lab.org/set", TOKEN, "http://lab.org/a.tar", {}),
        ("https://lab.org/set", TOKEN, "https://lab.org:8443/a.tar", {}),
        ("https://lab.org/set", TOKEN, "https://lab.org@other.example/a.tar", {}),
        (
            "az://c@own.dfs.core.windows.net",
            {"sas_token": "s"},
            "abfs://d@own.blob.core.windows.net/a",
            {"sas_token": "s"},
        ),
    ],
)
def test_the_options_that_a_url_in_a_manifest_would_get(dataset, options, url, expected):
    assert options_for(url, Store(dataset, options).options) == expected


def test_an_azure_account_that_only_a_manifest_names_is_refused():
    url = "abfs://tars@other.dfs.core.windows.net/a.tar"
    with pytest.raises(UsageError, match="didn't name its account"):
        options_for(url, Store("az://own/set", {"sas_token": "s"}).options)
    assert options_for(url, Store("az://own/set", {scope_of(url): {"anon": True}}).options) == {"anon": True}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"https://": TOKEN}, "must name a host"),
        ({"https://lab.org/set?hush": TOKEN}, "for just https://lab.org"),
        ({"https://lab.org": "hush"}, "must be a mapping"),
    ],
)
def test_a_scope_is_a_whole_host(options, words):
    with pytest.raises(UsageError, match=words) as failure:
        Store("folder", options)
    assert "hush" not in str(failure.value)


def test_a_secret_that_a_server_quotes_is_hidden():
    class Quoting(Handler):
        def do_GET(self):
            self.send_response_only(403, f"No such key as {self.headers['X-Api-Key']}")
            self.send_header("Content-Length", "0")
            self.end_headers()

    with serving(Quoting) as url, pytest.raises(StorageError, match=r"No such key as \*\*\*") as failure:
        Store(url, {"headers": {"X-Api-Key": "hush" + "-a-bye"}}).read("a")
    assert "hush" + "-a-bye" not in "".join(traceback.format_exception(failure.value))


@pytest.fixture
def keys_file(tmp_path, monkeypatch):
    """Writes the file in which botocore finds keys, as a tool that rotates them does."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))

    def rotate():
        keys = s3.temporary_keys()
        text = "[default]\naws_access_key_id={key}\naws_secret_access_key={secret}\naws_session_token={token}\n"
        (tmp_path / "keys").write_text(text.format(**keys))
        return keys["key"]

    return rotate


def test_rotated_keys_are_read_again_by_every_kind_of_request(s3_server, bucket, keys_file, tmp_path):
    (tmp_path / "local").write_bytes(b"moved")
    with Proxy(s3_server) as proxy:
        store, key = Store(bucket, {"endpoint_url": proxy.url, "max_attempts": 3}), keys_file()
        store.write("a", b"abc")
        for request, expected in [
            (lambda: store.read_ranges([Range("a", 1, 1)] * 50), [b"b"] * 50),
            (lambda: store.size("a"), 3),
            (lambda: store.create("b", b"b"), True),
            (lambda: store.move_in(tmp_path / "local", "c"), None),
            (lambda: store.rename("c", "d"), None),
            (store.files, {"a": 3, "b": 1, "d": 5}),
        ]:
            proxy.expired.append(key)
            key = keys_file()
            assert request() == expected
        proxy.expired.append(key)
        with pytest.raises(StorageError, match=r"expired.*tried 3 times.*Renew the credentials"):
            store.read("a")


def test_keys_that_are_renewed_late_are_waited_for(s3_server, bucket, keys_file):
    with Proxy(s3_server) as proxy, ThreadPoolExecutor(1) as pool:
        store, key = Store(bucket, {"endpoint_url": proxy.url}), keys_file()
        store.write("a", b"abc")
        proxy.expired.append(key)
        proxy.script = [None] * 4
        reading = pool.submit(store.read, "a")
        while proxy.script:
            with pytest.raises(TimeoutError):
                reading.result(0.05)
        keys_file()
        assert reading.result() == b"abc"


def test_a_loader_and_its_worker_outlive_their_keys(s3_server, bucket, keys_file):
    key = keys_file()
    pack_coded(coded_corpus(40, 4), bucket, storage_options={"key": s3.KEY, "secret": s3.SECRET})
    with Proxy(s3_server) as proxy:
        options = {"endpoint_url": proxy.url, "max_attempts": 3}
        seen = []
        for batch in loader(bucket, batch_size=1, num_workers=1, cache_size=1, storage_options=options):
            seen += batch["ids"]
            if len(seen) == 5:
                keys_file()
                proxy.expired.append(key)
                before = len(proxy.log)
    assert sorted(seen) == sorted(f"u{n}" for n in range(40))
    assert len(proxy.log) > before + 10


def test_a_botocore_without_conditional_writes_is_refused(bucket, monkeypatch, tmp_path):
    """Old releases lack IfNoneMatch in their model of PutObject, and s3fs drops what the model lacks."""
    model = Loader().load_service_model("s3", "service-2")
    del model["shapes"]["PutObjectRequest"]["members"]["IfNoneMatch"]
    folder = tmp_path / "s3" / model["metadata"]["apiVersion"]
    folder.mkdir(parents=True)
    (folder / "service-2.json").write_text(json.dumps(model))
    monkeypatch.setenv("AWS_DATA_PATH", str(tmp_path))
    own = {"max_attempts": 71}  # A client is kept for each set of options, and no other test may get this one.
    with pytest.raises(UsageError, match=r"conditional write.*pip install --upgrade"):
        pack_coded(coded_corpus(4, 2), bucket, storage_options=own)
    assert Store(bucket, own).files() == {}


@pytest.mark.skipif(not shutil.which("minio"), reason="needs minio, since moto checks no rights")
def test_a_missing_right_is_named(bucket):
    pack_coded(coded_corpus(4, 2), f"{bucket}/set")
    Store(bucket).write("corpus/a.wav", audio_bytes(tone(1, 200)))
    unlisting = s3.temporary_keys(Policy=s3.policy(bucket, ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]))
    assert len(ids(loader(f"{bucket}/set", storage_options=unlisting))) == 4
    for job in (
        lambda: shardwriter.read_corpus(f"{bucket}/corpus", storage_options=unlisting),
        lambda: shardwriter.read_corpus(f"{bucket}/corpus/{{0..1}}.tar", storage_options=unlisting),
        lambda: pack_coded(coded_corpus(4, 2), f"{bucket}/new", storage_options=unlisting),
    ):
        with pytest.raises(StorageError, match="s3:ListBucket"):
            job()
    reading = s3.temporary_keys(Policy=s3.policy(bucket, ["s3:GetObject"]))
    with pytest.raises(StorageError, match="s3:PutObject"):
        Store(bucket, reading).write("a", b"")
