"""`verify` names each damaged or missing file and sample."""

import shutil
import tarfile
from pathlib import Path

import msgspec
import numpy as np
import pytest

import shardwriter
from shardwriter.format.manifest import read_manifest, write_manifest
from shardwriter.storage.store import Store
from tests.support.commands import ROOT, run
from tests.support.datasets import listing, write_grown_dataset
from tests.support.sound import assert_same_sound, delivered
from tests.support.speech import audio_bytes, tone


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return write_grown_dataset(tmp_path_factory.mktemp("whole"))


@pytest.fixture
def dataset(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "dataset")


def files_of(dataset):
    return sorted(str(path.relative_to(dataset)) for path in dataset.rglob("*") if path.is_file())


def extents(dataset, path):
    """Each member's sample and bytes, as tarfile finds them."""
    ids = {record["key"]: id for id, record in listing(dataset).items()}
    with tarfile.open(dataset / path) as tar:
        return [(ids[m.name.partition(".")[0]], range(m.offset_data, m.offset_data + m.size)) for m in tar]


def only_fault(dataset, path):
    found = shardwriter.verify(dataset, jobs=1)
    assert not found
    (fault,) = found.faults
    assert fault.path == path
    assert str(dataset / path) in fault.problem
    return fault


def flipped(data, offset, mask):
    return data[:offset] + bytes([data[offset] ^ mask]) + data[offset + 1 :]


def test_a_whole_dataset_passes_with_every_file_counted(whole):
    found = shardwriter.verify(whole)
    assert (found.ok, found.samples, found.files) == (True, 6, len(files_of(whole)))
    splits = [delivered(whole, split=split) for split in ("train", "valid", "test")]
    waves = {id: wave for split in splits for id, wave in split.items()}
    assert_same_sound(waves, {f"u.{n}": tone(0.2, 200 + n) for n in range(6)})
    assert shardwriter.verify(ROOT / "tests/fixtures/version_1/dataset").ok


@pytest.mark.parametrize("path", ["shards/000000.tar", "tokens/000000.tar", "columns/energy/000000.tar"])
def test_a_tar_cut_at_any_block_is_named_with_the_samples_that_it_lost(dataset, path):
    data, members = (dataset / path).read_bytes(), extents(dataset, path)
    for size in range(0, len(data), 512):
        (dataset / path).write_bytes(data[:size])
        fault = only_fault(dataset, path)
        assert f"has {size:,} bytes" in fault.problem
        assert set(fault.samples) == {id for id, extent in members if extent.stop > size}


@pytest.mark.soak
def test_a_flipped_byte_in_any_file_is_named_with_its_sample(dataset):
    random, kinds = np.random.default_rng(0), set()
    for path in files_of(dataset):
        data = (dataset / path).read_bytes()
        members = extents(dataset, path) if path.endswith(".tar") else []
        offsets = [*random.integers(len(data), size=2), len(data) - 1] if data else []
        for offset in offsets + [random.choice(extent) for _, extent in members]:
            (dataset / path).write_bytes(flipped(data, offset, 1 << random.integers(8)))
            assert set(only_fault(dataset, path).samples) == {id for id, extent in members if offset in extent}
            kinds.add(Path(path).parts[0])
        (dataset / path).write_bytes(data)
    assert kinds == {"catalog", "columns", "dataset.json", "generations", "index", "rejected.jsonl", "shards", "tokens"}


@pytest.mark.soak
def test_every_byte_of_the_manifest_counts(dataset):
    data = (dataset / "dataset.json").read_bytes()
    with (dataset / "dataset.json").open("r+b", buffering=0) as file:
        for offset in range(len(data)):
            file.seek(0)
            file.write(flipped(data, offset, 1 << offset % 8))
            only_fault(dataset, "dataset.json")


def test_each_missing_file_is_named(dataset):
    for path in files_of(dataset):
        data, members = (dataset / path).read_bytes(), extents(dataset, path) if path.endswith(".tar") else []
        (dataset / path).unlink()
        (fault,) = shardwriter.verify(dataset).faults
        assert (fault.path, set(fault.samples)) == (path, {id for id, _ in members})
        assert "is missing" in fault.problem
        (dataset / path).write_bytes(data)


def test_totals_that_the_files_belie_are_named(dataset):
    manifest = read_manifest(Store(dataset))
    manifest.columns["codes"] = msgspec.structs.replace(manifest.columns["codes"], samples=5)
    write_manifest(Store(dataset), manifest)
    assert "5 samples have codes, but 6 do" in only_fault(dataset, "dataset.json").problem


def test_an_adopted_tar_is_checked_by_its_members(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name in "ab":
            (tmp_path / "audio").write_bytes(audio_bytes(tone(0.1)))
            tar.add(tmp_path / "audio", f"{name}.wav")
    shardwriter.index(tmp_path / "a.tar", tmp_path / "out", codec=None, phonemizer=None, jobs=1)
    assert shardwriter.verify(tmp_path / "out").ok
    with tarfile.open(tmp_path / "a.tar") as tar:
        offset = tar.getmember("b.wav").offset_data + 100
    (tmp_path / "a.tar").write_bytes(flipped((tmp_path / "a.tar").read_bytes(), offset, 1))
    assert list(only_fault(tmp_path / "out", str(tmp_path / "a.tar")).samples) == ["b"]


def test_the_command_lists_all_faults_and_exits_1(whole, bucket):
    store = Store(bucket)
    for path in files_of(whole):
        store.write(path, (whole / path).read_bytes())
    assert "is whole: 6 samples" in run("shardwriter", "verify", bucket).stdout
    id, extent = extents(whole, "tokens/000000.tar")[0]
    store.write("tokens/000000.tar", flipped(store.read("tokens/000000.tar"), extent.start, 1))
    store.remove("index/000001.parquet")
    assert run("shardwriter", "verify", bucket, status=1).stdout.splitlines() == [
        f"{bucket}/tokens/000000.tar fails its checksum",
        f"  sample {id!r}: its json member fails its checksum",
        f"{bucket}/index/000001.parquet is missing",
        f"{bucket} is damaged. Files at fault: 2. Samples named: 1",
    ]
