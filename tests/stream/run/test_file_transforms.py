"""`augment` and `prompt_augment` in a run file."""

import shutil
import sys

import numpy as np
import pytest

import stream
from stream import Bandlimit, CodecLM, Gain, Noise, Reverb, Speed, UsageError, Waveform
from stream.run.file import TRANSFORMS, read_run_file
from tests.support.batches import assert_same_batches, loader
from tests.support.commands import error_line, run
from tests.support.hums import hums
from tests.support.proxy import file_server

WAVEFORM = 'data = "data"\n[recipe]\nname = "waveform"\n'
ADD = "[[recipe.augment]]\n"
OWN = """
from dataclasses import dataclass
from pathlib import Path

import stream


@dataclass(frozen=True)
class Scale(stream.Transform):
    path_arguments = ("file",)

    file: str

    def apply(self, wave, item):
        return wave * float(Path(self.file).read_text())
"""


def written(folder, text):
    (folder / "run.toml").write_text(text)
    return folder / "run.toml"


def test_every_built_in_transform_has_a_name():
    public = [getattr(stream, name) for name in stream.__all__ if name[0].isupper()]
    kinds = {kind.__name__ for kind in public if isinstance(kind, type) and issubclass(kind, stream.Transform)}
    assert set(TRANSFORMS.values()) == kinds - {"Transform", "DatasetTransform"}


def test_listed_transforms_give_the_batches_and_the_state_of_those_in_python(spoken_dataset, request, tmp_path):
    noise = shutil.copytree(hums(request.getfixturevalue), tmp_path / "my hums")
    text = f"""
    data = "{spoken_dataset}"
    max_seconds = 20
    [recipe]
    name = "waveform"
    [[recipe.augment]]
    name = "speed"
    factors = [0.9, 1]
    [[recipe.augment]]
    name = "reverb"
    url = "my hums"
    prob = 0.3
    [[recipe.augment]]
    name = "noise"
    url = "./my hums"
    snr = [0, 10]
    where = "id != 'hum <1500>'"
    split = "none"
    [[recipe.augment]]
    name = "gain"
    db = -3
    [[recipe.augment]]
    name = "bandlimit"
    """
    (tmp_path / "run.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    noisy = Noise(noise, snr=(0, 10), where="id != 'hum <1500>'")
    augment = [Speed((0.9, 1.0)), Reverb(noise, prob=0.3), noisy, Gain((-3, -3)), Bandlimit()]
    expected = loader(spoken_dataset, Waveform(augment=augment), max_seconds=20)
    from_file = stream.Loader.from_file(tmp_path / "run.toml", device="cpu")
    assert from_file.state_dict() == expected.state_dict()
    assert_same_batches(from_file, expected)


def test_short_forms_and_a_prompts_transforms(tmp_path):
    text = """
    data = "data"
    [recipe]
    name = "voicestar"
    augment = ["speed", { name = "gain", prob = 0.5 }]
    [recipe.prompt_augment]
    name = "noise"
    url = "s3://speech/noise"
    """
    expected = CodecLM.voicestar(augment=[Speed(), Gain(prob=0.5)], prompt_augment=[Noise("s3://speech/noise")])
    assert read_run_file(written(tmp_path, text))["recipe"] == expected


def test_a_transform_of_ones_own_and_its_file_lie_beside_the_run_file(spoken_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "scaling_beside_a_run_file.py").write_text(OWN)
    (tmp_path / "factor.txt").write_text("0.25")
    own = 'name = "scaling_beside_a_run_file:Scale"\nfile = "factor.txt"'
    path = written(tmp_path, WAVEFORM + ADD + own)
    batch = next(iter(stream.Loader.from_file(path, data=spoken_dataset, device="cpu", batch_size=3)))
    np.testing.assert_array_equal(batch["wav"], next(iter(loader(spoken_dataset, Waveform(), batch_size=3)))["wav"] / 4)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("snr = 3", "It needs a name: noise, reverb"),
        ("name = 'Noise'", "no transform 'Noise'. Did you mean noise?"),
        ("name = 'noise'", "noise can't be built: .*'url'"),
        ("name = 'noise'\nurl = 3", "Expected a path or a URL, not 3"),
        ("name = 'noise'\nurl = 'n'\nsnrs = 3", "no argument of noise 'snrs'. Did you mean snr?"),
        ("name = 'noise'\nurl = 'n'\nsnr = [20, 5]", "low <= high"),
        ("name = 'noise'\nurl = 'n'\nwhere = 3", "where"),
        ("name = 'noise'\nurl = 'n'\nstorage_options = 'anon'", "storage_options"),
        ("name = 'gain'\nprob = 50", "prob must be"),
        ("name = 'gain'\nprob = '0,5'", "prob must be"),
        ("name = 'gain'\nseed = 1", r"seed is an argument of the loader. Move it above \[recipe\]"),
        ("name = 'reverb'\nurl = 'r'\nmax_seconds = 20", "max_seconds is an argument of the loader"),
        ("name = 'gain'\nstretch_prob = 1", r"stretch_prob is an argument of the recipe. Move it right under"),
        ("name = 'absent_module:Mine'", "The transform's module absent_module can't be imported"),
        ("name = 'stream:Waveform'", "derives from stream.Transform"),
        ("name = 'stream:Transform'", "can't be built"),
        ("name = 'my file.py:Mine'", "A transform of your own is named as"),
    ],
)
def test_a_wrong_transform_is_explained_with_its_place(tmp_path, entry, words):
    with pytest.raises(UsageError, match=rf"run.toml: \[\[recipe.augment\]\] number 2: .*{words}"):
        read_run_file(written(tmp_path, f"{WAVEFORM}{ADD}name = 'speed'\n{ADD}{entry}"))


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("[[augment]]\nname = 'gain'", r"Write \[\[recipe.augment\]\]"),
        ("[[recipe.prompt_augment]]\nname = 'gain'", "no argument of waveform 'prompt_augment'"),
        ("augment = 3", "number 1: It needs a name"),
    ],
)
def test_a_list_in_the_wrong_place_is_explained(tmp_path, rest, words):
    with pytest.raises(UsageError, match=f"run.toml: .*{words}"):
        read_run_file(written(tmp_path, WAVEFORM + rest))


@pytest.mark.soak
@pytest.mark.parametrize("own", ["", "storage_options = { headers = { X-Team = 'voices' } }"])
def test_the_commands_storage_options_reach_the_noise_and_are_never_printed(spoken_dataset, request, tmp_path, own):
    seen, noise = [], hums(request.getfixturevalue)
    with file_server(noise.parent, seen=seen, token="open-sesame") as url:
        entry = f"name = 'noise'\nurl = '{url}/hums?signature=sealed-wax'\n{own}"
        path = written(tmp_path, f"cache_dir = 'cache'\n{WAVEFORM}{ADD}{entry}".replace('data"', f'{spoken_dataset}"'))
        result = run("shardstream", "peek", path, "--storage-option", "headers.Authorization=Bearer open-sesame")
        assert all((headers.get("X-Team") == "voices") == bool(own) for _, headers in seen)
        wrong = "headers.Authorization=Bearer open-barley"
        refusal = error_line("shardstream", "plan", path, "--storage-option", wrong, status=1)
    assert "augment/noise: " in result.stdout
    assert f"{url}/hums" in refusal
    assert not any(secret in result.stdout + result.stderr + refusal for secret in ("open-", "sealed-wax"))
