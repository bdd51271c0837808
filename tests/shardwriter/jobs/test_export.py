"""`export --layout parquet`, read by Hugging Face's `datasets`."""

import io
import json
from dataclasses import replace

import datasets
import numpy as np
import pytest
import soundfile
from distributed import Client, LocalCluster
from huggingface_hub import DatasetCard
from markdown_it import MarkdownIt

import shardwriter
from shardwriter import Alignment, UsageError
from shardwriter.storage.store import Store
from tests.outside.column_kind import Pauses
from tests.support.commands import run
from tests.support.datasets import coded, energy, pack_coded
from tests.support.jobs import Killed, contents, killed_after
from tests.support.speech import audio_bytes

MARKUP = "<b>x</b> | [a](http://a.b) *y* `z` $1$ __i__\n---\n# www.a.com"
SPLITS = {"train-clean-100": "train.clean.100", "test": "test_2", "all": "all_2", "Test": "Test", None: "unassigned"}
SPLITS |= {MARKUP: "b.x.b.a.http.a.b.y.z.1.__i__.www.a.com"}
SOUNDS = {f"u/{n}": np.random.default_rng(n).integers(-9000, 9000, 1600 * (1 + n % 3), np.int16) for n in range(24)}
UTTERANCES = {
    id: replace(
        coded(id, len(sound) / 8000, f"s{n % 6}", text=f"Straße {n}", language="de", split=list(SPLITS)[n % 6]),
        audio=audio_bytes(sound, 8000) if n else None,
        metadata={"mos": n / 4 if n > 15 else n, "text": f"raw {n}", MARKUP: True, "tags": [n]},
        alignment=Alignment([(0, 0.1, "a")]) if n % 2 else None,
    )
    for n, (id, sound) in enumerate(SOUNDS.items())
}


def both(wave, sample_rate):
    return np.stack([energy(wave, sample_rate), -energy(wave, sample_rate)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out, utterances = tmp_path_factory.mktemp("export"), list(UTTERANCES.values())
    pack_coded(utterances[:16], out, shard_size="50kB")
    pack_coded(utterances[16:], out, append=True)
    shardwriter.add(out, feature=energy, name="duration", frame_rate=100, jobs=1)
    shardwriter.add(out, feature=both, frame_rate=100, jobs=1)
    shardwriter.add(out, column=Pauses(), jobs=1)
    return out


@pytest.fixture(autouse=True)
def _small_files_and_no_hub(monkeypatch):
    monkeypatch.setattr("shardwriter.jobs.exporting.hub.FILE_BYTES", 30_000)
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)


def export(folder, out, **options):
    return shardwriter.export(folder, out, layout="parquet", **options)


def load(out):
    return datasets.load_dataset(str(out), cache_dir=str(out.parent / "cache"))


def test_datasets_reads_all_of_it(folder, tmp_path):
    assert export(folder, tmp_path / "out") == {"exported": 24}
    loaded, seen = load(tmp_path / "out"), []
    assert len(list(tmp_path.glob("out/data/*"))) > len(loaded) == 6
    for name, split in loaded.items():
        assert split.features["audio"] == datasets.Audio()
        for row in split.cast_column("audio", datasets.Audio(decode=False)):
            packed, sound = UTTERANCES[row["id"]], SOUNDS[row["id"]]
            seen.append(row["id"])
            assert (name, row["split"], row["text"]) == (SPLITS[packed.split], packed.split, packed.text)
            assert (row["speaker"], row["language"], row["duration"]) == (packed.speaker, "de", len(sound) / 8000)
            assert (row["phonemes"], row["codes"]) == (packed.phonemes, packed.codes.tolist())
            assert (row["mos"], row["metadata_text"], row[MARKUP]) == tuple(packed.metadata.values())[:3]
            assert json.loads(row["metadata"]) == packed.metadata | ({"pauses": 0} if packed.audio else {})
            words = {"words": [{"start": 0, "end": 0.1, "label": "a"}], "phones": []}
            assert row["alignment"] == (packed.alignment and words)
            if packed.audio is None:
                assert (row["audio"], row["both"], row["pauses"]) == (None, None, None)
                continue
            wave, rate = soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="int16")
            assert (wave.tolist(), rate, row["sample_rate"], row["pauses"]) == (sound.tolist(), 8000, 8000, b"[]")
            np.testing.assert_allclose(row["both"], both(sound / 32768, 8000), rtol=1e-5)
            assert row["column_duration"] == row["both"][0]
    assert sorted(seen) == sorted(UTTERANCES)


