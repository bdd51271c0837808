"""Search, filters, sorting, histograms, speakers and the list of ids."""

import math
import random
from urllib.parse import urlencode

import pyarrow as pa
import pytest
from playwright.sync_api import expect

from stream.server.browse.folding import fold, found_parts, search_terms
from stream.server.browse.histogram import histogram
from tests.support.browser import after_an_outage, downloaded, go, opened, photograph
from tests.support.datasets import coded, pack_coded
from tests.support.servers import get, serving

TEXTS = ["Die Straße ist naß.", "I don\u2019t know the 🙂 old lighthouse.", "мой дом", "мои дома", "かぎ", "かき"]
LONG_SPEAKER = "0123456789abcdef" * 8
SPEAKERS = ["533", "1533", "5338", LONG_SPEAKER, *(f"voice {n:03}" for n in range(126))]
UTTERANCES = [
    coded(
        f"common_voice_é_{SPEAKERS[n % 130][:9]}_{38_000_000 + n}",
        1 + n % 7 / 5,
        SPEAKERS[n % 130],
        text=TEXTS[n] if n < len(TEXTS) else f"Number {n}",
        metadata={"signal to noise": n * 37 % 101, "accent": "none"} | ({"mos": n * 7 % 41 / 10 + 1} if n % 9 else {}),
    )
    for n in range(260)
]
MOS = {one.id: one.metadata["mos"] for one in UTTERANCES if "mos" in one.metadata}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return pack_coded(UTTERANCES, tmp_path_factory.mktemp("finding") / "voices", shard_size="500kB")


@pytest.fixture(scope="module")
def url(data):
    with serving(data) as server:
        yield server.url


def listed(page):
    return page.locator(".results a").evaluate_all("all => all.map(one => one.dataset.id)")


def ids(url, **query):
    return get(url, f"/api/datasets/0/ids.txt?{urlencode(query)}").body.decode().splitlines()


@pytest.mark.soak
def test_the_search_forgives_typing_and_keeps_letters_apart(browser, data):
    cases = {
        "strasse": (0, ["Straße"]),
        "don't": (1, ["don\u2019t"]),
        "мой": (2, ["мой"]),
        "lighthouse know": (1, ["know", "lighthouse"]),
        "かぎ": (4, ["かぎ"]),
        '"old lighthouse"': (1, ["old lighthouse"]),
    }
    with after_an_outage(browser, "#samples", data) as page:
        for words, (text, marks) in cases.items():
            page.get_by_role("searchbox").fill(words)
            expect(page.locator("mark")).to_have_text(marks)
            expect(page.locator(".results .text")).to_have_text([TEXTS[text]])
        page.get_by_role("searchbox").fill('"know lighthouse"')
        expect(page.get_by_role("status")).to_have_text("No sample matches.")


@pytest.mark.parametrize(
    ("words", "text", "marked"),
    [
        ("STRASSE", "die Straße", "Straße"),
        ("don\u00b4t", "Don\u02bct", "Don\u02bct"),
        ("cafe", "un cafe\u0301 noir", "cafe\u0301"),
        ("istanbul", "İSTANBUL", "İSTANBUL"),
        ("lodz", "Łódź", "Łódź"),
        ("οδος", "ΟΔΌΣ", "ΟΔΌΣ"),
        ("еще", "Ещё", "Ещё"),
        ("замок", "за\u0301мок", "за\u0301мок"),
        ("мой", "мои\u0306", "мои\u0306"),
        ("שלום", "שָׁלוֹם", "שָׁלוֹם"),
        ("カギ", "ｶｷﾞを", "ｶｷﾞ"),
        ("well-known", "a well\u2011known", "well\u2011known"),
        ('"a b"', "a \n\u00a0b", "a \n\u00a0b"),
        ("한", "\u1112\u1161\u11ab 글", "\u1112\u1161\u11ab"),
        ("мои", "мой", None),
        ("мой", "мои", None),
        ("їх", "іх", None),
        ("かき", "かぎ", None),
        ("はん", "ぱん", None),
        ("하", "한", None),
        ("कल", "कुल", None),
        ("ปา", "ป่า", None),
    ],
)
def test_folding(words, text, marked):
    terms = search_terms(words)
    assert all(term in fold(text) for term in terms) == bool(marked)
    assert [text[start:stop] for start, stop in found_parts(text, terms)] == ([marked] if marked else [])


@pytest.mark.soak
def test_a_speaker_is_matched_exactly_and_all_are_listed(browser, data):
    own = sorted(one.id for one in UTTERANCES if one.speaker == "533")
    with after_an_outage(browser, "#samples?q=533", data) as page:
        expect(page.locator(".results .speaker")).to_have_text(["533"] * 2)
        go(page, "#samples?q=533&field=id")
        expect(page.locator(".results a")).to_have_count(6)
        page.get_by_label("Where to search").select_option("speaker")
        expect(page.locator(".results .speaker")).to_have_text(["533"] * 2)
        page.get_by_role("link", name="Overview").click()
        page.get_by_role("link", name="All 130 speakers").click()
        page.get_by_label("Order").select_option("name")
        names = page.locator(".speakers bdi")
        expect(names).to_have_text(sorted(SPEAKERS)[:100])
        photograph(page, "speakers")
        page.get_by_role("button", name="Next").click()
        expect(names).to_have_text(sorted(SPEAKERS)[100:])
        page.get_by_role("searchbox").fill("533")
        expect(names).to_have_text(["1533", "533", "5338"])
        names.nth(1).click()
        expect(page.locator(".results a")).to_have_count(2)
        assert sorted(listed(page)) == own


