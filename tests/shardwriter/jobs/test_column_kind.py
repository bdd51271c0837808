"""A kind of column from outside the package."""

import json
import os
import shutil
import tarfile
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

import shardwriter
from shardwriter import ColumnForm, ColumnKind, Made, UsageError, Utterance
from tests.outside.column_kind import PauseMask, Pauses
from tests.support.batches import ids, loader
from tests.support.commands import error_line, json_lines, run
from tests.support.datasets import coded, members, pack_coded
from tests.support.jobs import contents
from tests.support.speech import audio_bytes, tone

# Hundredths of a second: sound, silence, sound and so on.
PATTERNS = {f"u{n}": [20 + n, *[30 + n, 10] * (n % 3), 12, 15] for n in range(8)}
LATER = {"later": [10, 40, 10, 12, 10, 7, 10]}


def utterances(patterns):
    def wave(pattern):
        return np.concatenate([tone(1)[: 160 * frames] * (1 - n % 2) for n, frames in enumerate(pattern)])

    return [Utterance(id, audio_bytes(wave(pattern)), speaker=id) for id, pattern in patterns.items()]


def pause_mask(pattern, least):
    return [n % 2 and frames >= least for n, frames in enumerate(pattern) for _ in range(frames)]


def masks(url, **options):
    return {
        id: mask[:length].tolist()
        for batch in loader(url, PauseMask(), **options)
        for id, mask, length in zip(batch["ids"], batch["pause"], batch["pause_lengths"], strict=True)
    }


def recorded(url, name):
    return json.loads((url / "dataset.json").read_text())["columns"][name]


def kind(name, make_batch, **attributes):
    """Registered, with no settings."""
    made = dataclass(type(name, (ColumnKind,), {"form": ColumnForm(name), "make_batch": make_batch} | attributes))
    shardwriter.register_kind(made)
    return made()


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """A shard for each sample."""
    out = tmp_path_factory.mktemp("packed")
    shardwriter.pack(utterances(PATTERNS), out, codec=None, phonemizer=None, shard_size=1, jobs=1)
    return out


@pytest.fixture
def dataset(packed, tmp_path):
    return shutil.copytree(packed, tmp_path / "dataset")


def test_it_is_added_verified_completed_at_an_append_and_read(dataset):
    assert shardwriter.add(dataset, column=Pauses(min_seconds=0.1), jobs=2).samples == 8
    assert json.loads(members(dataset, "pauses.json", "columns/pauses")["u1"]) == [[0.21, 0.52], [0.62, 0.74]]
    summary = shardwriter.pack(utterances(LATER | {"hush": [0, 50]}), dataset, append=True)
    assert "Added the column pauses to 1 samples" in str(summary)
    assert "Without it: 1 (silent: 1)" in str(summary)
    assert str(shardwriter.verify(dataset)).endswith("files")

    expected = {id: pause_mask(pattern, 10) for id, pattern in (PATTERNS | LATER).items()}
    assert masks(dataset, num_workers=1) == expected
    assert sorted(masks(dataset, where="pauses == 2")) == ["later", "u1", "u4", "u7"]
    assert recorded(dataset, "pauses") == {
        "kind": "pauses",
        "samples": 9,
        "settings": {"level": 0.01, "min_seconds": 0.1},
        "statistics": {"pauses": 17},
        "needs": ["audio"],
    }
    with pytest.raises(UsageError, match="made another way"):
        shardwriter.add(dataset, column=Pauses())


def test_an_empty_value_and_a_count_of_0_are_kept(dataset):
    shardwriter.add(dataset, column=Pauses(), jobs=1)
    assert masks(dataset, where="pauses == 0") == {id: pause_mask(PATTERNS[id], 20) for id in ("u0", "u3", "u6")}


def test_a_process_that_lacks_the_kind_fails_only_where_it_needs_it(dataset, tmp_path):
    whole = shutil.copytree(dataset, tmp_path / "whole")
    shardwriter.add(whole, column=Pauses(), jobs=1)
    shardwriter.add(dataset, column=Pauses(), jobs=1, part="0/1")
    assert "doesn't know the kind of column 'pauses'" in error_line("shardwriter", "commit", dataset, status=2)
    shardwriter.commit(dataset)
    assert contents(dataset) == contents(whole)

    assert "8 samples, level 0.01, min_seconds 0.2, pauses 7" in run("shardwriter", "info", dataset).stdout
    assert sorted(line["id"] for line in json_lines(run("shardwriter", "list", dataset).stdout)) == list(PATTERNS)
    assert "checked only by checksum: pauses" in run("shardwriter", "verify", dataset).stdout
    (tmp_path / "more").mkdir()
    (tmp_path / "more/later.wav").write_bytes(utterances(LATER)[0].audio)
    said = run("shardwriter", "pack", tmp_path / "more", "--out", dataset, "--append").stdout
    assert "committed, but lack pauses" in said
    assert shardwriter.add(dataset, column=Pauses(), jobs=1).samples == 1
    with (dataset / "columns/pauses/000000.tar").open("r+b") as tar:
        tar.seek(512)
        tar.write(b"?")
    assert "its pauses member fails its checksum" in run("shardwriter", "verify", dataset, status=1).stdout


