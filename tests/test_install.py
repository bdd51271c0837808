"""The wheel, the sdist and a git URL, with borrowed dependencies. In tests/slow, pip resolves them."""

import ast
import re
import shutil
import sys
import sysconfig
import tarfile
import tomllib
import zipfile
from email import message_from_bytes
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.commands import ROOT
from tests.support.datasets import digests
from tests.support.installs import Environment, build, git_url, ids_of, project_files

PACKAGES = ("shardwriter", "stream")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Each comes with the dependency whose interface it is part of.
BROUGHT_ALONG = {
    "aiobotocore": "s3fs",
    "azure": "adlfs",
    "llvmlite": "numba",
    "starlette": "fastapi",
    "triton": "torch",
    "yarl": "aiohttp",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("dist"))


def install(folder, requirement):
    environment = Environment(folder, with_pip=False)
    # Python reads no .pth file in a folder that is named this way, so the editable install stays out.
    (environment.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert "No module named 'stream'" in environment.run("python", "-c", "import stream", status=1).stderr
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile"]
    environment.run("python", "-m", "pip", "install", *options, requirement)
    return environment


def test_the_wheel_and_the_sdist_hold_every_file_of_the_packages(built):
    sdist, wheel = built
    wanted = {name for name in project_files() if name.partition("/")[0] in PACKAGES}
    assert {"shardwriter/py.typed", "stream/py.typed", "stream/server/static/index.html"} <= wanted
    with tarfile.open(sdist) as tar:
        assert wanted | {"LICENSE", "README.md"} <= {name.partition("/")[2] for name in tar.getnames()}
    with zipfile.ZipFile(wheel) as archive:
        about = f"speechshards-{PROJECT['version']}.dist-info/"
        assert {name for name in archive.namelist() if not name.startswith(about)} == wanted
        assert b"Apache License" in archive.read(f"{about}licenses/LICENSE")
        facts = message_from_bytes(archive.read(f"{about}METADATA"))
    assert facts["License-Expression"] == "Apache-2.0"
    assert {"all", "dask", "server"} <= set(facts.get_all("Provides-Extra"))
    # An extra that named the project itself would send pip to a registry for it.
    assert "speechshards" not in {Requirement(line).name for line in facts.get_all("Requires-Dist")}


@pytest.mark.soak
def test_installed_from_the_wheel_it_packs_streams_and_serves_and_git_installs_the_same(
    built, spoken, encodec_path, tmp_path
):
    from_wheel = install(tmp_path / "wheel", built[1])
    from_git = install(tmp_path / "git", git_url(tmp_path / "repository"))
    for name in PACKAGES:
        assert digests(from_git.packages / name) == digests(from_wheel.packages / name)
    for name in ("shardwriter", "shardstream"):
        assert from_git.run(name, "--version").stdout == f"{name} {PROJECT['version']}\n"

    corpus = shutil.copytree(spoken / "ada", tmp_path / "corpus")
    batches = from_wheel.pack_and_stream(corpus, encodec_path)
    assert ids_of(batches) == sorted(file.stem for file in corpus.glob("*.wav"))
    assert from_wheel.serve_and_stream(workers=0) == batches


def imported_modules():
    for file in (file for name in PACKAGES for file in (ROOT / name).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_import_is_a_declared_dependency():
    extras = {name: lines for name, lines in PROJECT["optional-dependencies"].items() if name not in ("bench", "dev")}
    lines = [*PROJECT["dependencies"], *(line for lines in extras.values() for line in lines)]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    homes = metadata.packages_distributions()
    undeclared = {
        module
        for module in set(imported_modules()) - {*PACKAGES, *sys.stdlib_module_names}
        if not declared & {canonicalize_name(home) for home in homes.get(BROUGHT_ALONG.get(module, module), ())}
    }
    assert not undeclared


def test_every_extra_that_is_spoken_of_exists():
    files = [name for name in project_files() if name.endswith((".py", ".md")) and not name.startswith("tests/")]
    text = "".join((ROOT / name).read_text() for name in files)
    named = re.findall(r"""(?:pip install ['"]\.\[|require_extra\(")([a-z,]+)""", text)
    assert (
        {"server"}
        <= {extra for names in named for extra in names.split(",")}
        <= PROJECT["optional-dependencies"].keys()
    )
