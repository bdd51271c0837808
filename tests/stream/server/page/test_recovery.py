"""A server that stops, hangs, or comes back with another run."""

import signal
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import shardwriter
from stream import CodecLM
from tests.support.browser import Restartable, after_an_outage, durations, opened, photograph
from tests.support.datasets import coded, pack_coded
from tests.support.servers import commands, get
from tests.support.speech import audio_bytes, tone


def fact(page, name):
    return page.locator(f"dt:has(:text-is('{name}')) + dd")


def test_the_same_click_asks_again(browser, small):
    with Restartable().start(small) as server, opened(browser, server.url, "#samples") as page:
        page.route("**/healthz", lambda route: route.abort())  # So that nothing but a click mends the page.
        chosen = page.locator(".results a").nth(3)
        id = chosen.get_attribute("data-id")
        server.stop()
        chosen.click()
        expect(page.get_by_role("alert")).to_contain_text("The server doesn't answer.")
        photograph(page, "lost")
        server.start(small)
        chosen.click()
        expect(page.locator(".sample .facts")).to_be_visible()
        expect(page.locator(".sample h2")).to_have_text(id)

        server.stop()
        page.get_by_role("link", name="Steps").click()
        expect(page.get_by_role("alert")).to_be_visible()
        server.start(small)
        page.get_by_role("button", name="Try again").click()
        expect(page.get_by_role("status")).to_contain_text("Step 0 of")


@pytest.mark.soak
def test_every_view_and_sound_recovers_by_itself(browser, tmp_path):
    shardwriter.pack([shardwriter.Utterance("a", audio_bytes(tone(2, 200)), speaker="s")], tmp_path, codec=None, jobs=1)
    with Restartable().start(tmp_path) as server, opened(browser, server.url, "#samples") as page:
        page.locator(".results a").first.click()
        seconds = durations(page, 2)[0]
        acts = [
            (lambda: page.get_by_label("Speed").fill("2"), f".time:has-text('/ {seconds / 2:.1f} s')"),
            *(
                (page.get_by_role("link", name=view, exact=True).click, selector)
                for view, selector in [("Overview", ".histogram"), ("Speakers", ".speakers"), ("Steps", ".item")]
            ),
        ]
        for act, selector in acts:
            server.stop()
            act()
            expect(page.get_by_role("alert").first).to_contain_text("The server doesn't answer.")
            server.start(tmp_path)
            expect(page.locator(selector).first).to_be_visible()
            expect(page.get_by_role("alert")).to_have_count(0)


def test_after_a_restart_nothing_of_the_old_run_is_shown(browser, small, tmp_path):
    other = pack_coded([coded(f"u{n}", 2, "s", text=f"Other {n}") for n in range(9, 0, -1)], tmp_path / "other")
    with Restartable().start(small, seed=1, max_frames=3000) as server, opened(browser, server.url) as page:
        expect(fact(page, "max_frames")).to_have_text("3,000")
        page.get_by_role("link", name="Samples", exact=True).click()
        chosen = page.locator(".results [data-id=u2]")
        chosen.wait_for()
        server.stop()
        server.start(other, seed=2, max_frames=700)
        chosen.click()
        expect(page.locator(".transcript")).to_have_text("Other 2")
        expect(page.get_by_role("status")).to_have_text("9 samples")
        expect(page.locator("#dataset")).to_have_text("other")
        page.get_by_role("link", name="Overview").click()
        for name, value in {"max_frames": "700", "seed": "2", "an epoch": "9 samples"}.items():
            expect(fact(page, name)).to_have_text(value)


@pytest.mark.soak
def test_a_server_that_hangs_is_waited_for_in_sight_and_its_successor_is_found(browser, small):
    with commands([small, "--workers", 0]) as [(process, url)], opened(browser, url, "#samples") as page:
        banner = page.locator(".waiting")
        expect(page.locator(".results a")).to_have_count(50)
        expect(banner).to_be_hidden()
        process.send_signal(signal.SIGSTOP)
        page.get_by_role("button", name="Next").click()
        expect(banner).to_contain_text("Waiting for the server, 2 s")
        expect(page.locator(".results")).to_have_css("opacity", "0.45")
        photograph(page, "waiting")
        with page.expect_request("**/samples?offset=50*"):
            banner.get_by_role("button").click()
        process.send_signal(signal.SIGCONT)
        expect(page.locator(".pages")).to_contain_text("51 to 100")
        expect(banner).to_be_hidden()

        process.kill()
        process.wait()
        page.get_by_role("button", name="Next").click()
        expect(page.get_by_role("alert")).to_contain_text("The server doesn't answer.")
        with commands([small, "--workers", 0, "--port", urlsplit(url).port]):
            expect(page.locator(".pages")).to_contain_text("101 to 120")


@pytest.mark.filterwarnings("ignore:.*longer than the")
def test_an_epoch_does_not_count_what_is_over_budget(browser, tmp_path):
    data = pack_coded([coded(f"u{n}", 2 if n < 7 else 20, "s") for n in range(10)], tmp_path / "mixed")
    with after_an_outage(browser, "#speakers", data, CodecLM(), max_seconds=10) as page:
        page.get_by_role("link", name="Overview").click()
        expect(fact(page, "an epoch")).to_have_text("7 samples")
        expect(fact(page, "left out")).to_have_text("over budget 3")
    with Restartable().start(data, CodecLM(), max_seconds=10, epoch_samples=25) as server:
        assert get(server.url, "/api/run").json()["epoch_varies"]
