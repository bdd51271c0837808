import json
import os
import shutil
import subprocess
from collections import Counter
from importlib import metadata
from pathlib import Path

import pytest

from tests.support.batches import loader
from tests.support.commands import error_line, program, run
from tests.support.datasets import listing


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--layout", "switchboard"], "librispeech"),
        (["--shard-size", "big"], "500MB"),
        (["--max-rejected", "5"], "5% or 0.05"),
        (["--jobs", "0"], "--jobs"),
        (["--jobs", "many"], "--jobs"),
        (["--language", "xx"], "no language 'xx'"),
        (["--audio-format", "wav"], "flac, mp3"),
        (["--loudness", "3"], "LUFS"),
        (["--column", "text"], "NAME=VALUE"),
        (["--append", "--overwrite"], "not both"),
        (["--colour"], "--colour"),
        (["--out", "nowhere://a/b"], "nowhere"),
        (["--codec", "dac"], "--codec mimi"),
        (["--codec", "mimi", "--device", "cuda:99"], "cuda:99"),
        (["/no/such/corpus"], "/no/such/corpus"),
    ],
)
def test_wrong_usage_is_one_line(spoken, tmp_path, options, words):
    arguments = ["pack", spoken, "--out", tmp_path / "out", "--codec", "none", *options]
    assert words in error_line("shardwriter", *arguments, status=2)
    assert not (tmp_path / "out").exists()


def test_a_failure_is_one_line(spoken, tmp_path, s3_server):
    (tmp_path / "file").write_text("")
    pack = ["shardwriter", "pack", "--codec", "none", "--out"]
    assert "Found nothing" in error_line(*pack, tmp_path / "out", tmp_path, status=1)
    assert "Not a directory" in error_line(*pack, tmp_path / "file/out", spoken, status=1)
    assert "Create the bucket" in error_line(*pack, "s3://no-such-bucket/a", spoken, status=1)
    assert "too long: " in error_line(*pack, tmp_path / "out", spoken, "--max-seconds", "0.1", "--jobs", 1, status=1)
    assert "No dataset at" in error_line(program("shardwriter"), "info", tmp_path, status=1)


def test_damage_is_named(spoken_dataset, tmp_path):
    copy = shutil.copytree(spoken_dataset, tmp_path / "copy")
    with (copy / "tokens/000000.tar").open("r+b") as tar:
        tar.seek(520)
        tar.write(b"\xff")
    line = error_line("shardwriter", "list", copy, status=1)
    assert "tokens/000000.tar" in line
    assert repr(next(iter(listing(spoken_dataset)))) in line
    (copy / "dataset.json").write_text('{"format": "speechshards", "version": 99}')
    assert "version 99" in error_line("shardwriter", "info", copy, status=1)
    (copy / "dataset.json").write_text("{")
    assert "damaged" in error_line("shardwriter", "info", copy, status=1)


def test_info(spoken_dataset):
    facts = json.loads(run("shardwriter", "info", "--json", spoken_dataset).stdout)
    records = listing(spoken_dataset).values()
    assert (facts["samples"], facts["speakers"], facts["codec"]["frame_rate"]) == (32, 4, 75)
    assert facts["seconds"] == pytest.approx(sum(r["num_samples"] / r["sample_rate"] for r in records))
    assert set(facts["columns"]["phonemes"]["used"]) == {symbol for record in records for symbol in record["phonemes"]}
    assert {symbol: 8 + place for place, symbol in enumerate(facts["vocabulary"])} == loader(spoken_dataset).vocab
    assert "8 codebooks of encodec_24khz" in run(program("shardwriter"), "info", spoken_dataset).stdout


def test_help_and_info_start_without_torch(spoken_dataset):
    for name, arguments in [
        ("shardwriter", ["info", spoken_dataset]),
        ("shardwriter", ["--help"]),
        ("shardstream", ["--help"]),
    ]:
        imports = run("python", "-X", "importtime", program(name), *arguments).stderr
        assert "typer" in imports
        assert " torch" not in imports


@pytest.mark.parametrize(
    ("name", "typed", "completed"), [("shardwriter", "ve", "verify"), ("shardstream", "pl", "plan")]
)
def test_version_and_shell_completion(name, typed, completed):
    assert run(program(name), "--version").stdout == f"{name} {metadata.version('speechshards')}\n"
    script = f"""
        eval "$({name} --show-completion)"
        COMP_WORDS=({name} {typed}) COMP_CWORD=1
        _{name}_completion {name}
        echo "${{COMPREPLY[@]}}"
    """
    environment = os.environ | {"PATH": f"{Path(program(name)).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=environment, text=True).split() == [completed]


def test_a_dry_run_shows_the_first_rows_and_writes_nothing(spoken, tmp_path):
    printed = run("shardwriter", "pack", spoken, "--out", tmp_path / "out", "--dry-run").stdout
    assert "as folder" in printed
    assert "speaker='ada', text='The kettle had boiled before anyone came down.'" in printed
    assert not (tmp_path / "out").exists()


def test_two_sources_that_share_a_speakers_name_are_asked_about(spoken, tmp_path):
    for name, voices in (("one", ("ada", "ben")), ("two", ("ada", "dev"))):
        for voice in voices:
            (tmp_path / name / voice).mkdir(parents=True)
            shutil.copy(spoken / voice / "0.wav", tmp_path / name / voice / f"{name}.wav")
    pack = ["shardwriter", "pack", "--codec", "none", "--out", tmp_path / "out"]
    assert "speaker 'ada' is in both" in error_line(*pack, tmp_path / "one", tmp_path / "two", status=2)
    run(*pack, tmp_path / "one", tmp_path / "two", "--shared-names", "same")
    run(program("shardwriter"), *pack[1:], spoken / "cleo", "--append", "--speaker", "Cleo")
    assert Counter(r["speaker"] for r in listing(tmp_path / "out").values()) == {
        "ada": 2,
        "ben": 1,
        "dev": 1,
        "Cleo": 8,
    }
