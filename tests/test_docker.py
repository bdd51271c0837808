"""The files under docker/, as far as they can be checked without an image. tests/slow/check_image.py builds one."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from shardwriter.jobs.transaction.part import parse_part
from stream.run.file import read_run_file
from stream.run.options import Options
from tests.support.command_lines import exit_status, parse
from tests.support.commands import ROOT, run
from tests.support.datasets import digests
from tests.support.slurm import Slurm

DOCKER = ROOT / "docker"
MANIFESTS = sorted((DOCKER / "kubernetes").glob("*.yaml"))
SETTINGS = {"CORPUS": "/data/my corpus", "STORE_SECRET": "only-for-this-test", "SERVER_TOKEN": "only-for-this-test"}


def tool(name, *arguments, **options):
    if not shutil.which(name):
        pytest.skip(f"needs {name} on the PATH")
    return subprocess.run([name, *arguments], capture_output=True, text=True, check=False, **options)


def compose_config(settings):
    arguments = ["--file", DOCKER / "compose.yaml", "--env-file", os.devnull, "--profile", "*", "config"]
    return tool("docker-compose", *arguments, "--format", "json", env={"PATH": os.environ["PATH"], **settings})


@pytest.fixture(scope="module")
def services():
    result = compose_config(SETTINGS)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


@pytest.fixture(scope="module")
def resources():
    found = [resource for path in MANIFESTS for resource in yaml.safe_load_all(path.read_text())]
    return {(resource["kind"], resource["metadata"]["name"]): resource for resource in found}


def container_of(resource):
    (container,) = resource["spec"]["template"]["spec"]["containers"]
    return container


def test_the_composed_server_serves_what_the_writer_packs(services):
    writer, server = (parse(services[name]["command"]) for name in ("writer", "server"))
    mounts = {volume["source"]: volume["target"] for volume in services["writer"]["volumes"]}
    assert list(writer["sources"]) == [mounts[SETTINGS["CORPUS"]]]
    assert server["run_file"] == writer["out"]
    assert [port["target"] for port in services["server"]["ports"]] == [server["port"]]
    assert str(server["token_file"]) == f"/run/secrets/{services['server']['secrets'][0]['source']}"


def test_compose_publishes_on_loopback_and_has_no_default_secret(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    refused = compose_config(SETTINGS | {"STORE_SECRET": ""})
    assert refused.returncode
    assert "STORE_SECRET" in refused.stderr


def test_the_kubernetes_files_pass_strict_validation(resources):
    assert run("kubernetes-validate", "--strict", *MANIFESTS).stdout.count(" passed for ") == len(resources)


def test_the_indexed_job_makes_every_part_that_its_commit_needs(resources, monkeypatch):
    job = resources["Job", "speech-pack"]
    pack = parse(container_of(job)["args"])
    count = job["spec"]["completions"]
    for index in range(count):
        monkeypatch.setenv("JOB_COMPLETION_INDEX", str(index))
        assert parse_part(pack["part"]) == (index, count)
    assert parse(container_of(resources["Job", "speech-commit"])["args"])["url"] == pack["out"]


def test_the_deployment_mounts_what_its_command_reads_and_probes_its_port(resources, tmp_path):
    container = container_of(resources["Deployment", "speech-server"])
    server = parse(container["args"])
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    ((name, text),) = resources["ConfigMap", "speech-run"]["data"].items()
    assert server["run_file"] == f"{mounts['run']}/{name}"
    assert str(server["token_file"]) == f"{mounts['token']}/token"

    (tmp_path / name).write_text(text)
    arguments = read_run_file(tmp_path / name)
    (source,) = arguments.pop("data")
    assert source.url == parse(container_of(resources["Job", "speech-pack"])["args"])["out"]
    assert arguments.pop("recipe").name == "codec_lm"
    assert Options(**arguments).max_frames

    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        asked = container[probe]["httpGet"]
        assert (asked["path"], ports[asked["port"]]) == ("/healthz", server["port"])


def test_the_shell_scripts_pass_shellcheck():
    result = tool(
        "shellcheck", ROOT / ".ci/run", ROOT / "benchmarks/gpu.sh", *DOCKER.rglob("*.sh"), *DOCKER.rglob("*.sbatch")
    )
    assert result.returncode == 0, result.stdout


def submit(slurm, *arguments):
    command = [DOCKER / "slurm/submit.sh", *arguments]
    return subprocess.run(command, env=os.environ | {"PATH": slurm.path}, capture_output=True, text=True, check=False)


def test_a_slurm_array_that_loses_a_task_is_finished_by_submitting_it_again(spoken, tmp_path, capsys):
    slurm, out = Slurm(tmp_path / "slurm"), tmp_path / "it's a $name; *"
    job = ["pack", str(spoken), "--codec", "none", "--shard-size", "600kB"]
    assert submit(slurm, "3", *job, "--out", out).stdout == "Submitted the array 1, of 3 parts, and its commit 2\n"
    assert slurm.drain(lost=[1]) == [0, 0, 1]
    assert "1/3" in capsys.readouterr().err

    submit(slurm, "3", *job, f"--out={out}")
    assert slurm.drain() == [0, 0, 0, 0]
    assert exit_status(["shardwriter", *job, "--jobs", "1", "--out", str(tmp_path / "whole")]) == 0
    assert digests(out) == digests(tmp_path / "whole")


def test_the_slurm_commit_waits_for_the_array(tmp_path):
    slurm = Slurm(tmp_path)
    submit(slurm, "4", "add", "s3://speech/libri", "--feature", "pitch")
    (array, _), (commit, command) = slurm.take_jobs()
    assert (array["--array"], commit["--dependency"]) == ("0-3", "afterany:1")
    assert command[1:] == ["commit", "s3://speech/libri"]


@pytest.mark.parametrize(
    "line",
    ["", "0 pack a --out b", "1+1 pack a --out b", "2 verify a", "2 pack a", "2 pack a --out", "2 add --codec x"],
)
def test_wrong_usage_submits_nothing_to_slurm(line, tmp_path):
    slurm = Slurm(tmp_path)
    result = submit(slurm, *line.split())
    assert (result.returncode, list(slurm.take_jobs())) == (2, [])
    assert "Usage: submit.sh" in result.stderr