def test_the_card_shows_a_users_text_as_text(folder, tmp_path):
    export(folder, tmp_path)
    card = DatasetCard.load(tmp_path / "README.md")
    assert card.data.language == ["de"]
    lines = [token.children for token in MarkdownIt().enable("table").parse(card.text) if token.children]
    assert {child.type for line in lines for child in line} == {"text", "code_inline"}
    cells = ["".join(child.content for child in line) for line in lines]
    assert cells.count(MARKUP) == 2
    assert cells[cells.index("train.clean.100") :][:3] == ["train.clean.100", "train-clean-100", "4"]
    assert "http://" not in card.text
    assert str(folder) not in card.content


def test_a_dataset_without_splits_or_audio_is_all_train(tmp_path):
    pack_coded([coded("a", 1), coded("b", 2)], tmp_path / "set")
    assert export(tmp_path / "set", tmp_path / "out", where="duration > 1") == {"exported": 1}
    assert {name: list(split["id"]) for name, split in load(tmp_path / "out").items()} == {"train": ["b"]}


def test_a_stopped_export_cannot_be_loaded_and_goes_on_where_it_was(folder, tmp_path):
    with killed_after(10**6) as all_changes:
        export(folder, tmp_path / "whole")
    for count in (1, 4, len(all_changes) - 1):
        with pytest.raises(Killed), killed_after(count):
            export(folder, out := tmp_path / str(count), jobs=1)
        with pytest.raises(FileNotFoundError, match="this-export-is-unfinished"):
            load(out)
        with killed_after(10**6) as changes:
            export(folder, out)
        assert len(changes) == len(all_changes) - count
        assert contents(out) == contents(tmp_path / "whole")


def test_it_writes_over_nothing(folder, tmp_path):
    export(folder, tmp_path)
    card = tmp_path / "README.md"
    card.write_text(edited := card.read_text().replace("Speech dataset", "Our voices"))
    assert export(folder, tmp_path) == {"exported": 24}
    for out, where in ((tmp_path, "mos > 3"), (tmp_path / "data", None), (folder, None)):
        with pytest.raises(UsageError, match="holds other files, or an export of other samples"):
            export(folder, out, where=where)
    assert card.read_text() == edited


@pytest.mark.soak
def test_parts_on_s3_and_dask_write_the_same_files(folder, bucket, tmp_path):
    export(folder, tmp_path / "whole")
    first = export(folder, bucket, part="1/2")
    assert first["exported"] + first["waiting for other parts"] == 24
    assert b"unfinished" in Store(bucket).read("README.md")
    assert export(folder, bucket, part="0/2") == {"exported": first["waiting for other parts"]}
    settings = {"host": "127.0.0.1", "processes": True, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(n_workers=1, **settings) as cluster, Client(cluster, set_as_default=False) as client:
        export(folder, tmp_path / "dask", dask=client)
    assert contents(bucket) == contents(tmp_path / "dask") == contents(tmp_path / "whole")


@pytest.mark.soak
def test_the_command_takes_a_filter(folder, tmp_path):
    for layout in ("parquet", "mfa"):
        options = "--layout", layout, "--out", tmp_path / layout, "--where", "speaker == 's1'"
        assert run("shardwriter", "export", folder, *options).stdout.startswith("Exported 4 samples")
    assert sorted(path.stem for path in tmp_path.glob("mfa/*/*.lab")) == ["u%2F1", "u%2F13", "u%2F19", "u%2F7"]
    assert sorted(load(tmp_path / "parquet")["test"]["id"]) == ["u/1", "u/13", "u/19", "u/7"]