def test_the_next_page_starts_at_its_top(browser, data):
    with after_an_outage(browser, "#samples", data) as page:
        button = page.get_by_role("button", name="Next")
        button.scroll_into_view_if_needed()
        assert page.evaluate("scrollY") > 1000
        button.click()
        expect(page.locator(".pages")).to_contain_text("51 to 100")
        expect(page.locator(".results a").first).to_be_in_viewport()
        page.locator(".results a").last.click()
        expect(page.locator(".sample .facts")).to_be_visible()
        expect(page.locator(".results a").last).to_be_in_viewport()


@pytest.mark.soak
@pytest.mark.parametrize("width", [1280, 360])
def test_no_id_is_cut(browser, data, width):
    is_whole = """all => all.every(id => {
        const [own, room] = [id, id.closest("a, .rank")].map(one => one.getBoundingClientRect());
        return id.scrollWidth <= Math.ceil(own.width) && own.right <= room.right && /_38\\d{6}$/.test(id.innerText);
    })"""
    with after_an_outage(browser, f"#samples?speaker={LONG_SPEAKER}", data, width=width, max_seconds=12) as page:
        for name, address in {"samples": page.url, "steps": "#steps"}.items():
            go(page, address)
            page.wait_for_selector(".results .id" if name == "samples" else ".item .id")
            assert page.locator(".id").evaluate_all(is_whole)
            photograph(page, f"long-ids-{name}-{width}")
        for name, selector in {"overview": ".histogram", "speakers": ".finder .speakers"}.items():
            go(page, f"#{name}")
            page.wait_for_selector(selector)
            photograph(page, f"long-ids-{name}-{width}")


@pytest.mark.soak
@pytest.mark.parametrize("width", [1280, 360])
def test_filter_sort_chart_and_download(browser, url, tmp_path, width):
    wanted = {id: mos for id, mos in MOS.items() if mos < 2 or mos >= 4}
    with opened(browser, url, "#samples", viewport={"width": width, "height": 860}) as page:
        where = page.get_by_label("Filter")
        where.press_sequentially("mos / 2")
        where.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("`mos / 2` is not a comparison")
        expect(page.get_by_role("button", name="Download")).to_have_count(0)
        where.fill("mos < 2 or mos >= 4")
        where.press("Enter")
        expect(page.get_by_role("status")).to_have_text(f"{len(wanted)} samples")
        page.get_by_label("Sort by").select_option("mos")
        page.get_by_label("Direction").select_option("true")
        expect(page.locator(".results b").first).to_have_text("mos 5")
        photograph(page, f"filtered-{width}")
        saved = downloaded(page, tmp_path / "ids.txt").read_bytes().decode("utf-8")
        assert saved.endswith("\n")
        assert len(wanted) > 50
        assert sorted(saved.splitlines()) == sorted(wanted)
        assert [MOS[id] for id in saved.splitlines()] == sorted(wanted.values(), reverse=True)
        assert listed(page) == saved.splitlines()[:50]

        page.get_by_role("link", name="4 <= mos < 4.2").click()
        in_bar = sorted(id for id, mos in MOS.items() if 4 <= mos < 4.2)
        expect(page.locator(".results a")).to_have_count(len(in_bar))
        assert sorted(listed(page)) == in_bar
        expect(where).to_have_value("(mos < 2 or mos >= 4) and 4 <= mos < 4.2")

        page.get_by_role("link", name="Overview").click()
        page.get_by_label("Field to chart").select_option("mos")
        page.get_by_role("link", name=f"{260 - len(MOS)} samples with none").click()
        expect(page.get_by_role("status")).to_have_text(f"{260 - len(MOS)} samples")


def test_each_bar_of_each_field_lists_what_it_counts(url):
    numeric = get(url, "/api/datasets/0/fields").json()["numeric"]
    assert numeric == ["duration", "frames", "phonemes", "mos", "metadata['signal to noise']"]
    for name in numeric:
        chart = get(url, f"/api/datasets/0/histogram?{urlencode({'of': name})}").json()
        assert [len(ids(url, where=bar["where"])) for bar in chart["bars"]] == [bar["count"] for bar in chart["bars"]]
        assert sum(bar["count"] for bar in chart["bars"]) + chart["missing"] == 260


@pytest.mark.parametrize("descending", [False, True])
def test_samples_with_no_value_are_sorted_last(url, descending):
    values = [MOS.get(id) for id in ids(url, sort="mos", descending=descending)]
    assert values == sorted(MOS.values(), reverse=descending) + [None] * (260 - len(MOS))


def spread_values():
    draw = random.Random(0)
    yield from ([0.0], [3, 3], [-2.5] * 3, [0.1 + 0.2, 0.3], [math.inf, -math.inf, 1.0, math.nan, None], [math.inf])
    yield from ([2**62 + n for n in range(90)], [-(2**63), 2**63 - 1], [-1.7e308, 1.7e308], [5e-324, 0.0])
    yield [*(draw.random() for _ in range(3000)), 1e9, -1e9]
    for power in range(-9, 12, 3):
        yield [round(draw.gauss(draw.choice([0, 50]), 3), 1) * 10.0**power for _ in range(200)]


@pytest.mark.parametrize("values", list(spread_values()))
def test_any_numbers_give_a_few_bars_whose_filters_hold_in_python(values):
    chart = histogram("x", pa.chunked_array([values]))
    known = [value for value in values if value is not None and not math.isnan(value)]
    assert 0 < len(chart["bars"]) <= 50
    assert sum(bar["count"] for bar in chart["bars"]) == len(known) == len(values) - chart["missing"]
    for bar in chart["bars"]:
        assert bar["count"] == eval(f"sum({bar['where']} for x in known)", {"known": known})
