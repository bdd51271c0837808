import copy
import re
from collections import Counter

import numpy as np
import pytest

from stream import UsageError
from stream.plan.random import Random, key_of, keys_for
from stream.recipes.delayed_codes.song_text import Crop, SongTextRules

DRAWS = 30_000
TAGS = ["aA-aA aA", "bB-bB bB", "cC-cC cC"]
TIMES = {"start_s": 0, "end_s": 30, "original_duration_s": 30}
SONG = {"text": "Xx\nXx", "metadata": {"tags": TAGS, **TIMES}}
PARTS = re.compile(
    r"(?:\{start\}(?P<first>\s*))?(?:\[(?P<tags>.*)\](?P<gap>\s+))?(?P<lyrics>[Xx]x\s[Xx]x)?(?P<last>\s*)(?P<end>\{end\})?"
)


def drawn(facts, count=1, crop=(0, 0), **rules):
    random = Random(keys_for(np.arange(count), key_of("test")))
    return [text.text for text in SongTextRules(**rules).texts([facts] * count, [Crop(*crop)] * count, random)]


def assert_shares(outcomes, expected):
    """Each within four standard errors."""
    counts = Counter(outcomes)
    assert counts.keys() == expected.keys()
    for outcome, share in expected.items():
        error = (share * (1 - share) / counts.total()) ** 0.5
        assert counts[outcome] / counts.total() == pytest.approx(share, abs=4 * error), outcome


def assert_chance(outcomes, probability):
    assert_shares(map(bool, outcomes), {True: probability, False: 1 - probability})


