"""/data/ is a dataset."""

import hashlib
import shutil

import pytest

import shardwriter
from stream import Source, Waveform
from tests.support import s3
from tests.support.batches import assert_same_batches, loader
from tests.support.datasets import coded_corpus, pack_coded
from tests.support.servers import get, remote, serving, stock_samples

TAR = "/data/shards/000000.tar"
TOKEN = "only-for-this-test"
WITH_TOKEN = {"headers": {"Authorization": f"Bearer {TOKEN}"}}


@pytest.fixture(scope="module")
def url(spoken_dataset):
    with serving(spoken_dataset) as server:
        yield server.url


def test_every_file_comes_whole_with_its_checksum_as_etag(url, spoken_dataset):
    paths = get(url, "/data/").json()
    assert sorted(paths) == sorted(str(p.relative_to(spoken_dataset)) for p in spoken_dataset.rglob("*") if p.is_file())
    for path in paths:
        answer, head = get(url, f"/data/{path}"), get(url, f"/data/{path}", "HEAD")
        assert answer.body == (spoken_dataset / path).read_bytes()
        assert answer.headers["ETag"] == head.headers["ETag"] == f'"{hashlib.sha256(answer.body).hexdigest()}"'
        assert (head.body, int(head.headers["Content-Length"])) == (b"", len(answer.body))


def test_ranges_and_conditions(url, spoken_dataset, monkeypatch):
    monkeypatch.setattr("stream.server.files._CHUNK_BYTES", 70_001)
    data, tag = (spoken_dataset / "shards/000000.tar").read_bytes(), get(url, TAR, "HEAD").headers["ETag"]
    size = len(data)
    parts = {"0-0": (0, 1), "10-200000": (10, 200_001), "500-": (500, size), "-7": (size - 7, size)}
    for asked, (start, stop) in (parts | {f"3-{size * 2}": (3, size), f"-{size * 2}": (0, size)}).items():
        answer = get(url, TAR, Range=f"bytes={asked}", If_Range=tag)
        assert (answer.status, answer.headers["Content-Range"]) == (206, f"bytes {start}-{stop - 1}/{size}")
        assert answer.body == data[start:stop]
    for asked in (f"{size}-", "-0", "9-3"):
        answer = get(url, TAR, Range=f"bytes={asked}")
        assert (answer.status, answer.headers["Content-Range"]) == (416, f"bytes */{size}")
    for headers in ({"Range": "bytes=0-1,5-6"}, {"Range": "lines=1-2"}, {"Range": "bytes=0-1", "If_Range": '"old"'}):
        answer = get(url, TAR, **headers)
        assert (answer.status, answer.body) == (200, data)
    assert get(url, TAR, If_None_Match=f'"old", W/{tag}').status == 304
    assert get(url, TAR, If_Match='"old"').status == 412
    assert get(url, "/data/dataset.json", Range="bytes=0-0").body == b"{"


def test_the_loader_and_stock_webdataset_read_it(url, spoken_dataset):
    for recipe in (None, Waveform()):
        assert_same_batches(
            loader(f"{url}/data", recipe, max_seconds=30), loader(spoken_dataset, recipe, max_seconds=30)
        )
    served, local = (
        [sample["json"] for sample in stock_samples(f"{folder}/tokens/000000.tar")]
        for folder in (f"{url}/data", spoken_dataset)
    )
    assert served == local != []


def test_only_what_the_manifest_names_is_served_and_each_dataset_of_a_mix(small, tmp_path):
    data = pack_coded(coded_corpus(9, 2, prefix="other"), tmp_path)
    (data / "notes.txt").write_text("private")
    with serving([data, small, Source(data, where="duration > 1")]) as server:
        assert get(server.url, "/data/notes.txt").status == 404
        assert get(server.url, f"/data/{data}/notes.txt").status == 404
        assert_same_batches(loader(f"{server.url}/datasets/1"), loader(small))
        assert get(server.url, "/datasets/2/").status == 404
        (data / "shards/000000.tar").unlink()
        assert "is missing" in get(server.url, TAR).json()["detail"]


def test_adopted_tars_are_served_from_where_they_lie(spoken_dataset, tmp_path):
    tar = shutil.copy(spoken_dataset / "shards/000000.tar", tmp_path / "elsewhere.tar")
    corpus = shardwriter.open_corpus(tar, None, shardwriter.ReadOptions(columns={"split": ""}))
    shardwriter.index(corpus, tmp_path / "out", codec=None, jobs=1)
    with serving(tmp_path / "out", Waveform(), token=TOKEN) as server:
        served = loader(f"{server.url}/data", Waveform(), storage_options=WITH_TOKEN)
        assert_same_batches(served, loader(tmp_path / "out", Waveform()))
        manifest = get(server.url, "/data/dataset.json", **WITH_TOKEN["headers"]).json()
        assert manifest["shards"][0]["files"]["main"]["path"] == f"{server.url}/data/adopted/000000.tar"
    tar.write_bytes(b"private ".ljust(tar.stat().st_size))
    with serving(tmp_path / "out", Waveform()) as server:
        assert "is not a tar" in get(server.url, "/data/adopted/000000.tar").json()["detail"]


def test_a_dataset_on_s3_is_served_and_its_keys_are_in_no_answer(s3_server, bucket, monkeypatch):
    options = {"key": s3.KEY, "secret": s3.SECRET, "endpoint_url": s3_server}
    data = pack_coded(coded_corpus(40, 4), f"{bucket}/data", storage_options=options)
    with serving(data, storage_options=options, workers=1) as server:
        expected = list(loader(data, storage_options=options))
        assert_same_batches(remote(server.url), expected)
        assert_same_batches(loader(f"{server.url}/data"), expected)
        paths = [
            "/run",
            "/api/run",
            "/api/datasets/0",
            "/api/datasets/0/samples?q=u1",
            "/data/dataset.json",
            "/metrics",
        ]
        answers = [get(server.url, path) for path in paths]
        assert {answer.status for answer in answers} == {200}

        def refuse(*_):
            raise shardwriter.StorageError(f"The store refused the key {s3.KEY}:{s3.SECRET}.")

        monkeypatch.setattr("shardwriter.storage.store.Store.read_ranges", refuse)
        answers.append(get(server.url, "/api/datasets/0/sample?id=u0"))
        assert answers[-1].status == 502
    assert not any(word.encode() in answer.body for word in (s3.KEY, s3.SECRET) for answer in answers)
