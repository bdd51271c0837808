"""What is meant for the first hour on a GPU runs on a CPU too. No time is judged."""

import os
import re
import sys
import tomllib
import zipfile

import pytest
import torch

from benchmarks.gpu.cudnn_conv import CudnnConv
from benchmarks.gpu.figures import H100_TARGETS
from benchmarks.gpu.kernel import Result, verdict
from benchmarks.gpu.seeded_mimi import save_whole_mimi
from benchmarks.gpu_wheels import gather, read_image
from shardwriter import load_codec
from shardwriter.codecs.conv import Conv
from shardwriter.codecs.ragged import Ragged
from tests.support.commands import ROOT, run

SCRIPT = ROOT / "benchmarks/gpu.sh"
# The start of each stage's figures that have a target, and how many figures it prints on a CPU.
STAGES = {
    "encodec": (("EnCodec, float32",), 15),
    "mimi": (("Mimi, float32",), 15),
    "pack": ((), 18),
    "trainer": (("EnCodec, 30%", "Mimi, 30%"), 31),
    "kernel": ((), 36),
}


def run_stages(folder, *stages, status=0):
    """Without the packages for which no wheels are gathered."""
    unused = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["gpu-wheels"]["unused"]
    modules = [name.replace("-", "_") for name in (*unused, "boto3")]
    (folder / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({modules}))")
    settings = {
        "PYTHON": sys.executable,
        "PYTHONPATH": str(folder),
        "CUDA_VISIBLE_DEVICES": "",
        "LOKY_MAX_CPU_COUNT": "1",
    }
    return run(SCRIPT, *stages, status=status, env=os.environ | settings)


@pytest.mark.soak
@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_prints_its_figures(stage, tmp_path):
    printed, (starts, count) = run_stages(tmp_path, stage, "--cpu").stdout, STAGES[stage]
    lines = re.findall(r"^(.*: .*?) +([\d,]+(?:\.\d+)?)(?:  on an H100 .*(met|MISSED))?$", printed, re.MULTILINE)
    assert len(lines) == count, printed
    judged = {figure for figure, _, verdict in lines if verdict}
    assert judged == {target.figure for target in H100_TARGETS if target.figure.startswith(starts)}
    assert all(float(value) < 10 for figure, value, _ in lines if re.search("float32.*changed", figure))
    assert ("LOSES" in printed) == (stage == "kernel")


def test_every_target_belongs_to_a_stage():
    starts = tuple(start for own, _ in STAGES.values() for start in own)
    assert [target for target in H100_TARGETS if not target.figure.startswith(starts)] == []


@pytest.mark.soak
def test_the_stages_of_tests_collect_them(tmp_path):
    printed = run_stages(tmp_path, "codec-tests", "loader-tests", "--cpu").stdout
    assert len(re.findall(r"= [1-9]\d* skipped, \d+ deselected", printed)) == 2, printed


def test_a_wrong_stage_is_explained(tmp_path):
    assert "any of: codec-tests loader-tests " + " ".join(STAGES) in run_stages(tmp_path, "all", status=2).stderr


def test_a_stage_that_fails_lets_the_next_one_run(tmp_path):
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\ncase "$*" in -c*) echo "$0" ;; *mimi*) exit 3 ;; *pack*) exit 124 ;; esac\n')
    python.chmod(0o755)
    result = run(SCRIPT, "mimi", "pack", "trainer", "--cpu", status=1, env=os.environ | {"PYTHON": str(python)})
    assert re.findall(r"# (\w+): (\w+)", result.stdout) == [
        ("mimi", "FAILED"),
        ("pack", "STOPPED"),
        ("trainer", "done"),
    ]
    assert "didn't pass: mimi pack\n" in result.stderr


@pytest.mark.soak
def test_the_whole_seeded_mimi_gives_codes_that_vary(speech, tmp_path):
    """The tiny run has a small one in its place."""
    save_whole_mimi([wave[:96_000] for wave in speech[:4]], tmp_path)
    (codes,) = load_codec(tmp_path).encode([torch.cat(speech[4:])[:192_000]])
    assert codes.shape == (8, 100)
    assert min(len(row.unique()) for row in codes) > 20


