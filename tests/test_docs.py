"""The manual's blocks are run, or listed here with the reason why not, and its links and options are checked."""

import re
import shutil
import sys
from pathlib import Path
from unittest.mock import patch
from urllib.parse import unquote, urlsplit

import pytest

import shardwriter
import stream
from shardwriter.codecs import CODECS
from shardwriter.corpora.layouts import LAYOUTS
from shardwriter.storage.store import Store
from tests.manual import given
from tests.manual.pages import PAGES, anchors, blocks, inline_code, links
from tests.manual.reader import Reader, parse_our_commands
from tests.support import s3
from tests.support.command_lines import APPS, subcommands
from tests.support.commands import ROOT

# By their first words. The rest of their block is run, and one of our commands within them must parse.
UNRUN_COMMANDS = {
    "(python3 --version": "describes another machine; tests/test_gpu_benchmarks.py reads such a description",
    "WHEELS=wheels benchmarks/gpu.sh": "needs a GPU",
    ". .venv/bin/activate": "the tests already run in an environment",
    "benchmarks/gpu.sh": "needs a GPU, or runs tests of this suite",
    "docker ": "needs a Docker engine; tests/test_docker.py validates the files",
    "docker/build.sh": "takes minutes and root; `make check-image` runs it",
    "kubectl ": "needs a cluster; tests/test_docker.py validates the files",
    "make test": "is this suite",
    "mfa ": "is another project's program; the TextGrids that it would write are given",
    "pip install ": "would change this environment; tests/test_install.py installs in a new one",
    "python -m benchmarks": "takes minutes on a quiet machine",
    "python3 -m venv": "the tests already run in an environment",
    "shardstream serve demo/": "never ends; docs/server.md starts and stops a server",
    "torchrun ": "tests/test_examples.py runs that example on two ranks",
}
# By their page and first words.
UNRUN_BLOCKS = {
    ("docs/clusters.md", "shardwriter: error:"): "is output",
    ("docs/clusters.md", "dask scheduler"): "listens on every interface; test_clusters.py runs Dask on loopback",
    ("docs/packing.md", "s3://speech/libri/tokens"): "is output",
    ("docs/recordings.md", "recordings/"): "is a diagram",
    ("docs/recipes.md", "An epoch of"): "is output",
    ("docs/recipes.md", "x = [text_bos]"): "is a diagram",
    ("docs/recipes/token_lm.md", "{bos}{speaker}"): "are templates, which test_token_lm.py tries",
    ("docs/recipes/delayed_codes.md", "stored "): "is a diagram",
    ("docs/recipes/delayed_codes.md", "{start;"): "is an example of a text",
}
# They encode with Mimi, train or start other programs.
LONG_PAGES = (
    "README.md",
    "docs/clusters.md",
    "docs/growing.md",
    "docs/layouts.md",
    "docs/looking.md",
    "docs/packing.md",
    "docs/recipes/delayed_codes.md",
    "docs/recipes/token_lm.md",
    "docs/recipes/vits.md",
    "docs/recipes/whisper.md",
    "docs/recordings.md",
    "docs/recordings/aligning.md",
    "docs/recordings/scoring.md",
    "docs/recordings/transcribing.md",
    "docs/server.md",
    "docs/trainers.md",
    "docs/tutorial.md",
)


def is_listed(block):
    return any(block.page == page and block.text.startswith(start) for page, start in UNRUN_BLOCKS)


@pytest.fixture
def reader(spoken, spoken_dataset, s3_server, tmp_path, monkeypatch, capsys):
    """A session with both packages imported, in a folder that holds what tests/manual/given.py describes."""
    shutil.copytree(spoken, tmp_path / "corpus", ignore=shutil.ignore_patterns("[124-7].*"))
    shutil.copytree(spoken_dataset, tmp_path / "dataset")
    for name in ("docker", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    reader = Reader(tmp_path, UNRUN_COMMANDS, capsys)
    reader.names |= {"shardwriter": shardwriter, "stream": stream}
    monkeypatch.setitem(sys.modules, reader.module.__name__, reader.module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # The writer's default is then to start no process.
    s3.client().create_bucket(Bucket="speech")
    with patch.dict(LAYOUTS), patch.dict(CODECS):
        yield reader
    bucket = Store("s3://speech")
    for path in list(bucket.files()):
        bucket.remove(path)
    s3.client().delete_bucket(Bucket="speech")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.soak] if page in LONG_PAGES else [])
        for page in PAGES
        if not all(map(is_listed, blocks(page)))
    ],
)
def test_a_reader_can_follow_the_page(page, reader):
    if prepare := getattr(given, Path(page).stem.lower(), None):
        prepare(reader)
    for block in blocks(page):
        if not is_listed(block):
            reader.follow(block)


@pytest.mark.parametrize(("page", "start"), UNRUN_BLOCKS)
def test_an_unrun_block_is_still_there_and_its_commands_parse(page, start):
    (block,) = (block for block in blocks(page) if block.text.startswith(start))
    parse_our_commands(block.text)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            target = ((ROOT / page).parent / unquote(link.path) if link.path else ROOT / page).resolve()
            assert target.exists(), link.geturl()
            assert not link.fragment or unquote(link.fragment) in anchors(target.relative_to(ROOT)), link.geturl()


def test_the_readme_leads_to_every_page():
    reached = ["README.md"]
    for page in reached:
        targets = {((ROOT / page).parent / urlsplit(link).path).resolve() for link in links(page)}
        reached += [other for other in PAGES if ROOT.resolve() / other in targets and other not in reached]
    assert sorted(reached) == sorted(PAGES)


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_running_text_have_the_options_that_they_are_given(page):
    for code in inline_code(page):
        if found := re.match(rf"({'|'.join(APPS)}) ([a-z]+)", code):
            command = subcommands(found[1])[found[2]]
            known = {"--help", *(name for parameter in command.params for name in parameter.opts)}
            assert set(re.findall(r"--[a-z-]+", code)) <= known, code


@pytest.mark.parametrize("page", ["docs/architecture.md", "docs/development.md", "docs/extending.md"])
def test_the_paths_that_contributors_are_given_exist(page):
    paths = [code for code in inline_code(page) if re.fullmatch(r"(\w+/)+(\w+\.pyi?)?", code)]
    assert paths
    for path in set(paths) - {"shardwriter/corpora/layouts/takes.py", "shardwriter/codecs/nearest.py"}:  # The examples.
        assert any((ROOT / folder / path).exists() for folder in ("", "shardwriter", "stream")), path
