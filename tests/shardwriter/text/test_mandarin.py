"""Mandarin, against readings from a dictionary as a model recalls them."""

import pytest

from shardwriter import Alignment, Interval, phonemize
from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer
from shardwriter.text.inventory import SYMBOLS


def spoken(text):
    return "".join(phonemize([text], "zh")[0]).replace("_", " ")


def test_each_syllable_has_its_phones_and_then_its_tone():
    assert phonemize(["汤，糖。"], "zh") == [["tʰ", "a", "ŋ", "1", "，", "tʰ", "a", "ŋ", "2", "。"]]
    assert spoken("躺烫的") == "tʰaŋ3 tʰaŋ4 tɤ5"
    assert spoken("中国人学习四种语言") == "ʈʂʊŋ1 kwo2 ʐən2 ɕɥɛ2 ɕi2 sɨ4 ʈʂʊŋ3 y3 jɛn2"


@pytest.mark.parametrize(
    ("text", "pinyin"),
    [
        ("银行不行", "yin2 hang2 bu4 xing2"),
        ("音乐让人快乐", "yin1 yue4 rang4 ren2 kuai4 le4"),
        ("长大长城很长", "zhang3 da4 chang2 cheng2 hen3 chang2"),
        ("他跑得很快", "ta1 pao3 de5 hen3 kuai4"),
        ("我得走了", "wo3 dei3 zou3 le5"),
        ("他获得很多", "ta1 huo4 de2 hen3 duo1"),
        ("慢慢地走在地上", "man4 man4 de5 zou3 zai4 di4 shang4"),
        ("只有三只羊", "zhi3 you3 san1 zhi1 yang2"),
        ("銀行的音樂", "yin2 hang2 de5 yin1 yue4"),
        ("看著著名的書", "kan4 zhe5 zhu4 ming2 de5 shu1"),
        ("重 新 睡觉 银 行", "chong2 xin1 shui4 jiao4 yin2 hang2"),
        ("广 guang3 州 zhou1", "guang3 zhou1"),
        ("Nǐhǎo ma", "ni3 hao3 ma5"),
        ("Xī'ān fāng'àn fǎngǎn", "xi1 an1 fang1 an4 fan3 gan3"),
        ("ni3hao3 ma0", "ni3 hao3 ma5"),
        ("绿女略", "lu:4 nv3 lüe4"),
        ("nǎr", "nar3"),
    ],
)
def test_characters_in_context_and_every_way_to_write_pinyin(text, pinyin):
    assert spoken(text) == spoken(pinyin)
    assert len(spoken(text).split()) >= len(pinyin.split())


@pytest.mark.parametrize(
    ("digits", "characters"),
    [
        ("2024年3月15日", "二零二四年三月十五日"),
        ("20年", "二十年"),
        ("有2个人是第2名", "有两个人是第二名"),
        ("3.14", "三点一四"),
        ("涨了５０％", "涨了百分之五十"),
        ("1,200元", "一千二百元"),
        ("¥35", "三十五元"),
        ("8:05", "八点零五分"),
        ("-5℃", "负五摄氏度"),
        ("3/4", "四分之三"),
        ("3-5天", "三到五天"),
        ("13900000001", "一三九零零零零零零零一"),
    ],
)
def test_numbers_are_read_in_mandarin(digits, characters):
    assert spoken(digits) == spoken(characters) != ""


def test_latin_words_are_english_and_their_digits_are_not():
    assert spoken("我用Google和MP3") == "wo3 jʊŋ4 ɡuːɡəl xɤ2 ɛmpiː san1"
    assert spoken("A4纸😀") == "eɪ sɨ4 ʈʂɨ3"


def test_every_character_of_gb2312_has_listed_phones_and_a_tone():
    codes = (bytes([row, cell]) for row in range(0xB0, 0xF8) for cell in range(0xA1, 0xFF))
    characters = [character for code in codes if len(character := code.decode("gb2312", "ignore")) == 1]
    assert len(characters) == 6763
    for symbols in phonemize(characters, "zh"):
        assert symbols[-1] in "12345"
        assert 2 <= len(symbols) <= 5
        assert set(symbols) < set(SYMBOLS)


@pytest.mark.parametrize("text", ["我们去银行，好吗？", "我们 去 银行 ， 好吗 ？"])
@pytest.mark.parametrize("words", ["我们 去 银行 好 吗", "我 们 去 银 行 好 吗", "wo3men5 qu4 yin2hang2 hao3 ma5"])
def test_word_ends_fall_after_each_aligned_words_last_tone(text, words):
    intervals = [Interval(n, n + 1, word) for n, word in enumerate(words.split())]
    (phonemes,) = phonemize([text], "zh")
    ends = Phonemizer.choose("espeak").word_ends("a", Alignment(intervals), phonemes, "zh")
    after_tones = [place for place, symbol in enumerate(phonemes, 1) if symbol.isdigit()]
    syllables = range(7) if len(intervals) == 7 else [1, 2, 4, 5, 6]
    assert ends == [(n, after_tones[syllable]) for n, syllable in enumerate(syllables, 1)]