def test_batches_are_made_in_other_processes_from_the_samples_that_have_what_they_need(tmp_path):
    def describe(self, samples):
        return [Made([sample.values["json"]["id"], len(samples), os.getpid()]) for sample in samples]

    given = [coded(f"u{n}", 1, f"s{n // 3}", phonemes=["a"]) for n in range(12)]
    given += [Utterance("mute", speaker="s0", codes=given[0].codes)]
    pack_coded(given, tmp_path, shard_size=1)
    summary = shardwriter.add(tmp_path, column=kind("batch", describe, needs=("json", "phonemes")), jobs=2)
    assert (summary.samples, summary.without) == (12, {"no phonemes": 1})
    found = {}
    for path in (tmp_path / "columns/batch").glob("*.tar"):
        with tarfile.open(path) as tar:
            found |= {id: (size, process) for id, size, process in (json.load(tar.extractfile(one)) for one in tar)}
    assert {id: size for id, (size, _) in found.items()} == {f"u{n}": 3 for n in range(12)}
    assert os.getpid() not in {process for _, process in found.values()}


def test_recorded_settings_that_the_kind_refuses_leave_an_append_whole(dataset, monkeypatch):
    def refuse(self, **settings):
        raise ValueError("no such level")

    shardwriter.add(dataset, column=Pauses(), jobs=1)
    with monkeypatch.context() as patch:
        patch.setattr(Pauses, "__init__", refuse)
        summary = shardwriter.pack(utterances(LATER), dataset, append=True, jobs=1)
    assert "lack pauses" in str(summary)
    assert "don't fit Pauses: no such level" in str(summary)
    assert shardwriter.add(dataset, column=Pauses(), jobs=1).samples == 1


def test_verify_decodes_by_the_kinds_form(dataset):
    form = ColumnForm("torn", "txt", encode=str.encode, decode=int)
    values = {"u2": "two", "u3": ""}
    torn = kind("torn", lambda _, some: [Made(values.get(one.facts["id"], "1")) for one in some], form=form)
    assert shardwriter.add(dataset, column=torn, jobs=1).without == {"empty": 1}
    assert [fault.samples for fault in shardwriter.verify(dataset).faults] == [{"u2": "its torn member is malformed"}]


def test_a_kinds_mistakes_are_explained_and_change_nothing(dataset):
    def ones(**fields):
        return lambda _, samples: [Made(1, fields)] * len(samples)

    class Unregistered(Pauses):
        pass

    shardwriter.add(dataset, column=Pauses(), jobs=1)
    before = contents(dataset)
    for column, words in [
        (Unregistered(), "register_kind"),
        (Pauses(level=object()), "JSON values"),
        (Pauses(level="low"), "JSON values"),
        (Pauses(level=0.5), "already has metadata.pauses"),
        (kind("short", lambda *_: []), "gave 0 results for 1 samples"),
        (kind("undeclared", ones(size=1)), "gave the field new.size"),
        (kind("rounded", ones(count=1.5), fields={"count": pa.int64()}), "doesn't fit its type.*1.5"),
        (kind("narrow", ones(), fields={"metadata.a": pa.float32()}), "metadata.a has the wrong type"),
        (kind("needy", ones(), needs=("codes",)), "has no codes to compute new from.*--codec"),
    ]:
        with pytest.raises(UsageError, match=words):
            shardwriter.add(dataset, column=column, name="new", jobs=1)
    assert contents(dataset) == before
    assert len(ids(loader(dataset, PauseMask()))) == 8
    for name in ("audio", "codes", "pitch", "pauses"):
        with pytest.raises(UsageError, match=f"already a kind of column named {name}"):
            kind(name, ones())
    with pytest.raises(UsageError, match="index has the field size"):
        kind("sized", ones(), fields={"size": pa.int64()})
    with pytest.raises(UsageError, match="index has the field length"):
        kind("meddling", ones(), fields={"codes.length": pa.int64()})
    with pytest.raises(UsageError, match="can't end a member's name"):
        kind("dotted", ones(), form=ColumnForm("dotted", "../x"))
