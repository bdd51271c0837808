"""Each model's symbols, against the programs and libraries that the model's own code calls."""

import json
import re
import subprocess
import sys
import unicodedata
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from phonemizer.backend import EspeakBackend
from phonemizer.separator import Separator

import shardwriter
from shardwriter import Alignment, Interval, UsageError, read_corpus
from shardwriter.format.manifest import read_manifest
from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer
from shardwriter.storage.store import Store
from shardwriter.text.library import installed_voices
from shardwriter.text.pinyin import characters_and_pinyin
from shardwriter.text.styles import STYLES
from shardwriter.text.voices import is_accepted
from stream import CodecLM
from tests.shardwriter.jobs.test_phoneme_column import GERMAN, ids_given, made_by, said, texts
from tests.support.batches import loader
from tests.support.commands import error_line, run
from tests.support.datasets import listing, pack_coded
from tests.support.espeak_program import espeak_says
from tests.support.speech import audio_bytes, tone

ENGLISH = [
    "The kitten hid a button under the bottle.",
    'She asked, "Is it international?" Nobody knew; we left: at once!',
    "It cost 1,250 in 1813 (or so they say), didn't it?",
]
JAPANESE = ["今日は良い天気ですね。", "それは何ですか、先生？", "2024年に東京へ行った"]
OTHERS = [name for name in STYLES if name != "espeak"]


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    """The references import onnxruntime too."""
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")


def symbols(text, style, language="en-us"):
    return shardwriter.phonemize([text], language, style)[0]


def spelt(text, style, language="en-us"):
    return "".join(symbols(text, style, language)).replace("_", " ")


def corpus_for(style, prefix="u"):
    return texts(JAPANESE, prefix, language="ja") if style == "japanese" else texts(ENGLISH, prefix)


@pytest.mark.parametrize(
    ("text", "voice"),
    [("the kitten hid international photographs", "en-us"), ("wir fahren übermorgen", "de"), ("una canción", "es")],
)
def test_stress_and_code_points_are_the_programs(text, voice):
    words = espeak_says(text, voice)
    phones = [[part for phone in word for part in re.findall("[ˈˌ]|[^ˈˌ]+", phone)] for word in words]
    assert symbols(text, "stress", voice) == [symbol for word in phones for symbol in ("_", *word)][1:]
    assert symbols(text, "codepoints", voice) == list("_".join(map("".join, words)))


def test_stress_keeps_the_default_reading_of_tags_ipa_and_mandarin():
    assert " ".join(symbols("[laughter] ˌɪnˈtu", "codepoints")) == "<laughter> _ ˌ ɪ n t ˈ u"
    assert " ".join(symbols("好 hello", "stress", "zh")) == "x au 3 _ h ə l ˈ oʊ"
    assert "." not in symbols("लड़का", "codepoints", "hi")  # espeak-ng writes ɽ as "r.".


def test_vits_is_its_cleaner_with_phonemizer():
    backend = EspeakBackend("en-us", preserve_punctuation=True, with_stress=True)
    cleaned = {text: text.lower() for text in ENGLISH} | {
        "Mr. and Mrs. Zoë Ray — of St. Paul’s — said “café”…": 'mister and misess zoe ray -- of saint paul\'s -- said "cafe"...'  # noqa: E501
    }
    for text, plain in cleaned.items():
        (expected,) = backend.phonemize([plain], strip=True)
        assert symbols(text, "vits") == list(re.sub(r"\s+", "_", expected))
    assert symbols("Hello", "vits") == list("həlˈoʊ")
    assert spelt("Schön, Ärger", "vits", "de") == ", ".join(
        "".join(espeak_says(word, "de")[0]) for word in ("schön", "ärger")
    )


