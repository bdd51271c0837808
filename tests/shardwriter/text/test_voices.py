"""Which voice a language gets, and that each accepted voice tells words apart on both versions of espeak-ng."""

import ctypes.util
import json
import os
import re
import subprocess
import sys

import espeakng_loader
import pytest

import shardwriter
from shardwriter import Utterance, phonemize
from shardwriter.format.manifest import Column
from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer
from shardwriter.text.espeak import espeak_version
from shardwriter.text.inventory import SYMBOLS
from shardwriter.text.voices import ACCEPTED, find_voice
from tests.support.commands import ROOT
from tests.support.datasets import listing
from tests.support.minimal_pairs import PAIRS
from tests.support.speech import audio_bytes, tone


@pytest.fixture(scope="module", params=["system", "wheel"])
def report(request):
    """From a process of its own, since a process has one library."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PHONEMIZER_")}
    if request.param == "wheel":
        environment["PHONEMIZER_ESPEAK_LIBRARY"] = espeakng_loader.get_library_path()
        environment["PHONEMIZER_ESPEAK_DATA_PATH"] = espeakng_loader.get_data_path()
    elif not ctypes.util.find_library("espeak-ng"):
        pytest.skip("needs the system's espeak-ng library")
    command = [sys.executable, "-m", "tests.support.minimal_pairs"]
    return json.loads(subprocess.run(command, env=environment, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)


def test_every_accepted_language_has_pairs():
    assert set(PAIRS) == ACCEPTED
    assert all(len(pairs.split()) >= 2 for pairs in PAIRS.values())


@pytest.mark.soak
def test_every_accepted_voice_tells_its_pairs_apart(report):
    assert {"en-us", "de", "cmn", "yue", "vi", "ko", "ru"} < set(report["accepted"])
    lost = []
    for voice, said in report["accepted"].items():
        for pair in PAIRS[voice.split("-")[0]].split():
            readings = [tuple(said[word]) for word in pair.split("/")]
            # Two words also differ if one of them is spelt out, which takes several words or many phones.
            is_spelt = any("_" in said[word] or len(said[word]) > 2 * len(word) + 3 for word in pair.split("/"))
            if is_spelt or not all(readings) or len(set(readings)) < len(readings):
                lost.append((voice, pair, readings))
    assert not lost
    assert {symbol for said in report["accepted"].values() for word in said.values() for symbol in word} < set(SYMBOLS)


def test_tones_are_those_of_a_dictionary_on_both_versions(report):
    def readings(voice, words):
        return [" ".join(report["accepted"][voice][word]) for word in words]

    assert readings("cmn", "妈麻马骂吗") == ["m a 1", "m a 2", "m a 3", "m a 4", "m a 5"]
    assert readings("yue", "詩史試時市事") == ["s i 1", "s i 2", "s i 3", "s i 4", "s i 5", "s i 6"]
    assert readings("vi", "ma mà má mả mã mạ".split()) == ["m aː", "m aː 2", "m aː 3", "m aː 4", "m aː 5", "m aː 6"]


def test_a_refused_voice_does_lose_a_pair_and_gives_no_phonemes(report):
    for voice, found in report["refused"].items():
        assert len({re.sub("[ˈˌ |]", "", said) for said in found["espeak"]}) == 1, voice
        assert found["ours"] == [[], []]
    assert ("uk" in report["accepted"]) == (report["version"] >= [1, 52])


def test_a_refused_language_is_packed_without_phonemes_and_counted(tmp_path):
    utterances = [Utterance(word, audio_bytes(tone(1 + n)), word) for n, word in enumerate(["ใกล้", "ไกล"])]
    summary = shardwriter.pack(utterances, tmp_path, codec=None, language="th", jobs=1)
    assert summary.without_phonemes == {"no reliable voice": 2}
    assert {id: row["phonemes"] for id, row in listing(tmp_path).items()} == {"ใกล้": None, "ไกล": None}


@pytest.mark.parametrize(
    ("voice", "languages"),
    [
        ("yue", "zh-yue zh-HK zh_MO zh-Hant-HK yue_hant_hk Cantonese zh-yue-HK"),
        ("cmn", "zh zh-CN zh-TW zh-Hant-TW cmn_Hans cmn_hans_cn zho chi zh-cmn-Hans cmn-HK Mandarin"),
        ("es-419", "es-MX es_AR es_419 es-US spa-CO"),
        ("es", "es es-ES spa Spanish"),
        ("pt-br", "pt-BR pt_br por-BR"),
        ("pt", "pt-PT por"),
        ("en-gb", "en-AU en-NZ en-IN en-IE en_ZA en-UK en_GB.UTF-8"),
        ("en-us", "en en-CA eng en_US.UTF-8 en-PH English"),
        ("fr-fr", "fr fr-CA fra fre"),
        ("fr-be", "fr_BE"),
        ("de", "deu ger de-AT de_CH deu_Latn"),
        ("nb", "no nb_no nob"),
        ("fa", "pes fa_ir"),
        ("ar", "arb ar_eg"),
        ("ar-msa", "ar-MSA"),
        (None, "elvish zh-min-nan zh-wuu tl x-"),
    ],
)
def test_a_language_gets_its_nearest_voice(voice, languages):
    assert {language: find_voice(language) for language in languages.split()} == dict.fromkeys(languages.split(), voice)


def test_a_regions_voice_has_its_sounds():
    assert ["".join(phonemize(["caza"], language)[0]) for language in ("es-ES", "es-MX")] == ["kˈaθa", "kˈasa"]
    assert ["".join(phonemize(["car"], language)[0]) for language in ("en-CA", "en-AU")] == ["kɑːɹ", "kɑː"]


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("nei5 hou2", "yue"),
        ("ng'ombe", "sw"),
        ("27 वटा", "ne"),
        ("27 ҫын", "cv"),
        ("你好 привет", "zh"),
        ("ni hao", "zh"),
    ],
)
def test_what_a_voice_would_misread_or_skip_gives_no_phonemes(text, language):
    assert Phonemizer.choose("espeak").symbols("a", text, language) == (None, "unreadable text")


def test_a_column_is_continued_only_in_its_own_convention():
    def continued(phonemizer, recorded):
        column = Column(kind="phonemes", samples=1, phonemizer=recorded)
        languages = "en-us en en-GB German hi ar-msa en-AU es es-MX zh zh-yue vi ko ru th".split()
        return [language for language in languages if phonemizer.continues(column, language)]

    ours = Phonemizer.choose("espeak")
    assert ours.name == f"{espeak_version()}, rules 2"
    assert len(continued(ours, ours.name)) == 15
    assert continued(ours, espeak_version()) == ["en-us", "en", "en-GB", "German", "hi", "ar-msa"]
    for other in ("espeak-ng 1.50", "espeak-ng 1.50, rules 2"):
        assert continued(ours, other) == ["ar-msa"]
    assert continued(ours, None) == continued(ours, "mine") == continued(Phonemizer.choose(len), ours.name) == []
    assert len(continued(Phonemizer.choose(len), "len")) == 15
