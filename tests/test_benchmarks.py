"""Each benchmark runs at a tiny size and gives sane figures. No time is judged, only counts, bytes and codes."""

import json
import math
import re
import shutil
from importlib import import_module
from importlib.util import find_spec

import pytest
import soundfile
import torch

from benchmarks.apart import measure_apart
from benchmarks.commits import versions
from benchmarks.targets import TARGETS
from tests.support.commands import ROOT, run

# The benchmark that reports each target, by the start of the figure's name.
OWNERS = {
    "codec_speed": ("EnCodec:", "Mimi:"),
    "loader_memory": ("memory:",),
    "loader_speed": ("stored codes: ratio", "waveforms:", "30% stretched: ratio"),
    "pack_speed": ("pack with",),
    "s3_speed": ("S3",),
    "server_load": ("stored codes: remote", "30% stretched: remote", "32 clients:"),
    "stretch_speed": ("stretch:",) if shutil.which("ffmpeg") else ("stretch: imageio",),
}
# Figures that may be 0, or even less where they are a difference of two readings of memory.
UNSIGNED = re.compile(r"%( of|$)|errors|audio bytes$|step$|further bytes|peak MB (on|above)")


@pytest.fixture(autouse=True)
def _small_machine(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # The writer's default is then to start no process.
    monkeypatch.delenv("SPEECH_CORPORA", raising=False)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def flacs(spoken, tmp_path_factory):
    """The 8 shortest utterances, as FLAC, with ids that have no slash, like LibriSpeech's."""
    folder = tmp_path_factory.mktemp("flacs")
    for path in sorted(spoken.rglob("*.wav"), key=lambda path: path.stat().st_size)[:8]:
        copy = folder / f"{path.parent.name}-{path.stem}"
        soundfile.write(copy.with_suffix(".flac"), *soundfile.read(path))
        shutil.copy(path.with_suffix(".txt"), copy.with_suffix(".txt"))
    return folder


def sane(name, figures):
    assert figures
    for figure, value in figures.items():
        assert math.isfinite(value), figure
        assert value > 0 or UNSIGNED.search(figure), figure
    assert {target.figure for target in TARGETS if target.figure.startswith(OWNERS.get(name, ()))} <= figures.keys()
    return figures


def measured(name, *arguments, **sizes):
    return sane(name, import_module(f"benchmarks.{name}").measure(*arguments, **sizes))


def test_every_benchmark_and_target_is_tried_here():
    names = [path.stem for path in (ROOT / "benchmarks").glob("*.py") if "\ndef measure(" in path.read_text()]
    assert [name for name in names if f"test_{name}" not in globals()] == []
    starts = ("stretch: the system's", *(start for own in OWNERS.values() for start in own))
    assert [target.figure for target in TARGETS if not target.figure.startswith(starts)] == []


def test_an_earlier_commit_runs_its_own_packages():
    with versions("HEAD") as (today, earlier):
        assert today.folder != earlier.folder
        for version in (today, earlier):
            with version.process() as call:
                assert call(find_spec, "stream").origin == str(version.folder / "stream/__init__.py")
                with pytest.raises(RuntimeError, match=f"The process of {version.name} ended"):
                    call(int, "no number")
    with pytest.raises(SystemExit, match="git can't unpack no-such-commit"), versions("no-such-commit"):
        pass


@pytest.mark.soak
def test_stretch_speed(flacs, tmp_path):
    """Through the command that runs them all."""
    saved, chart = tmp_path / "figures.json", tmp_path / "chart.png"
    options = ["--only", "stretch_speed", "--json", saved, "--chart", chart]
    printed = run("python", "-m", "benchmarks", flacs, *options, cwd=ROOT).stdout
    figures = sane("stretch_speed", json.loads(saved.read_text()))
    seconds = [soundfile.info(path).duration for path in flacs.rglob("*.flac")]
    assert figures["stretch: seconds a sample"] == pytest.approx(sum(seconds) / 8)
    assert re.search(r"static ffmpeg, ratio .* >= 20 +(met|MISSED)", printed)
    assert chart.read_bytes().startswith(b"\x89PNG")


@pytest.mark.soak
def test_stretch_quality(flacs, tmp_path):
    path = min(flacs.rglob("*.flac"))
    for one in (path, path.with_suffix(".txt")):
        shutil.copy(one, tmp_path)
    figures = measured("stretch_quality", tmp_path)
    assert (figures.pop("utterances"), figures.pop("words")) == (1, len(path.with_suffix(".txt").read_text().split()))
    assert len(figures) == 5
    assert figures["unstretched: % of words wrong"] < 100


@pytest.mark.soak
def test_codec_speed(flacs):
    figures = measured("codec_speed", flacs, seconds=0.1, minutes=[0.02], turns=1)
    for codec in ("EnCodec", "Mimi"):
        assert figures[f"{codec}: speechshards, % of codes changed"] < 10
        assert {f"{codec}: {who}, peak MB on 0.02 min" for who in ("speechshards", "library")} <= figures.keys()


@pytest.mark.soak
def test_loader_speed(flacs):
    """It checks for itself that each way gives every sample once."""
    figures = measured("loader_speed", flacs, import_module("benchmarks.loader_speed").Size(100, 1, 4, 1))
    assert sum(figure.endswith("samples a second") for figure in figures) == 5 + 3 + 2


@pytest.mark.soak
def test_loader_memory():
    figures = measured("loader_memory", samples=50, warm_epochs=1, epochs=2)
    assert 0.5 < figures["memory: ratio at 10 times the data"] < 2
    assert figures["memory: peak MB with 500 samples"] >= figures["memory: MB after the imports"] > 50


@pytest.mark.soak
def test_pack_speed(flacs):
    assert len(measured("pack_speed", flacs, copies=1, turns=1)) == 9


@pytest.mark.soak
def test_pack_scale():
    assert measured("pack_scale", 10)["100 rows: peak MB"] > 20


@pytest.mark.soak
def test_pack_memory(flacs):
    assert measured("pack_memory", flacs, 1)["pack: peak MB with 10 copies"] > 20


@pytest.mark.soak
def test_plan_scale():
    figures = measured("plan_scale", 500_000, 128)
    assert figures["hours"] == pytest.approx(500_000 * 8.9 / 3600, rel=0.05)
    assert figures["first rank on a new node: step"] == figures["with the table in place: step"] == 0
    assert figures["resuming at 99%: step"] == figures["resuming there on half the ranks: step"] > 100


@pytest.mark.soak
def test_prompt_scale():
    """It checks for itself that both searches give one plan."""
    assert len(measured("prompt_scale", 1000)) == 3


@pytest.mark.soak
def test_recipes_mels():
    """This and the next check for themselves that the plain side gives the same batches."""
    names = {figure.partition(",")[0].removesuffix(": ratio") for figure in measured("recipes_mels", 4, 20)}
    assert names == {"Tacotron", "FastPitch", "Durations", "Waveform", "CodecLM"}


@pytest.mark.soak
def test_recipes_voices():
    names = {figure.partition(",")[0].removesuffix(": ratio") for figure in measured("recipes_voices", 4, 20)}
    assert names == {"PairedVoice", "PairedVoice with conditioning", "DelayedCodes", "PreferencePairs"}


@pytest.mark.soak
def test_s3_speed(flacs):
    """In another process, since it points every S3 client at a loopback server of its own."""
    figures = sane("s3_speed", measure_apart("s3_speed", flacs, samples=200, turns=1))
    assert figures["S3: audio bytes"] == 0
    assert 0.5 < figures["S3: bytes / the token tars'"] < 2
    assert figures["S3, 30% stretched: audio bytes / the stretched samples'"] >= 1


@pytest.mark.soak
def test_server_load(encodec_path):
    figures = measured("server_load", seconds=0.3, samples=1000, workers=1, codec=str(encodec_path), turns=1)
    assert (figures["32 clients: errors"], figures["page: samples"]) == (0, 1000)


@pytest.mark.soak
def test_gpu():
    """On a CPU, which lacks only the figures of the device's memory."""
    figures = measured("gpu", "cpu", import_module("benchmarks.gpu").TINY)
    assert figures["float32: % of codes changed"] < 10
    assert figures["the package: ratio"] == 1
    assert 0 <= figures["a trainer that runs ahead: % of the time waiting"] <= 100
