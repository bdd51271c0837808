import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardwriter
from shardwriter import Alignment, Interval, Utterance, phonemize
from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer
from shardwriter.text.arabic import TOKENS
from stream import CodecLM
from tests.support.batches import loader
from tests.support.datasets import pack_coded
from tests.support.espeak_program import espeak_says, unstressed
from tests.support.voices import song_codes


def tokens(text):
    return phonemize([text], "ar-msa")[0]


def spoken(text):
    """The tokens in short: "~" doubles, and a space ends a word."""
    return "".join(tokens(text)[:-2]).replace("_dbl_", "~").replace("_+_", " ")


def line(id, text, **fields):
    return Utterance(id, text=text, codes=song_codes(id, 150), **fields)


def test_the_table_and_a_phoneme_string():
    assert " ".join(TOKENS) == (
        "_pad_ _eos_ _sil_ _dbl_ _+_ < b t ^ j H x d * r z s $ S D T Z E g f q k l m n h w y v a u i aa uu ii"
    )
    expected = [28, 36, 28, 3, 37, 4, 25, 34, 12, 4, 1]
    for text in ("m i0 mm aa + q A d", "sil + m I1 mm AA + sil + q A d + sil", "mim~aA qado", "مِمَّا قَدْ"):
        assert [TOKENS.index(token) for token in tokens(text)] == expected
    assert tokens(" ".join(tokens("mim~aA qado"))) == tokens("mim~aA qado")


@pytest.mark.parametrize(
    ("script", "buckwalter", "sounds"),
    [
        ("كِتَـــابٌ جَدِيدٌ", "kita___AbN jadiydN", "kitaabun jadiidun"),
        ("شُكْرًا شُكْراً هُدًى", "$ukorFA $ukorAF hudFY", "$ukran $ukran hudan"),
        (
            "آمَنَ سَأَلَ سُئِلَ لُؤْلُؤٌ مَاءٍ إِذَا",
            "|mana sa>ala su}ila lu&olu&N maA'K <i*aA",
            "<aamana sa<ala su<ila lu<lu<un maa<in <i*aa",
        ),
        ("فِي الشَّمْسِ وَالْقَمَرِ", "fiy Al$~amosi waAloqamari", "fii $~amsi walqamari"),
        ("لِلنَّاسِ بِاسْمِ ابْنِهِ", "liln~aAsi biAsomi Abonihi", "lin~aasi bismi bnihi"),
        ("مَدْرَسَةُ الْقَرْيَة", "madorasapu Aloqaroyap", "madrasatu lqarya"),
        ("يَوْمَ يَقُولُ هُوَ عَلَى بَيْتِي", "yawoma yaquwlu huwa EalaY bayotiy", "yawma yaquulu huwa Ealaa baytii"),
        ("عَرَبِيٌّ قُوَّةً أَيَّامٌ", "Earabiy~N quw~apF >ay~aAmN", "Earabiiyun quuwatan <ay~aamun"),
        ("هَذَا ذَلِكَ لَكِنْ أُولَئِكَ", "ha*aA *alika lakino >uwla}ika", "haa*aa *aalika laakin <ulaa<ika"),
        ("جَاءَ عَمْرٌو", "jaA'a EamorNw", "jaa<a Eamrun"),
        ("ثَلَاثٌ ثَمَّ", "valaAvN ^am~a", "^alaa^un ^am~a"),
        ("بِهَٰذَا ٱلرَّحْمَٰنِ", "biha`*aA {lr~aHoma`ni", "bihaa*aa r~aHmaani"),
    ],
)
def test_each_rule_in_both_scripts(script, buckwalter, sounds):
    assert spoken(script) == sounds
    assert tokens(buckwalter) == tokens(script)


@pytest.mark.parametrize(
    ("text", "sounds"),
    [
        ("«قَالَ»: نَعَمْ،لَا؟! (حَسَنًا)... - ", "qaala naEam laa Hasanan"),
        ('"qaAla": naEamo,laA?! (HasanFA)... - ', "qaala naEam laa Hasanan"),
        ("رَيْبَ ۛ فِيهِ ۝٢ ءَامَنُوا۟ فِى ٱلسَّمَآءِ ﴿٣﴾ ٱلصَّلَوٰةَ", "rayba fiihi <aamanuu fii s~amaa<i S~alaata"),
        ("huwa al~a*iy ijotahada", "huwa al~a*ii ijtahada"),
        ("ﻛَﺘَﺐَ ﻻَ", "kataba laa"),
        ("مَعَ السَّلاَمَةِ إِلاَّ", "maEa s~alaamati <il~aa"),
        ("\u200fكَتَ\u200dبَ\u00a0لَهُ\r\n", "kataba lahu"),
    ],
)
def test_text_as_people_type_it(text, sounds):
    assert spoken(text) == sounds


