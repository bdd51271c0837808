"""Each view of the page, on spoken samples."""

import io
import shutil
import threading

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

import shardwriter
from stream import CodecLM
from stream.server.browse.transcripts import Transcripts
from tests.stream.cases import all_cases
from tests.support.batches import ranks
from tests.support.browser import durations, opened, photograph
from tests.support.datasets import coded, listing, pack_coded
from tests.support.servers import get, serving, wait_until

TOKEN = "only-for-this-test"
RECIPE = CodecLM(prompt_prob=0.5, stretch_prob=0.4)
ARABIC = "ذَهَبَ الوَلَدُ إِلَى المَدْرَسَةِ صَبَاحًا."
MARKUP = '<img src=x onerror="document.title=1"> & <b>bold</b> </p><script>document.title=1</script>'


@pytest.fixture(scope="module")
def data(spoken, spoken_dataset, tmp_path_factory):
    """The spoken dataset, with right-to-left text, markup and a reject."""
    out = shutil.copytree(spoken_dataset, tmp_path_factory.mktemp("page") / "voices")
    more = [
        shardwriter.Utterance("ar/1", audio=spoken / "ada/3.wav", text=ARABIC, speaker="ليلى", phonemes=["ð", "a"]),
        shardwriter.Utterance("<i>id</i>", audio=spoken / "ben/3.wav", text=MARKUP, speaker="<u>eve</u>"),
        shardwriter.Utterance("<s>broken</s>", audio=b"not audio", text="Lost."),
    ]
    shardwriter.pack(more, out, append=True, jobs=1, device="cpu", max_rejected=0.5)
    return out


@pytest.fixture(scope="module")
def url(data):
    with serving(data, RECIPE, max_frames=2000) as server:
        yield server.url


def test_the_overview_has_the_totals_and_leads_to_samples(browser, url, data):
    seconds = {id: row["num_samples"] / row["sample_rate"] for id, row in listing(data).items()}
    with opened(browser, url) as page:
        totals = page.locator(".totals .card")
        expect(totals).to_contain_text([f"{round(sum(seconds.values()) / 60, 1):g}minutes", "34samples", "6speakers"])
        page.wait_for_selector(".histogram")
        bars = page.locator(".histogram a").evaluate_all("all => all.map(bar => bar.ariaLabel)")
        assert sum(int(label.split(": ")[1].split()[0]) for label in bars) == 34
        page.locator("summary").click()
        expect(page.locator(".rejects")).to_contain_text("<s>broken</s>")
        page.get_by_role("link", name=(label := max(bars, key=lambda label: int(label.split()[-2])))).click()
        low, _, _, _, high, count, _ = label.replace(":", "").split()
        expect(page.locator(".results a")).to_have_count(int(count))
        assert int(count) == sum(float(low) <= length < float(high) for length in seconds.values())
        page.go_back()
        page.locator(".speakers a", has_text="cleo").click()
        expect(page.locator(".results .about")).to_contain_text(["cleo"] * 8)


def test_search_by_text_speaker_and_id(browser, url, data):
    with opened(browser, url, "#samples") as page:
        results, box = page.locator(".results a"), page.get_by_role("searchbox")
        expect(results).to_have_count(34)
        box.fill("LIGHTHOUSE")
        expect(results).to_have_count(sum("lighthouse" in row["text"] for row in listing(data).values()))
        expect(page.locator("mark").first).to_have_text("lighthouse")
        in_text = sum("ed" in row["text"] for row in listing(data).values())
        for words, count in [("dev", 8), ("ben/7", 1), ("(.*", 0)]:
            box.fill(words)
            expect(results).to_have_count(count)
        box.fill("الى المدرسة")
        expect(page.locator("mark")).to_have_text(["إِلَى", "المَدْرَسَةِ"])
        box.fill("ed")
        expect(results).to_have_count(in_text)
        page.get_by_label("Where to search").select_option("speaker")
        expect(page.get_by_role("status")).to_have_text("No sample matches.")
        page.reload()
        expect(box).to_have_value("ed")