@pytest.mark.parametrize("order", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize(("kernel", "stride", "dilation"), [(1, 1, 1), (3, 1, 2), (10, 5, 1)])
def test_the_kernels_rival_computes_the_same_layer(order, kernel, stride, dilation):
    torch.manual_seed(0)
    settings = {"stride": stride, "dilation": dilation, "causal": False, "pad_mode": "reflect", "activates": True}
    plain = Conv(torch.randn(4, 3, kernel), torch.randn(4), **settings)
    x, onto = Ragged.with_lengths(torch.randn(2, 23, 3), [23, 6]), torch.randn(2, -(-23 // stride), 4)
    ours, expected = CudnnConv(plain, order)(x, onto), plain(x, onto)
    for row, length in enumerate(expected.lengths):
        torch.testing.assert_close(ours.values[row, : ours.lengths[row]], expected.values[row, :length])


@pytest.mark.parametrize(
    ("triton", "cudnn", "start"),
    [
        ((3, 0.05), (2, 0), "cuDNN LOSES. It has 0.67 times the speed of Triton"),
        ((2, 0), (3, 0.05), "Triton LOSES"),
        ((3, 0.5), (2, 0), "Triton LOSES. It has 1.50 times the speed of cuDNN, and changes 0.500%"),
    ],
)
def test_the_slower_loses_unless_the_other_changes_codes(triton, cudnn, start):
    assert verdict({"Triton": Result(*triton), "cuDNN": Result(*cudnn)}).startswith(start)


PYPROJECT = """
[project]
name = "ours"
dependencies = ["there", "old>=2", "new", "huge", "mac; sys_platform == 'darwin'"]
optional-dependencies = {wanted = ["front[fast]"], other = ["absent"]}
[tool.gpu-wheels]
needs = ["ours[wanted]"]
unused = ["huge"]
"""
# Each wheel that the index holds, and what it needs.
INDEX = {
    "old-2-py3-none-any": [],
    "new-1-cp399-cp399-manylinux_2_24_x86_64": [],
    "new-2-cp399-cp399-manylinux_2_24_x86_64": [],
    "new-3-cp311-cp311-manylinux_2_24_x86_64": [],
    "front-1-py3-none-any": ["back; extra == 'fast'", "absent; extra == 'slow'", "absent; python_version < '3.99'"],
    "back-1-py3-none-any": ["new<2", "Also_There>=1", "front"],
}


@pytest.mark.soak
def test_only_the_wheels_that_an_image_lacks_are_gathered(tmp_path, monkeypatch):
    for name, needs in INDEX.items():
        package, version, tag = name.split("-", 2)
        with zipfile.ZipFile(tmp_path / f"{name}.whl", "w") as wheel:
            facts = ["Metadata-Version: 2.1", f"Name: {package}", f"Version: {version}"]
            facts += [f"Requires-Dist: {line}" for line in needs]
            wheel.writestr(f"{package}-{version}.dist-info/METADATA", "\n".join(facts))
            wheel.writestr(f"{package}-{version}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}")
    for name, value in {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "image.txt").write_text("Python 3.99.1\nthere\nold==1\nalso-there==1.2+cu130\n")
    (pyproject := tmp_path / "pyproject.toml").write_text(PYPROJECT)
    (folder := tmp_path / "wheels").mkdir()
    image = read_image(tmp_path / "image.txt", "x86_64", 28)
    gather(pyproject, image, folder)
    assert sorted(path.name.split("-")[:2] for path in folder.iterdir()) == [
        ["back", "1"],
        ["front", "1"],
        ["new", "1"],
        ["old", "2"],
    ]
    pyproject.write_text(PYPROJECT.replace('"there"', '"absent"'))
    with pytest.raises(SystemExit, match="No wheel of absent suits"):
        gather(pyproject, image, folder)


@pytest.mark.parametrize(
    ("text", "words"), [("", "must start with"), ("Python 3.12\nnumpy 2.0", "has the line 'numpy 2.0'")]
)
def test_a_wrong_description_of_an_image_is_explained(text, words, tmp_path):
    (tmp_path / "image.txt").write_text(text)
    with pytest.raises(SystemExit, match=words):
        read_image(tmp_path / "image.txt", "x86_64", 28)
