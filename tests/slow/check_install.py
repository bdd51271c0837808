"""New environments that hold only what is resolved from the declared dependencies.

TORCH may name a requirement or a wheel for pip to install first, such as a CPU build, which saves some gigabytes.
The oldest and the newest Python of the project's classifiers come from conda-forge, and need micromamba.
"""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.support.commands import ROOT, run
from tests.support.installs import Environment, build, git_url, ids_of

pytestmark = pytest.mark.timeout(3600)

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHONS = sorted((line.split()[-1] for line in PROJECT["classifiers"] if "Python :: 3." in line), key=Version)
EXTRAS = sorted(PROJECT["optional-dependencies"].keys() - {"all", "bench", "dev"})
# An install can work and still give wrong codes or batches.
TESTS = [
    "tests/shardwriter/codecs/test_codecs.py",
    "tests/stream/recipes/test_contract.py::test_each_sample_of_the_corpus_comes_once",
    "tests/stream/test_loader.py",
    "tests/stream/pipeline/test_starting.py",
]
TEST_TOOLS = ["boto3", "encodec", "hypothesis", "omegaconf", "psutil", "pytest", "pytest-timeout"]


@pytest.fixture
def user(tmp_path):
    yield tmp_path / "user"
    shutil.rmtree(tmp_path / "user", ignore_errors=True)


@pytest.fixture
def corpus(corpora):
    return min((corpora / "librispeech").rglob("*.trans.txt")).parent


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build(tmp_path_factory.mktemp("dist"))[1].as_uri()


def pack_stream_and_peek(environment, corpus):
    batches = environment.pack_and_stream(corpus, "mimi")
    assert ids_of(batches) == sorted(file.stem for file in corpus.glob("*.flac"))
    environment.run("shardwriter", "verify", "dataset")
    environment.run("shardstream", "peek", "run.toml", "--wav", "listen")
    assert list((environment.folder / "listen").glob("*.wav"))
    return batches


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_declared_dependencies_suffice(origin, wheel, user, corpus, tmp_path):
    url = wheel if origin == "wheel" else git_url(tmp_path / "repository")
    environment = Environment(user, with_pip=True)
    environment.run("pip", "install", "--no-compile", os.environ.get("TORCH", "torch"), timeout=3000)
    environment.run("pip", "install", "--no-compile", f"speechshards @ {url}", timeout=3000)
    environment.run("pip", "check")

    batches = pack_stream_and_peek(environment, corpus)
    assert "pip install '.[server]'" in environment.run("shardstream", "serve", "run.toml", status=2).stderr

    environment.run("pip", "install", "--no-compile", f"speechshards[server] @ {url}", timeout=3000)
    assert environment.serve_and_stream(workers=1) == batches


def resolve(*options):
    """Pins for the dependencies and the extras. uv does this since pip can only take the newest."""
    extras = [f"--extra={name}" for name in EXTRAS]
    return run("uv", "pip", "compile", ROOT / "pyproject.toml", *extras, "--no-header", *options).stdout


def conda_python(version, folder):
    if not shutil.which("micromamba"):
        pytest.skip(f"put micromamba on the PATH, to fetch Python {version}")
    options = ["--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]
    subprocess.run(["micromamba", "create", *options, "--prefix", folder, f"python={version}"], check=True)
    return folder / "bin/python"


def declared_floors():
    lines = [*PROJECT["dependencies"], *(line for name in EXTRAS for line in PROJECT["optional-dependencies"][name])]
    return {
        canonicalize_name(wanted.name): Version(next(s.version for s in wanted.specifier if s.operator == ">="))
        for wanted in map(Requirement, lines)
    }


@pytest.mark.parametrize(
    ("python", "resolution"), [(PYTHONS[0], "lowest-direct"), (PYTHONS[-1], "highest")], ids=["lowest", "newest"]
)
def test_both_ends_of_the_declared_versions_work(python, resolution, wheel, user, corpus):
    environment = Environment(user, with_pip=False, python=conda_python(python, user / "python"))
    there = ("--python", environment.bin / "python")
    (pins := user / "pins.txt").write_text(resolve(*there, "--resolution", resolution))
    install = ("uv", "pip", "install", *there, "--constraint", pins)
    run(*install, f"speechshards[{','.join(EXTRAS)}] @ {wheel}", timeout=3000)
    run("uv", "pip", "check", *there)
    listed = json.loads(run("uv", "pip", "list", *there, "--format", "json").stdout)
    installed = {canonicalize_name(each["name"]): Version(Version(each["version"]).base_version) for each in listed}
    print(f"Python {python}:", ", ".join(f"{name} {installed[name]}" for name in declared_floors()))
    if resolution == "lowest-direct":
        assert SpecifierSet(f">={python}") == PROJECT["requires-python"]
        assert {name: installed[name] for name in declared_floors()} == declared_floors(), "raise these floors"

    batches = pack_stream_and_peek(environment, corpus)
    assert environment.serve_and_stream(workers=1) == batches

    # encodec imports torchaudio, which is built for one torch but doesn't always say which.
    run(*install, *TEST_TOOLS, f"torchaudio<={installed['torch']}", timeout=3000)
    tests = environment.run("pytest", "--quiet", *(ROOT / name for name in TESTS), timeout=3000)
    print(tests.stdout.splitlines()[-1])


def test_every_dependency_has_a_wheel_for_a_mac(monkeypatch):
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "14.0")
    pins = resolve("--python", sys.executable, "--python-platform", "aarch64-apple-darwin", "--only-binary", ":all:")
    assert declared_floors().keys() <= {line.partition("==")[0] for line in pins.splitlines()}
