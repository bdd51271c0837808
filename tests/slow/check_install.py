"""New environments that hold only what pip resolves from the declared dependencies.

TORCH may name a requirement or a wheel to install first, such as a CPU build, which saves some gigabytes.
"""

import os
import shutil

import pytest

from tests.support.installs import Environment, build, git_url, ids_of

pytestmark = pytest.mark.timeout(3600)


@pytest.fixture
def environment(tmp_path):
    yield Environment(tmp_path / "user", with_pip=True)
    shutil.rmtree(tmp_path / "user")


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_declared_dependencies_suffice(origin, environment, corpora, tmp_path):
    url = build(tmp_path / "dist")[1].as_uri() if origin == "wheel" else git_url(tmp_path / "repository")
    corpus = min((corpora / "librispeech").rglob("*.trans.txt")).parent
    environment.run("pip", "install", "--no-compile", os.environ.get("TORCH", "torch"), timeout=3000)
    environment.run("pip", "install", "--no-compile", f"speechshards @ {url}", timeout=3000)
    environment.run("pip", "check")

    batches = environment.pack_and_stream(corpus, "mimi")
    assert ids_of(batches) == sorted(file.stem for file in corpus.glob("*.flac"))
    environment.run("shardwriter", "verify", "dataset")
    environment.run("shardstream", "peek", "run.toml", "--wav", "listen")
    assert list((environment.folder / "listen").glob("*.wav"))
    assert "pip install '.[server]'" in environment.run("shardstream", "serve", "run.toml", status=2).stderr

    environment.run("pip", "install", "--no-compile", f"speechshards[server] @ {url}", timeout=3000)
    assert environment.serve_and_stream(workers=1) == batches
