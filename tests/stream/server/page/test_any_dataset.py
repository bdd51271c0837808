"""`shardstream serve DATASET`, for datasets that the default recipe can't make batches of."""

import threading
from contextlib import contextmanager
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import shardwriter
from stream import cli
from stream.server.serving import Server
from tests.support.browser import durations, go, opened, photograph
from tests.support.datasets import coded, grown_utterances, pack_coded, write_grown_dataset
from tests.support.servers import get, remote, wait_until


@contextmanager
def served_by_the_command(monkeypatch, *arguments, **options):
    """In a thread, so the command's handling of signals and logs is left out."""
    servers = []
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("stream.server.serving.serve_until_stopped", lambda *given: servers.append(Server(*given)))
    cli.serve(*map(str, arguments), port=0, workers=0, device="cpu", **options)
    (server,) = servers
    thread = threading.Thread(target=server.serve_forever, daemon=True)
    thread.start()
    try:
        wait_until(lambda: server.started)
        yield server.url
    finally:
        server.should_exit = True
        thread.join(30)


def only_audio(out):
    utterances = [shardwriter.Utterance(one.id, audio=one.audio) for one in grown_utterances()]
    shardwriter.pack(utterances, out, codec=None, jobs=1)


def only_codes(out):
    pack_coded([replace(coded(f"u{n}", 2), phonemes=None) for n in range(6)], out)


def too_long(out):
    pack_coded([coded(f"u{n}", 40) for n in range(6)], out)


@pytest.mark.soak
@pytest.mark.parametrize(
    ("write", "sounds", "reason"),
    [
        (only_audio, 2, None),
        (only_codes, 0, "has no audio"),
        (too_long, 0, "too long"),
        (write_grown_dataset, 2, "several splits"),
    ],
)
def test_every_view_opens(browser, tmp_path, monkeypatch, write, sounds, reason):
    write(data := tmp_path / "data")
    with served_by_the_command(monkeypatch, data) as url, opened(browser, url) as page:
        expect(page.locator(".totals")).to_contain_text("6samples")
        page.wait_for_selector(".histogram")
        photograph(page, f"{write.__name__}-overview")
        go(page, "#samples?sort=duration")
        page.locator(".results a").last.click()
        expect(page.locator(".sample .facts")).to_contain_text("length")
        durations(page, sounds)
        photograph(page, f"{write.__name__}-sample")
        page.get_by_role("searchbox").fill("absent")
        expect(page.locator(".status")).to_have_text("No sample matches.")
        go(page, "#speakers")
        expect(page.get_by_role("status")).to_contain_text("speakers")
        go(page, "#steps")
        expect(page.locator("main")).to_contain_text(reason or "Step 0 of")


def test_a_trainer_gets_the_reason_and_no_batch(tmp_path, monkeypatch):
    only_codes(tmp_path / "data")
    with served_by_the_command(monkeypatch, tmp_path / "data") as url:
        with pytest.raises(shardwriter.UsageError, match=r"makes no batches.*has no audio"):
            remote(url)
        paths = ["/batches/1/0/0.tar", "/epochs/1/0", "/api/steps/1/0/0", "/data/dataset.json"]
        assert [get(url, path).status for path in paths] == [400, 400, 400, 200]


def test_a_run_that_was_asked_for_is_still_refused(tmp_path, monkeypatch):
    only_codes(tmp_path / "data")
    (tmp_path / "run.toml").write_text('data = "data"')
    for name, options in [("run.toml", {}), ("data", {"split": "train"})]:
        with (
            pytest.raises(shardwriter.UsageError, match="has no audio"),
            served_by_the_command(monkeypatch, tmp_path / name, **options),
        ):
            pass
