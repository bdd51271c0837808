"""Telling text that isn't English. A model wrote the sentences."""

import csv
import subprocess
import sys

import pytest

from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer
from shardwriter.text.language import foreign_language, main_foreign_language
from shardwriter.text.voices import find_voice

FOREIGN = {
    "de": "Morgen fahren wir mit dem Fahrrad zum See.",
    "fr": "Nous avons oublié les clés dans la voiture.",
    "es": "Mañana vamos a comprar pan en el mercado del pueblo.",
    "it": "Domani andiamo tutti insieme al mare con gli amici.",
    "nl": "Wij hebben gisteren een nieuwe fiets gekocht.",
    "pl": "Jutro pojedziemy pociągiem nad morze.",
    "az": "Mən sabah səhər məktəbə gedəcəyəm.",
    "is": "Það er gott veður í dag og við förum út.",
    "ru": "Завтра мы поедем на озеро.",
    "zh": "我们明天去湖边。",
    "ja": "あしたはみずうみへいきます。",
}
ENGLISH = [
    "No.",
    "Okay, bye",
    "SEVEN MEN RODE WEST AT DAWN",
    "Play Despacito by Luis Fonsi",
    "Jean-Baptiste Lefèvre met Søren Østergaard in São Paulo.",
    "A naïve café owner, déjà vu",
    "um [laughter] <unk> yeah {spn} <COMMA> uh huh",
    "<vocnoise>",
    "ðə dˈɔːɹ wʌz ˈoʊpən ɔːl nˈaɪt.",
    "ðə dɔɹ wəz oʊpən",
    "ðæt mæn sæt",
    "b æ d | k æ t",
    "K A R L",
    "J. O. H. N.",
    "S IH1 T D AW1 N",
    "A4",
    "set1 set2 set3",
    "π",
    "two π r",
    "12 34 56",
    "",
]
PLAIN = [f"The boat left at {hour} and we stayed." for hour in range(100)]


@pytest.mark.parametrize("language", FOREIGN)
def test_a_foreign_sentence_is_named_in_any_case(language):
    assert foreign_language(FOREIGN[language]) == language
    assert foreign_language(f"[noise] {FOREIGN[language].upper()}") == language
    assert find_voice(language)


@pytest.mark.parametrize("text", ENGLISH)
def test_english_of_any_form_raises_no_alarm(text):
    assert foreign_language(text) is None


def test_real_transcripts(corpora):
    tables = sorted((corpora / "common_voice").glob("*/*.tsv"))
    rows = [
        (path.parent.name, row) for path in tables for row in csv.DictReader(path.open(), delimiter="\t", quoting=3)
    ]
    found = {(folder[:2], foreign_language(row["sentence"])) for folder, row in rows if row.get("sentence")}
    assert found == {("en", None), *((language, language) for language in ("ar", "de", "ja", "ru", "zh"))}
    lines = [line for path in (corpora / "librispeech").rglob("*.txt") for line in path.read_text().splitlines()]
    assert {foreign_language(line.partition(" ")[2]) for line in lines} == {None}


def test_a_corpus_is_foreign_by_a_tenth_that_would_be_misread_or_by_half_in_any_script():
    def mixed(language, count):
        return main_foreign_language([FOREIGN[language]] * count + PLAIN[count:])

    assert [mixed("de", count) for count in (0, 8, 12, 100)] == [None, None, "de", "de"]
    assert [mixed("ru", count) for count in (12, 45, 55)] == [None, None, "ru"]
    assert main_foreign_language(ENGLISH * 5 + [FOREIGN["de"]] * 3) is None
    assert main_foreign_language([]) is None


@pytest.mark.parametrize(
    ("words", "language"),
    [
        ("null eins zwei drei vier fünf sechs sieben acht neun", "de"),
        ("maison chien fenêtre voiture fromage aujourd'hui oiseau beaucoup", "fr"),
        ("zero one two three four five six seven eight nine", None),
        ("yes no up down left right on off stop go bed bird cat dog happy house marvin sheila tree wow", None),
        ("uh um mhm hmm yeah okay huh oh", None),
        ("a b c d e f g h i j k", None),
    ],
)
def test_single_words_are_told_together(words, language):
    assert {foreign_language(word) for word in words.split()} == {None}
    assert main_foreign_language(words.split() * 20) == language
    assert main_foreign_language(words.split() * 5 + PLAIN) == language


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("she4 hui4 you3 ren2", "zh"),
        ("Zao3shang4 hao3!", "zh"),
        ("ma3", "zh"),
        ("ngo5 hai6 hok6 saang1", "yue"),
        ("你好", "zh"),
        ("佢哋喺度", "yue"),
        ("við ræða það", "is"),
        ("jeg er træt nu", "da"),
        ("mən səni bilirəm", "az"),
    ],
)
def test_short_texts_in_lower_case_or_in_characters(text, language):
    assert foreign_language(text) == main_foreign_language([text]) == language


def test_spelt_names_are_english():
    assert main_foreign_language(["J O H N", "M A R Y", "K O V A C", "ENTER TWO", "Z O R A N"]) is None


def test_only_an_assumed_language_is_doubted():
    symbols = Phonemizer.choose("espeak").symbols
    assert symbols("a", FOREIGN["de"], "en-us", is_assumed=True) == (None, "not English")
    assert symbols("a", FOREIGN["de"], "en-us")[1] is None
    assert symbols("a", "Bye", "en-us", is_assumed=True) == (["b", "aɪ"], None)
    mine = Phonemizer.choose(lambda texts, language: [["x"]])
    assert mine.symbols("a", FOREIGN["de"], "en-us", is_assumed=True) == (["x"], None)


def test_plain_english_loads_neither_the_model_nor_mandarins_dictionaries():
    script = (
        "import sys; from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer\n"
        f"for text in {PLAIN[0]!r}, 'Hello': Phonemizer.choose('espeak').symbols('a', text, 'en-us', True)\n"
        "print([name for name in ('py3langid', 'pypinyin', 'phonemizer') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "['phonemizer']"
