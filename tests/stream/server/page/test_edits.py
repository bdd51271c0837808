"""The page beside `update`, `remove` and `purge`."""

import json
import threading

import pytest
from playwright.sync_api import expect

import shardwriter
from stream.server.browse.transcripts import Transcripts
from tests.support.browser import downloaded, go, opened, photograph
from tests.support.datasets import coded, listing, pack_coded
from tests.support.servers import get, serving, wait_until

IDS = [f"{name} {n}" for name in ("Ünal", "ليلى", '"a,b"', " #") for n in range(20)]


@pytest.fixture
def data(tmp_path):
    words = ["secret", "plain", "plain", "plain"]
    utterances = [coded(id, 1, f"s{n // 20}", text=f"A {words[n // 20]} word") for n, id in enumerate(IDS)]
    return pack_coded(utterances, tmp_path / "data", shard_size="100kB")


def update(data, rows):
    (table := data.parent / "table.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    shardwriter.update(data, table)


def cached(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def search(url, words):
    path = f"/api/datasets/0/samples?q={words}"
    wait_until(lambda: get(url, path).json()["indexed"] == 1)
    return get(url, path).json()["total"]


@pytest.mark.soak
def test_scores_are_attached_and_the_worst_removed_while_the_page_is_open(browser, data, tmp_path):
    scores = {id: n * 37 % 80 / 16 for n, id in enumerate(IDS)}
    worst = {id for id, score in scores.items() if score < 3.5}
    with serving(data) as server, opened(browser, server.url, "#samples") as page:
        expect(page.locator(".status")).to_have_text("80 samples")
        update(data, [{"id": id, "mos": score} for id, score in scores.items()])
        page.wait_for_timeout(1000)  # The manifest isn't read again for requests that come in a burst.
        go(page, "#samples?where=mos<3.5&sort=mos&descending=true")
        expect(page.locator(".status")).to_have_text(f"{len(worst)} samples")
        expect(page.locator(".histogram")).to_be_visible()
        page.locator(".results a").first.click()
        expect(page.locator(".sample .facts")).to_contain_text("mos3.4375")

        shardwriter.remove(data, ids_file=downloaded(page, tmp_path / "ids.txt"))
        assert listing(data).keys() == scores.keys() - worst
        page.wait_for_timeout(1000)
        page.get_by_label("Direction").select_option("false")
        expect(page.locator(".status")).to_have_text("No sample matches.")
        expect(page.locator(".sample")).to_contain_text("It may have been removed.")
        page.get_by_role("link", name="Overview").click()
        expect(page.locator(".totals")).to_contain_text(f"{80 - len(worst)}samples")
        expect(page.locator(".stale")).to_contain_text("data changed after the server started")
        photograph(page, "edited")


def test_the_search_follows_edits_and_its_files_keep_nothing_of_a_removed_speaker(data, tmp_path):
    cache = tmp_path / "cache"
    with serving(data, cache_dir=cache) as server:
        assert search(server.url, "secret") == 20
        update(data, [{"id": IDS[30], "text": "A corrected word"}])
        wait_until(lambda: search(server.url, "corrected") == 1)
        assert search(server.url, "plain") == 59
        assert b"secret" in cached(cache)
        shardwriter.remove(data, speakers="s0")
        shardwriter.purge(data)
        wait_until(lambda: search(server.url, "secret") == 0)
        assert b"secret" not in cached(cache)
        assert [one["name"] for one in get(server.url, "/api/datasets/0/speakers").json()["speakers"]] == [
            "s1",
            "s2",
            "s3",
        ]
    assert b"corrected" in cached(cache)
    (cache / "search" / "of-an-earlier-release.arrow").write_bytes(b"corrected")
    shardwriter.remove(data, ids=IDS[30])
    with serving(data, cache_dir=cache):
        assert b"corrected" not in cached(cache)


def test_no_list_of_ids_is_given_that_is_partial_or_would_be_misread(tmp_path, monkeypatch):
    data = pack_coded([coded(id, 1, text="Word") for id in ("a", "b", "a\nb")], tmp_path / "data")
    go_on, read = threading.Event(), Transcripts._read
    monkeypatch.setattr(Transcripts, "_read", lambda self, rows: go_on.wait(60) and read(self, rows))
    with serving(data, cache_dir=tmp_path) as server:
        path = "/api/datasets/0/ids.txt?q=word"
        assert "some ids would be missing" in get(server.url, path).json()["detail"]
        go_on.set()
        assert search(server.url, "word") == 3
        assert "holds a line break" in get(server.url, path).json()["detail"]
        assert sorted(get(server.url, path + "&where=id+in+['a','b']").body.splitlines()) == [b"a", b"b"]


def test_a_cache_folder_that_cannot_be_made_stops_only_the_search(data):
    with serving(data, cache_dir=data / "dataset.json" / "cache") as server:
        assert get(server.url, "/batches/1/0/0.tar").status == 200
        wait_until(lambda: "cache_dir" in (get(server.url, "/api/datasets/0/samples?q=a").json()["index_error"] or ""))