def test_piper_is_its_own_phonemizer_with_the_sentences_joined():
    from piper.phoneme_ids import DEFAULT_PHONEME_ID_MAP, phonemes_to_ids
    from piper.phonemize_espeak import EspeakPhonemizer

    for language, voice, text in [*(("en", "en-us", text) for text in ENGLISH), ("fr", "fr", "Un bon garçon, non ?")]:
        expected = [symbol for sentence in EspeakPhonemizer().phonemize(voice, text) for symbol in sentence]
        assert list(spelt(text, "piper", language)) == expected
    assert phonemes_to_ids(symbols("Hello", "piper")) == [1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]
    assert spelt("Yes, no. Yes", "piper") == "jˈɛs, nˈoʊ.jˈɛs"
    assert spelt("Milch", "piper", "de") == unicodedata.normalize("NFD", "".join(espeak_says("Milch", "de")[0]))
    assert set(DEFAULT_PHONEME_ID_MAP) - set(STYLES["piper"].table()) <= {*" $↓↑ʦ", "aɪ", "aʊ", "ɔɪ", "eɪ", "oʊ"}


@pytest.mark.soak
def test_piper_finds_every_accepted_voice():
    voices = [voice for voice in installed_voices() if is_accepted(voice) and not voice.startswith("cmn")]
    assert len(voices) > 80
    assert sum(bool(symbols("mama", "piper", voice)) for voice in voices) > 70


def test_voicestar_cuts_wherever_a_character_is_no_letter():
    backend = EspeakBackend("en-us", preserve_punctuation=True)
    for text in ENGLISH:
        (said,) = backend.phonemize([text], separator=Separator(word="_", syllable="-", phone="|"), strip=True)
        apart = "".join(one if one.isalnum() else f" {one} " for one in said)
        assert symbols(text, "voicestar") == apart.replace("|", "").split()
    assert symbols("button", "voicestar") == ["b", "ʌ", "ʔ", "n", "\u0329"]
    assert symbols("button", "espeak") == ["b", "ʌ", "ʔ", "n\u0329"]


@pytest.mark.parametrize("style", ["vits", "piper", "voicestar"])
def test_a_models_style_says_nothing_that_the_speaker_did_not(style):
    assert symbols("it is [laughter] us * here <COMMA> ok", style) == symbols("it is us here, ok", style) != []
    assert symbols("IT IS US", style) == symbols("it is us", style)
    unreadable = [
        ("漢字です", "ja"),
        ("你好", "zh"),
        ("สวัสดี", "th"),
        ("ðə kˈæt", "en"),
        ("HH AH0 L OW1", "en"),
        (" ", "en"),
    ]
    for text, language in [*unreadable, ("[noise]", "en"), ("بَاب", "ar-msa")]:
        assert symbols(text, style, language) == [], text


def test_characters_are_the_texts_own():
    assert symbols(" Cafe\u0301,\t a\u00a0B\r\n", "characters", "klingon") == list("Café,_a_B")


def test_pinyin_is_f5s_splitting():
    assert characters_and_pinyin("Hi; ok.") == list("Hi, ok.")
    assert characters_and_pinyin("你好，world") == [" ", "ni2", " ", "hao3", "，", " ", *"world"]
    assert characters_and_pinyin("“yes”:no(maybe)") == list('"yes":no( maybe)')
    assert symbols("银行的人不行", "pinyin", "zh")[1::2] == ["yin2", "hang2", "de", "ren2", "bu4", "xing2"]
    assert symbols("café ㄅㄆ", "pinyin") == [*"café_", "_", "ㄅ", "_", "ㄆ"]
    assert symbols("東京です", "pinyin", "ja") == []


def test_japanese_is_open_jtalks():
    import pyopenjtalk

    for text in JAPANESE:
        assert symbols(text, "japanese", "ja") == symbols(text, "japanese") == pyopenjtalk.g2p(text).split()
    assert " ".join(symbols("私は、何ですか[laughter]", "japanese", "ja")) == "w a t a sh i w a pau n a N d e s U k a"
    for text, language in [("안녕 です", "ja"), ("Hello there", "en"), ("你好", "zh"), ("あ、" * 20_000, "ja")]:
        assert symbols(text, "japanese", language) == []


@pytest.mark.soak
def test_japanese_and_piper_open_no_connection():
    program = """
import os, sys, shardwriter
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(1))
assert shardwriter.phonemize(["何の橋"], "ja", "japanese")[0] and shardwriter.phonemize(["hi"], "en", "piper")[0]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("style", ["japanese", "piper"])
def test_telemetry_is_off_before_onnxruntime_is_imported(style):
    """The program ends at that import, so the library never starts without the setting."""
    program = f"""
