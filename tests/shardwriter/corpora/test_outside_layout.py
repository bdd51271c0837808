"""A layout in one file outside the package is detected, read and packed like the others."""

import sys
from importlib import import_module
from unittest.mock import patch

import pytest

import shardwriter
from shardwriter.corpora.layouts import LAYOUTS
from tests.shardwriter.corpora.corpus import assert_packs, sound, write

TALK, SONG = sound(1, 4), sound(2, 2)
CUES = """Ann > talk.wav > 0.5 > 2 > Déjà vu > again
Ben > talk.wav > 2 > 3.5 > said.txt

Ben > talk.wav > soon
Ann > gone.wav > 0 > 1 > Nobody hears this
"""


@pytest.fixture
def corpus(tmp_path):
    with patch.dict(LAYOUTS):
        import_module("tests.outside.layout")
        day = {"day/one.cues": CUES.encode("utf-16"), "day/talk.wav": TALK, "day/said.txt": "From a file"}
        yield write(tmp_path, day | {"two.cues": "Cy > song.wav > 0 > 1.25 > La la", "song.wav": SONG})
    del sys.modules["tests.outside.layout"]


@pytest.mark.parametrize("layout", [None, "cues"])
def test_its_texts_and_sounds_are_packed(corpus, layout):
    expected = {
        "day/one.cues:1": ("Déjà vu > again", TALK, 0.5, 2),
        "day/one.cues:2": ("From a file", TALK, 2, 3.5),
        "two.cues:1": ("La la", SONG, 0, 1.25),
    }
    records = assert_packs(corpus, expected, {"day/one.cues:4": "malformed row", "day/one.cues:5": "missing"}, layout)
    assert [records[id]["speaker"] for id in expected] == ["Ann", "Ben", "Cy"]


def test_it_is_weighed_against_other_layouts_and_refuses_their_options(corpus):
    with pytest.raises(shardwriter.UsageError, match="read as cues, which has no use for --split"):
        shardwriter.read_corpus(corpus, split="train")
    with pytest.raises(shardwriter.UsageError, match=r"could be kaldi \(wav\.scp\) or cues \(two\.cues\)"):
        shardwriter.read_corpus(write(corpus, {"wav.scp": "a song.wav"}))
