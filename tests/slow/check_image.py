"""Builds the image with docker/build.sh, and runs its entry point on real speech and a real S3 server.

It takes root, buildah and debootstrap. WHEELS may name a folder with a CPU build of torch, and BASE a base image.
With IMAGE, nothing is built: that image is taken from buildah's own storage.
"""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from huggingface_hub import hf_hub_download

import shardwriter
import stream
from tests.support.batches import assert_same_batches
from tests.support.commands import ROOT
from tests.support.datasets import listing
from tests.support.jobs import contents, finished_shards
from tests.support.s3 import new_bucket
from tests.support.servers import announced_url, get, remote, wait_until
from tests.support.speech import expected_rows

pytestmark = pytest.mark.timeout(7200)


def buildah(*arguments):
    return subprocess.run(["buildah", *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


class Container:
    """`buildah run` applies the image's user, folder and variables, but not its entry point. This adds that."""

    def __init__(self, image, mounts):
        self.name, self._mounts = buildah("from", "--pull-never", image), mounts
        self._entry_point = json.loads(buildah("inspect", "--type", "image", image))["OCIv1"]["config"]["Entrypoint"]

    @contextmanager
    def started(self, *command, options=()):
        variables = [f"--env={name}={value}" for name, value in os.environ.items() if name.startswith("AWS_")]
        mounts = [f"--volume={source}:{target}" for target, source in self._mounts.items()]
        line = ["buildah", "run", *variables, *mounts, *options, self.name, "--", *self._entry_point, *command]
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    for own in [*psutil.Process(process.pid).children(recursive=True), process]:
                        own.kill()

    def run(self, *command, options=()):
        with self.started(*command, options=options) as process:
            output, log = process.communicate()
        assert process.returncode == 0, log
        return output, log

    def stop(self, process):
        """As an engine does: SIGTERM goes to the entry point alone. Gives the rest of the log."""
        family = psutil.Process(process.pid).children(recursive=True)
        (first,) = (member for member in family if member.name() == self._entry_point[0])
        assert first.uids().real != 0
        first.send_signal(signal.SIGTERM)
        return process.communicate(timeout=30)[1]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # Chroot and vfs work where nothing else does, as inside another container.
        patch.setenv("BUILDAH_ISOLATION", "chroot")
        if "IMAGE" in os.environ:
            yield os.environ["IMAGE"]
            return
        storage = tmp_path_factory.mktemp("storage")
        settings = f'[storage]\ndriver = "vfs"\ngraphroot = "{storage}/images"\nrunroot = "{storage}/run"\n'
        (storage / "storage.conf").write_text(settings)
        patch.setenv("CONTAINERS_STORAGE_CONF", str(storage / "storage.conf"))
        wheels = ["--build-context", f"wheels={os.environ['WHEELS']}"] if "WHEELS" in os.environ else []
        try:
            subprocess.run([ROOT / "docker/build.sh", *wheels], check=True)
            yield "speechshards"
        finally:
            shutil.rmtree(storage)


@pytest.fixture(scope="module")
def container(image, corpora, tmp_path_factory):
    models, secrets = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("secrets")
    for file in ("config.json", "model.safetensors"):
        cached = Path(hf_hub_download("kyutai/mimi", file)).parents[2]
    shutil.copytree(cached, models / "hub" / cached.name, copy_function=shutil.copyfile, ignore=lambda *_: ["blobs"])
    (secrets / "token").write_text("only-for-this-test\n")
    for folder in (models, secrets):
        folder.chmod(0o755)
    container = Container(image, {"/corpus:ro": corpora / "librispeech", "/models:ro": models, "/secrets:ro": secrets})
    yield container
    buildah("rm", container.name)


def pack(out):
    return "shardwriter", "pack", "/corpus", "--out", out, "--shard-size", "1MB", "--jobs", "2"


@pytest.fixture(scope="module")
def packed(container, s3_server):
    url = f"{new_bucket()}/libri"
    _, log = container.run(*pack(url))
    assert not {"\r", "\x1b"} & set(log)
    return url


def test_it_is_not_root_and_has_debians_programs(container):
    assert container.run("id", "-u")[0] == "10001\n"
    assert container.run("sh", "-c", "command -v ffmpeg; command -v espeak-ng")[0].split() == [
        "/usr/bin/ffmpeg",
        "/usr/bin/espeak-ng",
    ]


def test_the_host_streams_what_the_image_packed(container, packed, corpora):
    expected = {row["utt_id"]: int(row["num_samples"]) for row in expected_rows(corpora, "librispeech")}
    assert {id: record["num_samples"] for id, record in listing(packed).items()} == expected
    assert shardwriter.verify(packed).ok
    loader = stream.Loader(packed, stream.CodecLM(seconds=(0.1, 60), stretch_prob=0.2), device="cpu")
    assert sorted(id for batch in loader for id in batch["ids"]) == sorted(expected)
    assert container.run("find", "/cache/numba", "-type", "f", "-name", "shardwriter.*")[0]


def test_after_sigterm_it_resumes_to_the_same_bytes(container, packed, bucket):
    url = f"{bucket}/libri"
    with container.started(*pack(url)) as process:
        wait_until(lambda: finished_shards(url) or process.poll() is not None, 600)
        assert "Stopped by SIGTERM" in container.stop(process)
    assert process.returncode == 128 + signal.SIGTERM
    assert "dataset.json" not in contents(url)
    print(*container.run(*pack(url)))
    assert contents(url) == contents(packed)


def test_it_serves_behind_a_token_as_any_user_and_stops_cleanly(container, packed):
    command = ["shardstream", "serve", packed, "--port", "0", "--workers", "1", "--token-file", "/secrets/token"]
    with container.started(*command, options=["--user", "4321:4321"]) as process:
        url = announced_url(process)
        assert [get(url, path).status for path in ("/healthz", "/run", "/static/main.js")] == [200, 401, 200]
        assert_same_batches(list(remote(url, token="only-for-this-test")), list(stream.Loader(packed, device="cpu")))
        container.stop(process)
    assert process.returncode == 0