import os, sys, shardwriter
del os.environ["ORT_DISABLE_TELEMETRY"]
def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        os._exit(10 + int(os.environ.get("ORT_DISABLE_TELEMETRY", 0)))
sys.addaudithook(watch)
shardwriter.phonemize(["こんにちは"], "ja", "{style}")
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 11


def test_a_loader_that_names_a_style_does_not_import_phonemizer():
    program = "import sys, shardwriter.text.styles; sys.exit('phonemizer' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("style", "language", "text", "words"),
    [
        *((name, "en", "End of the year, we didn't go.", "end of the year we didn't go") for name in OTHERS[:-1]),
        ("characters", "en", "WE GO HOME NOW", "we go home now"),
        ("characters", "zh", "我去了银行", "我 去 了 银 行"),
        ("pinyin", "zh", "我们去银行，对吗", "我们 去 银行 对 吗"),
        ("japanese", "ja", "猫が、魚を食べた", "猫 が 魚 を 食べた"),
    ],
)
def test_word_ends_fall_after_each_words_last_symbol(style, language, text, words):
    labels, whole = words.split(), symbols(text, style, language)
    alignment = Alignment([Interval(n, n + 1, word) for n, word in enumerate(labels)])
    ends = Phonemizer.choose(style).word_ends("a", alignment, whole, language)
    assert [seconds for seconds, _ in ends] == list(range(1, len(labels) + 1))
    for label, (_, count) in zip(labels, ends, strict=True):
        assert whole[count - 1].lower() == symbols(label, style, language)[-1].lower(), label


@pytest.mark.parametrize("style", OTHERS)
def test_a_dataset_records_its_style_repeats_it_and_shares_its_ids(style, tmp_path):
    *first, last = corpus = corpus_for(style)
    expected = {one.id: symbols(one.text, style, one.language or "en") for one in corpus}
    packed = pack_coded(first, tmp_path / "packed", phonemizer=style)
    shardwriter.pack([last], packed, append=True, jobs=1)
    assert {id: record["phonemes"] for id, record in listing(packed).items()} == expected
    assert read_manifest(Store(packed)).columns["phonemes"].phonemizer.startswith(f"{style} (")

    added = pack_coded([last], tmp_path / "added")
    shardwriter.add(added, phonemizer=style, name="own", jobs=1)
    shardwriter.pack(first, added, append=True, jobs=1)
    batches = loader(added, CodecLM(phonemes_column="own"))
    assert batches.vocab == loader(packed).vocab
    given = {id: x[:n].tolist() for b in batches for id, x, n in zip(b["ids"], b["x"], b["x_lens"], strict=True)}
    assert given == ids_given(packed) == {id: [batches.vocab[one] for one in own] for id, own in expected.items()}
    shardwriter.verify(added)


def test_an_append_repeats_the_style_of_a_dataset_that_had_no_texts(tmp_path):
    pack_coded([said("silent", None)], tmp_path, phonemizer="vits")
    shardwriter.pack([said("hello", "Hello")], tmp_path, append=True, jobs=1)
    assert listing(tmp_path)["hello"]["phonemes"] == list("həlˈoʊ")


def test_alignments_that_come_later_get_word_ends_in_the_columns_style(corpora, tmp_path):
    folder = corpora / "mfa_textgrid"
    bare = [replace(one, alignment=None) for one in read_corpus(folder)]
    shardwriter.pack(bare, tmp_path, codec=None, phonemizer="vits", jobs=1)
    shardwriter.add(tmp_path, alignments=folder, jobs=1)
    manifest = read_manifest(Store(tmp_path))
    (file,) = manifest.catalog["phonemes.word_ends"]
    ends, kinds = pq.read_table(tmp_path / file.path).column(0).to_pylist(), []
    for record, own in zip(listing(tmp_path).values(), ends, strict=True):
        assert len(own) >= 0.8 * len(record["text"].split())
        kinds += [[*record["phonemes"], "_"][end["phonemes"]] in '_,.!?;:"' for end in own]
    assert sum(kinds) > 0.9 * len(kinds)  # espeak-ng joins a few small words.


