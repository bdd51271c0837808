"""Each benchmark runs at a tiny size and gives sane figures. No time is judged, only counts, bytes and codes."""

import json
import math
import re
import shutil
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
import soundfile
import torch

from benchmarks import data
from benchmarks.apart import measure_apart
from benchmarks.commits import versions
from benchmarks.peers import bare_loop
from benchmarks.peers.batches import code_batches, phoneme_ids
from benchmarks.targets import RELEASED, TARGETS
from benchmarks.workloads import MAX_FRAMES, code_loader
from tests.support.commands import ROOT, run

# The benchmark that reports each target, by the start of the figure's name.
OWNERS = {
    "audio_speed": ("FLAC:", "mp3:", "Opus:"),
    "augment_speed": ("speed, reverberation", "noise from", "long noise from", "short noise from"),
    "codes_speed": ("stored codes:", "workers:", "one client:"),
    "codec_speed": ("EnCodec:", "Mimi:"),
    "loader_memory": ("memory:",),
    "loader_speed": ("30% stretched: ratio",),
    "pack_gpus": ("a free codec:", "sleeping GPUs:"),
    "pack_speed": ("pack with",),
    "s3_speed": ("S3",),
    "segment_memory": ("cutting: memory",),
    "segment_speed": ("cutting a",),
    "server_load": ("30% stretched: remote", "32 clients:"),
    "stretch_speed": ("stretch:",) if shutil.which("ffmpeg") else ("stretch: imageio",),
}
# Figures that may be 0, or even less where they are a difference of two readings of memory.
UNSIGNED = re.compile(r"%( of|$)|errors|shards written$|audio bytes$|step$|further bytes|peak MB (on|above)")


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
    own = (target.figure for target in TARGETS if target.figure.startswith(OWNERS.get(name, ())))
    assert {figure.replace(RELEASED, "HEAD") for figure in own} <= figures.keys()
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
def test_codes_speed(flacs):
    """This and the next two check for themselves that each way gives every sample once.

    The other loaders' libraries are imported in another process, since they change what others do.
    """
    figures = sane("codes_speed", measure_apart("codes_speed", flacs, "HEAD", samples=1000, turns=1))
    assert sum(figure.endswith("samples a second") for figure in figures) == 8 + 4 + 4 + 2


@pytest.mark.soak
def test_audio_speed(flacs):
    figures = sane("audio_speed", measure_apart("audio_speed", flacs, copies=4, turns=1))
    assert sum(figure.endswith("samples a second") for figure in figures) == 6 + 7 + 7
    stored = {way: figures[f"Opus: speechshards{way}, bytes stored / the files'"] for way in ("", ", packed as FLAC")}
    assert 1 < stored[""] < 2 < stored[", packed as FLAC"]


@pytest.mark.soak
def test_augment_speed(flacs, tmp_path):
    for path in flacs.glob("*.flac"):
        soundfile.write(tmp_path / path.name, soundfile.read(path)[0], 16_000)
    figures = sane("augment_speed", measure_apart("augment_speed", tmp_path, copies=1, turns=1, scale=0.05))
    assert 1 <= figures["long noise from S3: bytes / the used clips'"] < 1.5


@pytest.mark.soak
def test_loader_speed(flacs):
    assert sum(figure.endswith("samples a second") for figure in measured("loader_speed", flacs, 1)) == 2


@pytest.mark.soak
def test_the_peers_and_the_limit_make_right_batches(tmp_path):
    utterances = {one.id: one for one in data.coded(120)}
    data.pack_coded(120, tmp_path)
    vocabulary = code_loader(tmp_path).vocab
    ids = {id: [vocabulary[symbol] for symbol in one.phonemes] for id, one in utterances.items()}
    by_length = {}
    for id, one in utterances.items():
        by_length.setdefault(one.codes.shape[1], []).append(id)
    stored = [
        (id, one.speaker, phoneme_ids(one.phonemes, vocabulary), one.codes.tobytes()) for id, one in utterances.items()
    ]
    prompted = 0
    for batch in code_batches(stored):
        assert batch["y"][:, 0].numel() <= MAX_FRAMES
        for row, id in enumerate(batch["ids"]):
            x, y = batch["x"][row, ~batch["text_padding_mask"][row]].tolist(), batch["y"][row].numpy()
            codes, text = utterances[id].codes, ids[id]
            if gap := int(batch["y_lens"][row]) - codes.shape[1]:
                (prompt,) = (one for one in by_length[gap - 1] if (utterances[one].codes == y[:, : gap - 1]).all())
                assert (prompt != id, utterances[prompt].speaker) == (True, utterances[id].speaker)
                codes = np.hstack([utterances[prompt].codes, np.full((8, 1), 1025), codes])
                text, prompted = [*ids[prompt], 1, *text], prompted + 1
            assert x == text
            assert np.array_equal(y, np.pad(codes, [(0, 0), (0, y.shape[1] - codes.shape[1])], constant_values=1024))
    assert 40 < prompted < 80
    ours = list(code_loader(tmp_path))
    for bare, own in zip(bare_loop.code_batches(*bare_loop.locate(tmp_path, ours)), ours, strict=True):
        assert torch.equal(bare["y"], own["y"])


