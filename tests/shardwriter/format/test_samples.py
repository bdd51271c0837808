"""Samples by row or id, compared with the utterances that were packed."""

import io
import json
import shutil
import tarfile

import numpy as np
import pytest

from shardwriter.errors import DatasetError, UsageError
from shardwriter.format.manifest import read_manifest
from shardwriter.format.samples import Samples
from shardwriter.storage.store import Store
from tests.support.datasets import coded, pack_coded

UTTERANCES = {f"u{n}": coded(f"u{n}", 1 + n % 5, f"s{n % 7}", text=f"text {n}") for n in range(60)}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return pack_coded(list(UTTERANCES.values()), tmp_path_factory.mktemp("samples"), shard_size="80kB")


def opened(folder):
    store = Store(folder)
    return Samples(store, read_manifest(store), ["json", "codes", "audio"])


def stored_ids(tars):
    found = []
    for path in tars:
        with tarfile.open(path) as tar:
            found += [json.load(tar.extractfile(member))["id"] for member in tar if member.name.endswith(".json")]
    return found


def test_a_sample_is_the_same_by_row_and_by_id(data):
    samples, tars = opened(data), sorted(data.glob("shards/*.tar"))
    ids = stored_ids(tars)
    assert len(tars) > 2
    assert sorted(ids) == sorted(UTTERANCES)
    for row, id in enumerate(ids):
        sample = samples.get(id)
        assert sample.members == samples.get(row).members
        assert (sample.row, sample.id, sample.members.keys()) == (row, id, {"json", "codes"})
        assert json.loads(sample.members["json"])["text"] == UTTERANCES[id].text
        np.testing.assert_array_equal(np.load(io.BytesIO(sample.members["codes"])), UTTERANCES[id].codes)


def test_rows_come_in_the_order_asked(data):
    samples, ids, rows = opened(data), stored_ids(sorted(data.glob("shards/*.tar"))), [59, 0, 31, 0, 2]
    assert samples.ids(rows) == [ids[row] for row in rows]
    assert [json.loads(member)["id"] for member in samples.members(rows, "json")] == [ids[row] for row in rows]
    assert samples.members(rows, "audio") == [None] * 5
    assert samples.members([], "json") == []


@pytest.mark.parametrize(("key", "fault"), [("u60", "no sample 'u60'"), (60, "no row 60"), (-1, "no row -1")])
def test_an_unknown_sample_is_refused(data, key, fault):
    with pytest.raises(UsageError, match=fault):
        opened(data).get(key)


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda tar: tar.write_bytes(bytes(tar.stat().st_size)), ": the json member of sample '{}' fails its checksum"),
        (lambda tar: tar.write_bytes(tar.read_bytes()[:520]), ": the json member of sample '{}' is cut short"),
        (lambda tar: tar.unlink(), " is missing, and with it sample '{}'"),
    ],
)
def test_damage_names_the_file_and_the_sample(data, tmp_path, damage, fault):
    copy = shutil.copytree(data, tmp_path / "copy")
    tar = copy / "tokens/000001.tar"
    id = stored_ids([tar])[0]
    damage(tar)
    with pytest.raises(DatasetError, match=f"{tar}{fault.format(id)}"):
        opened(copy).get(id).text  # noqa: B018
    assert opened(copy).get(0).members == opened(data).get(0).members
