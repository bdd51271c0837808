"""A stranger's dataset is safe to open and to change, limits hold, and a URL's secrets stay out of a dataset."""

import hashlib
import io
import json
import os
import tarfile
import zlib

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import shardwriter
from shardwriter import Command, DatasetError, SpeechShardsError, TarMember, UsageError, Utterance
from shardwriter.common.limits import MAX_JSON_DEPTH, MAX_MANIFEST_BYTES, MAX_MEMBER_BYTES
from shardwriter.format.manifest import File, describe_file, read_manifest, write_manifest
from shardwriter.storage.store import Store
from stream import CodecLM
from tests.support.batches import loader
from tests.support.commands import run
from tests.support.datasets import coded, coded_corpus, listing, members, pack_coded, rejected
from tests.support.jobs import stop_after_shards
from tests.support.proxy import Handler, file_server, serving
from tests.support.speech import audio_bytes, tone

PLAIN = {"codec": None, "phonemizer": None, "jobs": 1}


@pytest.fixture
def dataset(tmp_path):
    return pack_coded(coded_corpus(4, 2), tmp_path / "dataset")


def edit_manifest(dataset, change):
    manifest = json.loads((dataset / "dataset.json").read_text())
    del manifest["checksum"]
    change(manifest)
    start = json.dumps(manifest).removesuffix("}")
    checksum = hashlib.sha256(start.encode()).hexdigest()
    (dataset / "dataset.json").write_text(f'{start},\n "checksum": "{checksum}"\n}}\n')


def edit_index(dataset, first_row):
    """With checksums that fit, as the dataset's maker can give them."""
    manifest, table = read_manifest(Store(dataset)), pq.read_table(dataset / "index/000000.parquet")
    rows = table.to_pylist()
    pq.write_table(
        pa.Table.from_pylist([rows[0] | first_row, *rows[1:]], table.schema), dataset / "index/000000.parquet"
    )
    for role, file in manifest.shards[0].files.items():
        manifest.shards[0].files[role] = describe_file(dataset / file.path, file.path)
    write_manifest(Store(dataset), manifest)
    return rows[0]["id"]


def replace_member(dataset, column, data):
    """That of the first sample, whose id it gives."""
    with (dataset / "tokens/000000.tar").open("ab") as tar:
        offset = tar.tell()
        tar.write(data)
    extent = {"offset": offset, "size": len(data), "crc32": zlib.crc32(data)}
    return edit_index(dataset, {f"{column}.{name}": value for name, value in extent.items()})


def as_npy(values):
    np.save(buffer := io.BytesIO(), values)
    return buffer.getvalue()


def assert_refused(dataset, words):
    assert words in str(shardwriter.verify(dataset))
    for use in (listing, lambda url: list(loader(url)), lambda url: shardwriter.add(url, language="de", jobs=1)):
        with pytest.raises(DatasetError, match=words):
            use(dataset)


@pytest.mark.parametrize(
    "path", ["../mine", "tokens/../../mine", "/mine", "file:///mine", "simplecache::a://b.tar", ""]
)
def test_a_manifests_path_cant_leave_its_folder(dataset, path):
    edit_manifest(dataset, lambda manifest: manifest["shards"][0]["files"]["tokens"].update(path=path))
    assert_refused(dataset, "not a plain name")


def test_a_manifest_without_its_checksum_is_refused(dataset):
    start, _, _ = (dataset / "dataset.json").read_text().rpartition(",")
    (dataset / "dataset.json").write_text(start + "\n}\n")
    assert_refused(dataset, "fails its checksum")


def test_a_newer_version_is_refused_by_name(dataset):
    edit_manifest(dataset, lambda manifest: manifest.update(version=3, shards="of a new kind"))
    assert_refused(dataset, "format version 3, and this release reads up to 2")


def test_a_key_cant_name_a_file(dataset, tmp_path):
    edit_index(dataset, {"key": "../../../out-0"})
    with pytest.raises(DatasetError, match="impossible key"):
        shardwriter.add(dataset, language="de", jobs=1)
    assert [path.name for path in tmp_path.iterdir()] == ["dataset"]