@pytest.mark.soak
def test_loader_memory():
    figures = measured("loader_memory", samples=50, warm_epochs=1, epochs=2)
    assert 0.5 < figures["memory: ratio at 10 times the data"] < 2
    assert figures["memory: peak MB with 500 samples"] >= figures["memory: MB after the imports"] > 50


@pytest.mark.soak
def test_pack_speed(flacs):
    assert len(measured("pack_speed", flacs, copies=1, turns=1)) == 9


@pytest.mark.soak
def test_pack_gpus(flacs):
    """It checks for itself that two GPUs give the bytes of one."""
    assert len(measured("pack_gpus", flacs, hours=0.2, seconds=1)) == 9


@pytest.mark.soak
def test_pack_scale():
    assert measured("pack_scale", 10)["100 rows: peak MB"] > 20


@pytest.mark.soak
def test_pack_memory(flacs):
    assert measured("pack_memory", flacs, 1)["pack: peak MB with 10 copies"] > 20


@pytest.mark.soak
def test_segment_memory(flacs):
    figures = measured("segment_memory", flacs, 0.004)
    assert figures["longer: samples"] > figures["shorter: samples"]


@pytest.mark.soak
def test_segment_speed(flacs):
    measured("segment_speed", flacs, 1)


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
    """This and the next two check for themselves that the plain side gives the same batches."""
    names = {figure.partition(",")[0].removesuffix(": ratio") for figure in measured("recipes_mels", 4, 20)}
    assert names == {"Tacotron", "FastPitch", "Durations", "Waveform", "CodecLM"}


@pytest.mark.soak
def test_recipes_spectrograms():
    assert {figure.partition(",")[0] for figure in measured("recipes_spectrograms", 4)} == {"F5", "Vits", "Whisper"}


@pytest.mark.soak
def test_recipes_tokens():
    figures = measured("recipes_tokens", 300)
    assert figures["TokenLM: % real tokens of the peer"] <= figures["TokenLM: % real tokens"] < 100


@pytest.mark.soak
def test_recipes_voices():
    names = {figure.partition(",")[0].removesuffix(": ratio") for figure in measured("recipes_voices", 4, 20)}
    assert names == {"PairedVoice", "PairedVoice with conditioning", "DelayedCodes", "PreferencePairs"}


@pytest.mark.soak
def test_s3_speed(flacs):
    """In another process, since it points every S3 client at a loopback server of its own."""
    figures = sane("s3_speed", measure_apart("s3_speed", flacs, "HEAD", samples=200, turns=1))
    assert figures["S3: audio bytes"] == 0
    assert 0.5 < figures["S3: bytes / the token tars'"] < 2
    assert figures["S3, 30% stretched: audio bytes / the stretched samples'"] >= 1


@pytest.mark.soak
def test_server_load(encodec_path):
    figures = measured("server_load", seconds=0.3, samples=1000, workers=1, codec=str(encodec_path), turns=1)
    assert (figures["32 clients: errors"], figures["page: samples"]) == (0, 1000)


def test_look_up():
    figures = measured("look_up", 60)
    written = [figures[f"{edit}: shards written"] for edit in ("a score for all", "one corrected text")]
    assert (figures["samples"], written) == (60, [0, 1])


@pytest.mark.soak
def test_listening(corpora):
    from benchmarks import listening

    figures = listening.measure(corpora / "librispeech/LibriSpeech/test-other/367", clips=1)
    assert all(figures[f"{step}: ratio"] > 0 for step in listening.STEPS)