@pytest.mark.parametrize("word", "كَتَبَ ذَهَبَ شَرِبَ خَرَجَ غَسَلَ حَمَلَ عَرَفَ قَلَمُ سَافَرَ يَزُورُ ثَمِينُ".split())
def test_a_plain_word_has_the_sounds_that_espeak_gives_it(word):
    names = {"ð": "*", "ʃ": "$", "χ": "x", "dʒ": "j", "ɣ": "g", "ħ": "H", "ʕ": "E", "j": "y", "θ": "^"}
    (phones,) = unstressed(espeak_says(word, "ar"))
    assert tokens(word)[:-2] == [names.get(phone, re.sub("(.)ː", r"\1\1", phone)) for phone in phones]


def test_the_order_of_marks_and_their_composition_change_nothing():
    text = "إِنَّ الْحَقَّ مُؤَكَّدٌ فِي كُلِّ آنٍ وَشَكٍّ"
    shadda_first = re.sub("([\u064b-\u0650])\u0651", "\u0651\\1", text)
    forms = {shadda_first, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}
    assert len(forms) == 3
    assert {spoken(form) for form in forms} == {"<in~a lHaq~a mu<ak~adun fii kul~i <aanin wa$ak~in"}


@pytest.mark.parametrize("text", ["", " ؟ ", "عَامَ ٢٠٢٠", "EaAma 2020", "قَالَ hello", "Hello there"])
def test_what_the_rules_cannot_read_gives_nothing(text):
    assert tokens(text) == []


@given(st.text("AYp{|'><&}wylmhk*aiuFNK~o`_ .") | st.text(st.characters(min_codepoint=0x621, max_codepoint=0x6FF)))
def test_any_text_gives_tokens_of_the_table(text):
    assert set(tokens(text)) <= set(TOKENS[1:])


@pytest.mark.parametrize("script", ["arab", "buckw"])
def test_the_arabic_speech_corpus(corpora, script):
    def column(name):
        lines = (corpora / "arabic_speech_corpus_labels" / f"train_{name}.txt").read_text("utf-8").splitlines()
        return [row.split('" "')[1].removesuffix('"') for row in lines]

    def published(phonemes):
        """The corpus's own phonemes in the table's notation, by none of our code."""
        words = [re.sub(r"sil|\d", "", word).split() for word in phonemes.split("+")]
        expected = []
        for phone in (phone for word in words if word for phone in [*word, "_+_"]):
            is_vowel = phone[0] in "aiuAIU"
            expected += [phone.lower()] if is_vowel else [phone[0], "_dbl_"] if len(phone) == 2 else [phone]
        return [*expected, "_eos_"]

    references = [published(phonemes) for phonemes in column("phon")]
    assert phonemize(column("phon"), "ar-msa") == references
    pairs = list(zip(phonemize(column(script), "ar-msa"), references, strict=True))
    assert len(pairs) == 1813
    assert sum(ours == reference != [] for ours, reference in pairs) >= 0.99 * len(pairs)


def test_a_dataset_has_the_tables_ids_and_keeps_them_as_it_grows(tmp_path):
    texts = {"script": "مِمَّا قَدْ", "buckwalter": "mim~aA qado", "phonemes": "m i0 mm aa + q A d"}
    lines = [line(id, text) for id, text in (texts | {"bare": "ذهب الولد إلى البيت", "digits": "عَامَ ٢٠"}).items()]
    arabic = pack_coded(lines, tmp_path / "arabic", language="ar-msa")
    batches = loader(arabic, CodecLM(), max_left_out=0.4)
    assert batches.vocab == {token: id for id, token in enumerate(TOKENS)}
    assert next(iter(batches))["x"].tolist() == [[28, 36, 28, 3, 37, 4, 25, 34, 12, 4, 1]] * 3
    assert batches.stats()["skipped/no_phonemes"] == 2

    english = pack_coded([line("e", "Hello there")], tmp_path / "english")
    alone = loader(english, CodecLM()).vocab
    assert min(alone.values()) == 8
    assert loader([english, arabic], CodecLM(), max_left_out=0.4).vocab.items() > alone.items()
    assert loader([arabic, english], CodecLM(), max_left_out=0.4).vocab.items() > batches.vocab.items()
    pack_coded([line("e", "Hello there", language="en-us")], arabic, append=True)
    assert loader(arabic, CodecLM(), max_left_out=0.4).vocab.items() > batches.vocab.items()


def test_add_makes_a_column_with_word_ends(tmp_path):
    words = Alignment([Interval(0, 0.8, "ha*aA"), Interval(0.8, 1.5, "baAbN")])
    out = pack_coded([line("a", "ha*aA baAbN", alignment=words), line("b", None)], tmp_path)
    shardwriter.add(out, phonemizer="espeak", language="ar-msa", name="msa", jobs=1)
    batches = loader(out, CodecLM(phonemes_column="msa"), where="phonemes > 0")
    assert [TOKENS[id] for id in next(iter(batches))["x"][0]] == tokens("ha*aA baAbN")
    assert Phonemizer.choose("espeak").word_ends("a", words, tokens("ha*aA baAbN"), "ar-msa") == [(0.8, 4), (1.5, 10)]