def test_no_job_deletes_a_file_that_a_manifest_or_a_record_merely_names(dataset, tmp_path):
    mine = [tmp_path / "mine.tar", dataset / "notes.txt"]
    for path in mine:
        path.write_text("mine")
    manifest = read_manifest(Store(dataset))
    manifest.shards[0].files["main"] = File(str(mine[0]), 4, None)
    write_manifest(Store(dataset), msgspec.structs.replace(manifest, superseded=[describe_file(mine[1], "notes.txt")]))
    Store(dataset).write(".unfinished/started/a.json", json.dumps(["../mine.tar", "notes.txt", "../", ""]).encode())
    pack_coded(coded_corpus(2, 1), dataset, overwrite=True)
    assert [path.read_text() for path in mine] == ["mine", "mine"]


def test_no_job_writes_through_a_link(dataset, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (dataset / "columns").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(UsageError, match="is a link"):
        shardwriter.add(dataset, language="de", jobs=1)
    assert not list((tmp_path / "elsewhere").iterdir())


def test_exported_names_stay_in_their_folder(tmp_path):
    names = ["../../up", f"{tmp_path}/rooted", "..", "-y", "a" * 300]
    shardwriter.pack([Utterance(name, audio_bytes(tone(0.1)), "a", name) for name in names], tmp_path / "set", **PLAIN)
    shardwriter.export(tmp_path / "set", tmp_path / "deep/out")
    assert len(list(tmp_path.rglob("*.wav"))) == len(list(tmp_path.glob("deep/out/*/*.wav"))) == len(names)


def test_a_pickle_in_place_of_codes_is_never_loaded(dataset, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    id = replace_member(dataset, "codes", as_npy(np.array([Trap()])))
    assert f"sample {id!r}: its codes member is malformed" in str(shardwriter.verify(dataset))
    with pytest.raises(SpeechShardsError):
        list(loader(dataset))
    assert not (tmp_path / "sprung").exists()


SOUND_CODES = as_npy(np.ones((2, 5), np.int16))


@pytest.mark.parametrize(
    ("column", "data", "words"),
    [
        ("codes", SOUND_CODES[:20], "malformed"),
        ("codes", SOUND_CODES[:-2], "malformed"),
        ("codes", SOUND_CODES[:8] + b"\xff\xff" + SOUND_CODES[10:], "malformed"),
        ("codes", as_npy(np.ones((2, 5), np.int32)), "malformed"),
        ("codes", as_npy(np.ones((2, 5), np.float16)), "malformed"),
        ("codes", as_npy(np.ones((2, 90_000), np.int16)), "don't fit the length"),
        ("phonemes", b" ".join([b"a"] * 5000), "don't fit the length"),
        ("phonemes", b"a \xff\xfe b", "not in dataset.json"),
    ],
    ids=range(8),
)
def test_a_member_that_lies_about_itself_never_makes_a_kernel_leave_its_arrays(dataset, column, data, words):
    replace_member(dataset, column, data)
    with pytest.raises(DatasetError, match=words):
        list(loader(dataset, CodecLM(prompt_prob=0.5, pad_text_to=500)))


def test_limits_on_a_dataset(dataset, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("shardwriter.format.index.MAX_TABLE_BYTES", 100)
        assert_refused(dataset, "unpacks to more than the limit")
    edit_index(dataset, {"json.size": MAX_MEMBER_BYTES + 1})
    with pytest.raises(DatasetError, match=r"json\.size has gaps, or leaves the limits"):
        listing(dataset)
    (dataset / "dataset.json").write_text("[" * 100_000)
    assert_refused(dataset, f"nests deeper than the limit of {MAX_JSON_DEPTH}")
    os.truncate(dataset / "dataset.json", MAX_MANIFEST_BYTES + 1)
    assert_refused(dataset, "larger than the limit")


def test_limits_on_an_utterance(tmp_path, monkeypatch):
    monkeypatch.setattr("shardwriter.jobs.packing.shard.MAX_MEMBER_BYTES", 10_000)
    deep = json.loads("[" * MAX_JSON_DEPTH + "]" * MAX_JSON_DEPTH)
    given = [
        coded("a", 1),
        coded("long", 601),
        coded("large", 1, text="a" * 10_000),
        coded("deep", 1, metadata={"a": deep}),
    ]
    pack_coded(given, tmp_path, max_rejected=1)
    assert {id: line["detail"] for id, line in rejected(tmp_path).items()} == {
        "long": "longer than --max-seconds, which is 600",
        "large": "its json takes 10,110 bytes, and the limit is 10,000",
        "deep": "its metadata nests deeper than 64 levels",
    }
    with pytest.raises(UsageError, match="86400"):
        pack_coded(given, tmp_path / "other", max_seconds=86_401)


@pytest.fixture
def signed(tmp_path):
    """Gives the URL of a served file, with a password and a signature that both say "hush"."""
    (served := tmp_path / "served").mkdir()
    (served / "a.wav").write_bytes(audio_bytes(tone(1)))
    (served / "junk.wav").write_bytes(b"junk")
    with tarfile.open(served / "a.tar", "w") as tar:
        for name in ("a.wav", "junk.wav"):
            tar.add(served / name, name)
    with file_server(served) as url:
        yield lambda name: f"{url.replace('://', '://me:hush@')}/{name}?X-Amz-Signature=hush"


def assert_no_secret(folder):
    for path in (path for path in folder.rglob("*") if path.is_file()):
        data = str(pq.read_table(path).to_pylist()).encode() if path.suffix == ".parquet" else path.read_bytes()
        assert b"hush" not in data, path


def test_no_secret_of_an_utterance_reaches_a_dataset_or_its_receipts(signed, tmp_path):
    given = [Utterance(name, signed(f"{name}.wav")) for name in ("a", "junk", "absent")] + [
        Utterance("span", signed("a.wav"), start=0.1, end=0.3),
        Utterance("member", TarMember(signed("absent.tar"), 512, 10, "a.wav"), source=signed("list")),
        Utterance("fetched", Command(f"echo 'No {signed('a.wav')}' >&2; false")),
    ]
    shardwriter.pack(given, tmp_path / "out", part="0/1", max_rejected=1, **PLAIN)
    assert_no_secret(tmp_path / "out")
    assert shardwriter.commit(tmp_path / "out").rejected == {"missing": 2, "unreadable": 2}
    assert_no_secret(tmp_path / "out")
    assert "hush" not in str([one.describe() for one in given])


def test_no_secret_of_a_source_reaches_a_dataset_or_a_log(signed, tmp_path):
    rows = [{"audio": signed(f"{name}.wav"), "text": name} for name in ("a", "junk", "absent")]
    (tmp_path / "served/list.jsonl").write_text("\n".join([*map(json.dumps, rows), json.dumps(rows[0])[:-3]]))
    sources, out = [signed("list.jsonl"), signed("a.tar")], ["--out", tmp_path / "out", "--codec", "none", "--jobs", 1]
    results = [
        run("shardwriter", "pack", *sources, "--dry-run"),
        run("shardwriter", "index", sources[1], *out, status=2),
        run("shardwriter", "pack", *sources, *out, status=1),
        run("shardwriter", "pack", *sources, *out, "--max-rejected", "100%"),
    ]
    assert "storage_options" in results[1].stderr
    assert "hush" not in str([(result.stdout, result.stderr) for result in results])
    assert len(listing(tmp_path / "out")) == 2
    assert_no_secret(tmp_path / "out")


def test_files_that_differ_only_in_their_query_are_kept_apart_and_may_be_signed_anew(tmp_path):
    class Tones(Handler):
        def do_GET(self):
            self.send_file(audio_bytes(tone(1, int(self.path.partition("hertz=")[2][:3]))))

    def spans(signature):
        urls = {str(hertz): f"{url}/audio.wav?hertz={hertz}&sig={signature}&se={signature}" for hertz in (200, 300)}
        return [Utterance(id, audio, start=0, end=0.5) for id, audio in urls.items()]

    with serving(Tones) as url:
        shardwriter.pack(spans("old"), tmp_path / "one", **PLAIN)
        stop_after_shards(1, lambda: shardwriter.pack(spans("old"), tmp_path / "two", shard_size=1, **PLAIN))
        assert "kept from an earlier run: 1" in str(
            shardwriter.pack(spans("new"), tmp_path / "two", shard_size=1, **PLAIN)
        )
    for id, audio in members(tmp_path / "one", "flac").items():
        assert np.allclose(soundfile.read(io.BytesIO(audio))[0], tone(0.5, int(id)), atol=1e-3)