def test_a_copy_and_a_correction_keep_the_style(tmp_path):
    vits, copy = pack_coded(texts(ENGLISH), tmp_path / "vits", phonemizer="vits"), tmp_path / "copy"
    shardwriter.pack(vits, copy, jobs=1)
    shardwriter.pack([said("new", "Hello")], copy, append=True, jobs=1)
    (table := tmp_path / "texts.csv").write_text("id,text\nu0,Hello\n")
    shardwriter.update(copy, table, jobs=1)
    assert listing(copy)["u0"]["phonemes"] == listing(copy)["new"]["phonemes"] == list("həlˈoʊ")
    assert loader(copy).vocab == loader(vits).vocab


def test_styles_are_never_mixed_in_a_column(tmp_path):
    vits = pack_coded(texts(ENGLISH), tmp_path / "vits", phonemizer="vits")
    plain = pack_coded(texts(ENGLISH, "p"), tmp_path / "plain")
    for dataset, other in ((vits, "espeak"), (vits, "piper"), (plain, "vits")):
        with pytest.raises(UsageError, match=f"phonemes are from .*, not {other}.* Leave --phonemizer out"):
            shardwriter.pack(texts(ENGLISH, "new"), dataset, append=True, phonemizer=other)
    both = [
        said(name, "Hello", phonemes=symbols("Hello", name), phonemizer=STYLES[name].recorded())
        for name in ("vits", "piper")
    ]
    with pytest.raises(UsageError, match="two kinds of phonemes"):
        pack_coded(both, tmp_path / "both")
    ready = [said("ready", ENGLISH[0], phonemes=symbols(ENGLISH[0], "espeak"))]
    with pytest.raises(UsageError, match="two kinds of phonemes"):
        shardwriter.pack(ready, vits, append=True, phonemizer=None)
    with pytest.raises(UsageError, match=r"two kinds of phonemes.*--phonemizer vits --name"):
        shardwriter.pack(texts(ENGLISH, "new"), made_by(vits, "vits (espeak-ng 1.49)"), append=True)


def test_a_loader_mixes_styles_only_between_languages(tmp_path):
    plain = pack_coded(texts(ENGLISH), tmp_path / "plain")
    vits = pack_coded(texts(ENGLISH, language="en-GB"), tmp_path / "vits", phonemizer="vits")
    with pytest.raises(UsageError, match=r"For en-GB, .*plain has .* espeak, but .*vits those of vits"):
        loader([plain, vits])
    japanese = pack_coded(corpus_for("japanese"), tmp_path / "ja", phonemizer="japanese")
    assert sum(len(batch["ids"]) for batch in loader([plain, japanese])) == 6


def test_a_users_function_is_no_style_by_its_name(tmp_path):
    def vits(texts, language):
        return [["x"] for _ in texts]

    vits.__qualname__ = "vits"
    pack_coded(texts(ENGLISH), tmp_path, phonemizer=vits)
    with pytest.raises(UsageError, match="Pass that as phonemizer="):
        shardwriter.pack(texts(ENGLISH, "new"), tmp_path, append=True)


def test_only_styles_with_voices_ask_for_a_language(tmp_path):
    with pytest.raises(UsageError, match="--language de"):
        pack_coded(texts(GERMAN), tmp_path / "vits", phonemizer="vits")
    letters = pack_coded(texts(GERMAN), tmp_path / "letters", phonemizer="characters", language="gsw")
    shardwriter.pack([said("more", "Grüezi")], letters, append=True, language="gsw", jobs=1)
    assert listing(letters)["more"]["phonemes"] == list("Grüezi")


@pytest.mark.soak
def test_the_commands_take_a_style(tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    (corpus / "a.wav").write_bytes(audio_bytes(tone(1)))
    (corpus / "a.txt").write_text("Hello")
    out = tmp_path / "out"
    refusal = error_line("shardwriter", "pack", corpus, "--out", out, "--phonemizer", "f5", status=2)
    assert "characters, pinyin, japanese or none" in refusal
    run("shardwriter", "pack", corpus, "--out", out, "--codec", "none", "--phonemizer", "piper", "--jobs", "1")
    run("shardwriter", "add", out, "--phonemizer", "characters", "--jobs", "1")
    assert listing(out)["a"]["phonemes"] == list("həlˈoʊ")
    columns = json.loads((out / "dataset.json").read_text())["columns"]
    assert sorted(columns["phonemes_characters"]["used"]) == list("Helo")