def test_each_probability_comes_out_as_stated_and_the_metadata_stays():
    stored = copy.deepcopy(SONG)
    texts = [PARTS.fullmatch(text) for text in drawn(stored, DRAWS)]
    assert stored == SONG
    thirds = dict.fromkeys((" ", "\n", "\n\n"), 1 / 3)

    assert_chance((text[0].startswith("{start}") for text in texts), 0.9)
    assert_chance((text["end"] for text in texts), 0.9)
    assert_shares((text["first"] for text in texts if text["end"] and text["lyrics"]), thirds)
    assert_shares((text["last"] for text in texts if text["end"] and text["lyrics"]), thirds)

    assert_chance((text["lyrics"] for text in texts), 0.9)
    lyrics = (text["lyrics"] for text in texts if text["lyrics"])
    assert_shares(lyrics, {"Xx\nXx": 0.81, "xx\nxx": 0.09, "Xx Xx": 0.09, "xx xx": 0.01})

    assert_chance((text["tags"] for text in texts), 0.75)
    assert_shares((text["gap"] for text in texts if text["tags"]), thirds)
    lists = [re.findall(r"(\w\w[- ]\w\w \w\w)(\W*)", text["tags"]) for text in texts if text["tags"]]
    assert_shares(map(len, lists), dict.fromkeys((1, 2, 3), 1 / 3))
    assert_shares((tags[0][1] for tags in lists if len(tags) > 1), dict.fromkeys((", ", " ", "; "), 1 / 3))
    orders = ("".join(tag[0] for tag, _ in tags).lower() for tags in lists if len(tags) == 3)
    assert_shares(orders, dict.fromkeys(("abc", "acb", "bac", "bca", "cab", "cba"), 1 / 6))
    tags = [tag for tags in lists for tag, _ in tags]
    assert_chance(("-" not in tag for tag in tags), 0.5)
    cases = ("".join("A" if letter.isupper() else "a" for letter in tag if letter.isalpha()) for tag in tags)
    assert_shares(cases, {"AAAAAA": 0.05, "Aaaaaa": 0.0475, "AaAaAa": 0.09, "aaaaaa": 0.08, "aAaAaA": 0.7325})

    dull = {"text": None, "metadata": {"cutoff_freq": 16_000}}
    assert_chance(("low rolloff" in text.lower() for text in drawn(dull, DRAWS // 3, tags_prob=1)), 0.9)


@pytest.mark.parametrize(
    ("metadata", "rules", "text"),
    [
        (
            {"tags": [" a \n b ", "", None, "{c}", 80], "cutoff_freq": 18_000, **TIMES},
            {},
            "[a b, c, 80, high rolloff]\n\nLa",
        ),
        ({"tags": "one tag", "cutoff_freq": "16000"}, {}, "[one tag, low rolloff]\n\nLa"),
        ({"tags": '["lo-fi", "caf\\u00e9", null]'}, {}, "[lo-fi, café]\n\nLa"),
        ({"tags": "['lo-fi', \"80's\"]"}, {}, "[lo-fi, 80's]\n\nLa"),
        ({"tags": "[live] take"}, {}, "[[live] take]\n\nLa"),
        ({"tags": ["{}"], "cutoff_freq": 17_000}, {}, "La"),
        ({"tags": ["x" * 200], "cutoff_freq": None}, {}, f"[{'x' * 128}]\n\nLa"),
        ({"text": "A  {b}\t\u00a0c \r\n d\n \n\ne"}, {}, "A b c\nd\n\ne"),
        ({"tags": ["a"], "tags_private": ["b"], "text_private": "Lo"}, {}, "[a]\n\nLa"),
        ({"tags": ["a"], "tags_private": ["b"], "text_private": "Lo"}, {"use_private": True}, "[b]\n\nLo"),
        ({"tags": ["a"]}, {"use_private": True}, "[a]\n\nLa"),
        ({"tags": ["a"]}, {"suppress_text": True}, ""),
    ],
)
def test_the_inference_form(metadata, rules, text):
    assert set(drawn({"text": "La", "metadata": metadata}, 20, inference=True, **rules)) == {text}


@pytest.mark.parametrize(
    ("metadata", "crop", "text"),
    [
        ({}, (0, 0), "la"),
        ({"start_s": 0.5, "vocal_start_s": 8.1}, (0, 0), "{start} la"),
        ({"start_s": 0.5, "vocal_start_s": 8}, (0, 0), "{start;vocals:start} la"),
        ({"start_s": 0.6, "vocal_start_s": 1}, (0, 0), "la"),
        ({"end_s": 29.5, "original_duration_s": 30, "vocal_end_s": 19.4}, (0, 0), "la {end}"),
        ({"end_s": 29.5, "original_duration_s": 30, "vocal_end_s": 19.5}, (0, 0), "la {end;vocals:end}"),
        ({"end_s": 29.4, "original_duration_s": 30, "vocal_end_s": 29}, (0, 0), "la"),
        (TIMES, (0, 1), "{start} la"),
        (TIMES, (1, 0), "la {end}"),
    ],
)
def test_control_tags(metadata, crop, text):
    assert drawn({"text": "la", "metadata": metadata}, 1, crop, control_prob=1, lyrics_prob=1, gaps=[" "]) == [text]


@pytest.mark.parametrize("cutoff", ["15,500", "15 kHz", [1]])
def test_a_number_that_cant_be_read_is_reported(cutoff):
    with pytest.warns(UserWarning, match="cutoff_freq of some samples is not a plain number"):
        assert drawn({"text": "la", "metadata": {"cutoff_freq": cutoff}}, inference=True) == ["la"]


def test_training_text_is_tidy_and_its_tags_are_cut():
    song = {"text": " \n{a} \n\n\n b\n", "metadata": {"tags": ["x" * 50] * 9, **TIMES}}
    texts = drawn(song, 300)
    assert max(len(tags) for text in texts for tags in re.findall(r"\[(.*)\]", text)) == 128
    assert {run for text in texts for run in re.findall(r"\s+", text)} == {" ", "\n", "\n\n"}
    assert {tag for text in texts for tag in re.findall(r"\{.*?\}", text)} == {"{start}", "{end}"}


@pytest.mark.parametrize("rules", [{"tags_prob": 1.5}, {"tag_upper_prob": 0.9}, {"gaps": " "}, {"inference": "no"}])
def test_bad_arguments_are_refused(rules):
    with pytest.raises(UsageError):
        SongTextRules(**rules)
