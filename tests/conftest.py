import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import shardwriter
from tests.support import forks
from tests.support import s3 as s3_support
from tests.support.commands import ROOT, run
from tests.support.speech import load_waves, save_seeded_audiocraft, save_seeded_encodec

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail any test that skips, unless it needs a GPU.")


def pytest_configure(config):
    s3_support.confine_to_loopback()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with forks.lasting_objects():
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"Skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def fork_server(pytestconfig):
    """Under xdist most of the suite is to come, so no loader may start a server that lacks the imports."""
    if hasattr(pytestconfig, "workerinput"):
        forks.start_server()


@pytest.fixture(scope="session")
def corpora():
    if not os.environ.get("SPEECH_CORPORA"):
        pytest.skip("set SPEECH_CORPORA to the folder of real corpora (see docs/development.md)")
    return Path(os.environ["SPEECH_CORPORA"]).resolve()


@pytest.fixture(scope="session")
def spoken(tmp_path_factory):
    """A `folder` corpus of 32 utterances in 4 espeak-ng voices."""
    folder = tmp_path_factory.mktemp("spoken")
    run("python", ROOT / "examples/speak_corpus.py", folder)
    return folder


@pytest.fixture(scope="session")
def speech(request):
    """Waves at 24 kHz: LibriSpeech's where it is at hand, and else synthetic ones."""
    if os.environ.get("SPEECH_CORPORA"):
        return load_waves(sorted((request.getfixturevalue("corpora") / "librispeech").rglob("*.flac"))[::4])
    return load_waves(sorted(request.getfixturevalue("spoken").rglob("*.wav")))


@pytest.fixture(scope="session")
def encodec_path(speech, tmp_path_factory):
    return save_seeded_encodec(speech[-6:], tmp_path_factory.mktemp("encodec") / "seeded.th")


@pytest.fixture(scope="session")
def audiocraft(speech, tmp_path_factory):
    return save_seeded_audiocraft(speech[-6:], tmp_path_factory.mktemp("audiocraft") / "checkpoint.th")


@pytest.fixture(scope="session")
def spoken_dataset(spoken, encodec_path, tmp_path_factory):
    out = tmp_path_factory.mktemp("spoken_dataset")
    shardwriter.pack(spoken, out, codec=encodec_path, shard_size="1MB", jobs=1, device="cpu")
    return out


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with s3_support.serve(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_server):
    return s3_support.new_bucket()


@pytest.fixture
def short_rounds(monkeypatch):
    """So that a small dataset has several rounds."""
    monkeypatch.setattr("stream.plan.planner.RANK_SAMPLES", (4, 12))