def test_a_sample_shows_and_plays_behind_a_token(browser, data):
    sample = listing(data)["cleo/2"]
    seconds = sample["num_samples"] / sample["sample_rate"]
    with serving(data, token=TOKEN) as server, opened(browser, server.url, "#samples?q=cleo/2") as page:
        page.locator("#token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That token is wrong.")
        photograph(page, "token")
        page.locator("#token").fill(TOKEN)
        page.keyboard.press("Enter")
        page.locator(".results a").click()
        expect(page.locator(".transcript")).to_have_text(sample["text"])
        expect(page.locator(".phonemes bdi")).to_have_text(sample["phonemes"])
        assert durations(page) == pytest.approx([seconds, seconds / 1.1, seconds], abs=0.02)
        shades = "canvas => new Set(canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data).size"
        assert all(canvas.evaluate(shades) > 50 for canvas in page.locator("canvas").all())
        for title, audio in zip(["Original", "Stretched", "Decoded codes"], page.locator("audio").all(), strict=True):
            page.get_by_label(f"Play: {title}").click()
            wait_until(lambda audio=audio: audio.evaluate("audio => audio.currentTime") > 0.05)
        page.get_by_label("Speed").fill("2")
        expect(page.locator(".time").nth(1)).to_contain_text(f"/ {seconds / 2:.1f} s")
        assert TOKEN not in page.url
        assert not page.context.cookies()


def test_a_tone_is_drawn_at_its_frequency(browser, url):
    brightest = """async () => {
        const { drawSpectrogram } = await import("./static/spectrogram.js");
        const samples = Int16Array.from({ length: 16000 }, (_, n) => 1000 * Math.sin(2 * Math.PI * 3000 * n / 16000));
        const canvas = document.createElement("canvas");
        const marks = Object.fromEntries(drawSpectrogram(canvas, { rate: 16000, samples }));
        const { data } = canvas.getContext("2d").getImageData(400, 0, 1, canvas.height);
        const greens = [...data].filter((_, n) => n % 4 === 1);
        return [1 - greens.indexOf(Math.max(...greens)) / canvas.height, marks["3 kHz"]];
    }"""
    with opened(browser, url) as page:
        drawn, marked = page.evaluate(brightest)
    assert drawn == pytest.approx(marked, abs=0.015)


@pytest.mark.soak
def test_right_to_left_text_runs_so_and_markup_stays_text(browser, url):
    with opened(browser, url, "#samples?q=ar/1") as page:
        page.locator(".results a").click()
        expect(page.locator(".transcript")).to_have_text(ARABIC)
        for selector in (".transcript", ".results .text"):
            expect(page.locator(selector)).to_have_css("direction", "rtl")
        durations(page)
        photograph(page, "right-to-left")
        page.get_by_role("searchbox").fill("<b>")
        expect(page.locator(".results .text")).to_have_text(MARKUP)
        page.keyboard.press("ArrowDown")
        expect(page.locator(".transcript")).to_have_text(MARKUP)
        expect(page.locator(".sample h2")).to_have_text("<i>id</i>")
        expect(page.locator(".sample .facts a")).to_have_text("<u>eve</u>")
        assert not page.locator("main :is(img, script, u, s)").count()
        assert page.title() == "voices · shardstream"


def test_a_step_shows_what_each_rank_gets(browser, data):
    plain = CodecLM(prompt_prob=0.5)
    with serving(data, plain, max_frames=1200) as server, opened(browser, server.url, "#steps") as page:
        for label, value in (("Ranks", "3"), ("Epoch", "2"), ("Step", "1")):
            page.get_by_label(label, exact=True).fill(value)
            page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text("Step 1 of")
        for rank, local in enumerate(ranks(data, plain, 3, max_frames=1200)):
            local.set_epoch(2)
            batch, card = list(local)[1], page.locator(".rank").nth(rank)
            expect(card.locator(".id")).to_have_text(batch["ids"])
            expect(card.locator(".prompt")).to_have_count(sum(id is not None for id in batch["prompt_ids"]))
            expect(card).to_contain_text(f"{len(batch['y'])} × {batch['y'].shape[2]} frames")
        card.locator(".target").first.click()
        expect(page.locator(".sample h2")).to_have_text(batch["ids"][0])
        durations(page, 2)
        page.get_by_label("Step", exact=True).fill("99")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("steps, which count from 0")


