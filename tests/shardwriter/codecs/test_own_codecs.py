"""A user's codec as module:Class or as an object: what is asked of it, and who may name it."""

import io
import shutil
import sys
from importlib import import_module

import msgspec
import numpy as np
import pytest
import soundfile
import torch

import shardwriter
import stream
from shardwriter import CodecError, UsageError, Utterance
from shardwriter.format.manifest import read_manifest, write_manifest
from shardwriter.storage.store import Store
from tests.support.commands import error_line, run
from tests.support.datasets import members
from tests.support.servers import get, remote, serving
from tests.support.speech import audio_bytes, sweep

MODULE = '''
import torch
from shardwriter.format.manifest import CodecInfo

open(__file__ + ".imported", "w").close()


class Levels:
    """A frame's codes are its four samples, rounded."""

    info = CodecInfo(
        name="levels", fingerprint="1", sample_rate=8000, hop_length=4, frame_rate=2000, codebooks=4, codebook_size=256
    )

    def encode(self, waves):
        padded = [torch.nn.functional.pad(wave, (0, -len(wave) % 4)) for wave in waves]
        return [self.spoil(((wave + 1) * 127.5).round().long().reshape(-1, 4).T) for wave in padded]

    def spoil(self, codes):
        return codes

    def decode(self, codes):
        return codes.T.flatten() / 127.5 - 1


class ByTheLoudest(Levels):
    def encode(self, waves):
        loudest = max(wave.abs().max() for wave in waves)
        return super().encode([wave / loudest for wave in waves])


def spoiled(spoil):
    return type("Spoiled", (Levels,), {"spoil": staticmethod(spoil)})


Short, Long = spoiled(lambda codes: codes[:, 1:]), spoiled(lambda codes: torch.cat([codes, codes[:, :1]], 1))
Thin, Floats, Array = spoiled(lambda codes: codes[1:]), spoiled(lambda codes: codes / 1), spoiled(torch.Tensor.numpy)
High, Negative = spoiled(lambda codes: codes + 65_536), spoiled(lambda codes: codes - 128)
'''
NAME, STRETCHING = "my_codecs:Levels", stream.CodecLM(stretch_prob=1, seconds=(0.1, 9))
FAULTS = {
    "Short": "rounded up",
    "Long": "rounded up",
    "Thin": r"the shape \[3, ",
    "Floats": "tensor of integers",
    "Array": "tensor of integers",
    "High": "from 0 to 255",
    "Negative": "from 0 to 255",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "my_codecs.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    yield
    sys.modules.pop("my_codecs", None)


def corpus(*numbers):
    waves = {n: sweep(0.5 + n / 8000, rate=8000) / (n + 1) for n in numbers}
    return [Utterance(str(n), audio_bytes(wave, 8000), phonemes=["a"]) for n, wave in waves.items()]


def levels(wave):
    return np.round((np.pad(wave, (0, -len(wave) % 4)) + 1) * 127.5).reshape(-1, 4).T


def codes_and_waves(dataset):
    audio = members(dataset, "flac")
    for id, codes in members(dataset, "codes.npy").items():
        yield np.load(io.BytesIO(codes)), soundfile.read(io.BytesIO(audio[id]), dtype="float32")[0]


@pytest.fixture
def dataset(project, tmp_path):
    """As a stranger would get it: the module is at hand, but hasn't been imported."""
    shardwriter.pack(corpus(0, 1, 2), tmp_path / "data", codec=NAME, jobs=1)
    del sys.modules["my_codecs"]
    (tmp_path / "my_codecs.py.imported").unlink()
    return tmp_path / "data"


def first_batch(dataset, recipe=STRETCHING, **options):
    return next(iter(stream.Loader(dataset, recipe, **({"num_workers": 0, "device": "cpu"} | options))))


def test_a_dataset_never_has_its_codec_imported(dataset, tmp_path):
    assert shardwriter.verify(dataset)
    assert first_batch(dataset, stream.CodecLM(seconds=(0.1, 9)))["y"].shape == (3, 4, 1001)
    with pytest.raises(UsageError, match=f'give codec="{NAME}"'):
        first_batch(dataset)
    with pytest.raises(UsageError, match=f"give --codec {NAME}"):
        shardwriter.pack(corpus(3), dataset, append=True, jobs=1)
    with serving(dataset, stream.CodecLM(seconds=(0.1, 9))) as server:
        answer = get(server.url, "/api/datasets/0/samples/0/decoded.wav")
    assert (answer.status, b"name it yourself" in answer.body) == (400, True)
    with pytest.raises(UsageError, match="name it yourself"), serving(dataset, STRETCHING):
        pass
    assert not (tmp_path / "my_codecs.py.imported").exists()


def test_an_append_leaves_an_added_column_to_whoever_names_its_codec(tmp_path):
    shardwriter.pack(corpus(0), "data", codec=None, jobs=1)
    shardwriter.add("data", codec=NAME, name="mine", jobs=1)
    del sys.modules["my_codecs"]
    assert f"--codec {NAME}" in str(shardwriter.pack(corpus(1), "data", append=True, jobs=1))
    assert "my_codecs" not in sys.modules
    shardwriter.add("data", codec=NAME, name="mine", jobs=1)
    assert read_manifest(Store("data")).columns["mine"].samples == 2


@pytest.mark.parametrize("source", ["data/weights.th", "{}/data/weights.th", "{}/link.th"])
def test_a_file_that_came_with_a_dataset_is_read_only_if_it_is_named(source, spoken_dataset, encodec_path, tmp_path):
    store = Store(shutil.copytree(spoken_dataset, tmp_path / "data"))
    (tmp_path / "link.th").symlink_to(shutil.copy(encodec_path, tmp_path / "data/weights.th"))
    manifest = read_manifest(store)
    codes = manifest.columns["codes"]
    manifest.columns["codes"] = codes.replace(
        codec=msgspec.structs.replace(codes.codec, source=source.format(tmp_path))
    )
    write_manifest(store, manifest)
    with pytest.raises(UsageError, match="name it yourself"):
        stream.Loader("data", STRETCHING, device="cpu")
    stream.Loader("data", STRETCHING, device="cpu", codec="data/weights.th")


def test_once_it_is_named_it_appends_stretches_and_plays(dataset):
    shardwriter.pack(corpus(3), dataset, append=True, codec=NAME, jobs=1)
    waves = {len(wave) - 4000: wave for _, wave in codes_and_waves(dataset)}
    assert [np.array_equal(codes, levels(wave)) for codes, wave in codes_and_waves(dataset)] == [True] * 4
    batch = first_batch(dataset, codec=NAME)
    for id, speed, codes, frames in zip(batch["ids"], batch["speed"], batch["y"], batch["y_lens"], strict=True):
        assert speed != 1
        assert np.array_equal(codes[:, :frames], levels(shardwriter.time_stretch(waves[int(id)], 8000, float(speed))))
    assert torch.equal(first_batch(dataset, codec=import_module("my_codecs").Levels())["y"], batch["y"])
    with serving(dataset, STRETCHING, codec=NAME) as server:
        assert torch.equal(next(iter(remote(server.url)))["y"], batch["y"])
        heard, _ = soundfile.read(io.BytesIO(get(server.url, "/api/datasets/0/samples/0/decoded.wav").body))
    np.testing.assert_allclose(heard, waves[len(heard) - 4000], atol=1 / 250)


@pytest.mark.soak
def test_the_commands_and_spawned_workers_find_it(dataset, tmp_path, monkeypatch):
    expected = first_batch(dataset, codec=NAME)["y"]
    spawned = first_batch(dataset, codec=NAME, num_workers=1, multiprocessing_context="spawn")
    assert torch.equal(spawned["y"], expected)
    run("shardwriter", "add", dataset, "--codec", NAME, "--codebooks", 2, "--name", "two", "--jobs", 2, cwd=tmp_path)
    two, four = (first_batch(dataset, stream.CodecLM(codes_column=name, seconds=(0.1, 9))) for name in ("two", "codes"))
    assert torch.equal(two["y"], four["y"][:, :2])
    recipe = '[recipe]\nname = "codec_lm"\nseconds = [0.1, 9]'
    (tmp_path / "plain.toml").write_text(f'data = "data"\n{recipe}')
    (tmp_path / "named.toml").write_text(f'data = "data"\ncodec = "{NAME}"\n{recipe}')
    assert f"--codec {NAME}" in error_line("shardstream", "peek", tmp_path / "plain.toml", "--wav", "no", status=2)
    run("shardstream", "peek", "plain.toml", "--wav", "one", "--codec", NAME, cwd=tmp_path)
    run("shardstream", "peek", tmp_path / "named.toml", "--wav", tmp_path / "other", cwd=dataset)
    for folder in ("one", "other"):
        audio, heard = (soundfile.read(f"{folder}/step0-item0-{kind}.wav")[0] for kind in ("audio", "codes"))
        np.testing.assert_allclose(heard[: len(audio)], audio, atol=1 / 250)


@pytest.mark.parametrize("as_object", [False, True])
def test_batch_mates_change_no_code_even_where_the_codec_would_let_them(as_object, tmp_path):
    sys.path.append(str(tmp_path))
    codec = import_module("my_codecs").ByTheLoudest() if as_object else "my_codecs:ByTheLoudest"
    shardwriter.pack(corpus(0, 1, 2), tmp_path / "data", codec=codec, jobs=1)
    found = codes_and_waves(tmp_path / "data")
    assert [np.array_equal(codes, levels(wave / np.abs(wave).max())) for codes, wave in found] == [True] * 3


@pytest.mark.parametrize("fault", FAULTS)
def test_wrong_codes_are_refused_by_pack_add_and_the_loader(fault, dataset):
    kind = getattr(import_module("my_codecs"), fault)
    for number, codec in enumerate((f"my_codecs:{fault}", kind())):
        with pytest.raises(CodecError, match=FAULTS[fault]):
            shardwriter.pack(corpus(1), f"other{number}", codec=codec, jobs=1)
    with pytest.raises(CodecError, match=FAULTS[fault]):
        first_batch(dataset, codec=kind())
    with pytest.raises(CodecError, match=FAULTS[fault]):
        shardwriter.add(dataset, codec=kind(), name="more", jobs=1)


@pytest.mark.parametrize(
    ("fault", "words"),
    [("Short", "don't fit"), ("Long", "don't fit"), ("Thin", "is not 4 rows"), ("Negative", "from 0 to 255")],
)
def test_verify_finds_wrong_codes_that_were_stored_unchecked(fault, words, tmp_path, monkeypatch):
    sys.path.append(str(tmp_path))
    monkeypatch.setattr("shardwriter.codecs.checks.checked_encode", lambda codec, waves: codec.encode(waves))
    shardwriter.pack(corpus(0, 1), "data", codec=getattr(import_module("my_codecs"), fault)(), jobs=1)
    (found,) = shardwriter.verify("data").faults
    assert {id: words in what for id, what in found.samples.items()} == {"0": True, "1": True}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("absent_module:Codec", "can't be imported: No module named"),
        ("my_codecs:Absent", "can't be imported"),
        ("my_codecs:spoiled", "called with no argument"),
        ("builtins:dict", "called with no argument|a CodecInfo as its info"),
    ],
)
def test_a_wrong_class_is_explained(name, words):
    with pytest.raises(shardwriter.SpeechShardsError, match=words):
        shardwriter.load_codec(name)