def test_a_step_of_pairs_has_both_of_each(request):
    (case,) = (case for case in all_cases() if case.rows_per_sample == 2)
    batch = next(iter(case.loader(request.getfixturevalue)))
    with serving(**case.arguments(request.getfixturevalue)) as server:
        (shown,) = get(server.url, "/api/steps/1/0/0").json()["ranks"]
    assert [item["id"] for item in shown["items"]] == batch["ids"]
    assert [item["dataset"] for item in shown["items"]] == batch["source"].tolist()
    assert (shown["size"], shown["longest"]) == (len(batch["x"]), batch["x"].shape[-1])


@pytest.mark.soak
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 1280), ("light", 380)])
def test_every_view_fits_the_window(browser, url, scheme, width):
    views = {"overview": ".histogram", "samples": ".results a", "speakers": ".finder .speakers", "steps": ".item"}
    with opened(browser, url, color_scheme=scheme, viewport={"width": width, "height": 860}) as page:
        for view, selector in views.items():
            page.get_by_role("link", name=view.title(), exact=True).click()
            page.wait_for_selector(selector)
            photograph(page, f"{view}-{scheme}-{width}")
        page.locator(".item .stretched").first.click()
        durations(page, 3)
        assert page.locator(".phonemes").bounding_box()["height"] > 15
        photograph(page, f"sample-{scheme}-{width}")


@pytest.fixture
def worded(tmp_path):
    utterances = [coded(f"w{n}", 2, "s", text=f"Café number {n}") for n in range(120)]
    return pack_coded(utterances, tmp_path / "worded", shard_size="100kB")


def test_the_page_says_so_while_the_text_is_being_indexed(browser, worded, small, tmp_path, monkeypatch):
    go_on, read = threading.Event(), Transcripts._read
    monkeypatch.setattr(
        Transcripts, "_read", lambda self, shard: (self.indexed and go_on.wait(60), read(self, shard))[1]
    )
    with serving([small, worded], cache_dir=tmp_path) as server, opened(browser, server.url, "#samples") as page:
        page.get_by_label("Dataset").select_option("1")
        expect(page.locator(".results a").first).to_contain_text("Café")
        page.get_by_role("searchbox").fill("cafe")
        expect(page.get_by_role("status")).to_contain_text("The rest is being indexed.")
        photograph(page, "indexing")
        go_on.set()
        expect(page.get_by_role("status")).to_have_text("120 samples")
        for shown in ("51 to 100", "101 to 120"):
            page.get_by_role("button", name="Next").click()
            expect(page.locator(".pages")).to_contain_text(shown)


def test_the_index_is_kept_and_a_damaged_part_is_made_again(worded, tmp_path, monkeypatch):
    reads, read = [], Transcripts._read
    monkeypatch.setattr(Transcripts, "_read", lambda self, shard: reads.append(shard) or read(self, shard))

    def shards_read():
        reads.clear()
        with serving(worded, cache_dir=tmp_path) as server:
            search = "/api/datasets/0/samples?q=NUMBER+11&field=text"
            wait_until(lambda: get(server.url, search).json()["indexed"] == 1)
            assert get(server.url, search).json()["total"] == 11
        return len(reads)

    assert shards_read() > 1
    assert shards_read() == 0
    part = next((tmp_path / "search").rglob("*.arrow"))
    part.write_bytes(part.read_bytes()[:100])
    assert shards_read() == 1


def test_the_original_is_the_stored_audio(url, spoken):
    (found,) = get(url, "/api/datasets/0/samples?q=dev/5&field=id").json()["samples"]
    served, rate = soundfile.read(io.BytesIO(get(url, f"/api/datasets/0/samples/{found['row']}/original.wav").body))
    source, source_rate = soundfile.read(spoken / "dev/5.wav")
    assert rate == source_rate
    np.testing.assert_allclose(served, source, atol=1 / 16_000)
